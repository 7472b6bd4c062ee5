// Refreshes the parts of a page that have changed, and submits forms without losing what was typed.
import { close, keepInPlace } from "./cards.js";
import { forgetDrafts, restoreTyped } from "./typed.js";

const PENDING = 300;
const RETRY = 3000;
const clock = new Intl.DateTimeFormat(undefined, {
  month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23",
});

const main = document.getElementById("main");
const served = new Map(); // each part as the server last sent it
let timer;
let latest = 0;
let pressing = false; // a link that is replaced under the pointer loses its click

const partsOf = (root) => [...root.querySelectorAll("[data-part]")];
const parse = async (response) => new DOMParser().parseFromString(await response.text(), "text/html");

function adopt(part) {
  served.set(part.id, part.innerHTML);
  localise(part);
  restoreTyped(part);
}

function localise(root) {
  for (const time of root.querySelectorAll("time")) time.textContent = clock.format(new Date(time.dateTime));
}

function update(part, fresh) {
  const focused = part.contains(document.activeElement) ? document.activeElement : null;
  const open = new Map([...part.querySelectorAll("details[id]")].map((one) => [one.id, one.open]));
  const forms = new Map([...part.querySelectorAll("form[id]")].map((one) => [one.id, one]));
  adopt(fresh);
  part.replaceChildren(...fresh.childNodes);
  for (const one of part.querySelectorAll("details[id]")) one.open = open.get(one.id) ?? one.open;
  for (const one of part.querySelectorAll("form[id]")) if (forms.has(one.id)) one.replaceWith(forms.get(one.id));
  const href = focused?.getAttribute("href");
  const again = href ? [...part.querySelectorAll("a")].find((link) => link.getAttribute("href") === href) : focused;
  again?.focus({ preventScroll: true });
}

function isBeingSelected(part) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(part, true);
}

async function refresh(asked = false) {
  clearTimeout(timer);
  const mine = ++latest;
  const page = await fetch(location.href).then(parse).catch(() => null);
  if (mine !== latest) return;
  document.getElementById("offline").hidden = Boolean(page);
  const fresh = page?.getElementById("main");
  if (!fresh) return schedule(RETRY);
  const parts = partsOf(fresh);
  if (String(parts.map((part) => part.id)) !== String(partsOf(main).map((part) => part.id))) return location.reload();
  let behind = false;
  const showsGoneRequest = keepInPlace(() => {
    for (const part of parts.filter((part) => part.innerHTML !== served.get(part.id))) {
      const shown = document.getElementById(part.id);
      if (!asked && (pressing || isBeingSelected(shown))) behind = true;
      else update(shown, part);
    }
  });
  main.dataset.live = fresh.dataset.live;
  schedule(behind || (showsGoneRequest && !main.dataset.live) ? RETRY : undefined);
}

function schedule(wait = main.querySelector("[data-pending]") ? PENDING : Number(main.dataset.live)) {
  if (wait) timer = setTimeout(() => (document.hidden ? schedule(wait) : refresh()), wait);
}

async function send(form, button) {
  const problem = form.querySelector(".form-problem");
  const body = new URLSearchParams(new FormData(form, button));
  form.setAttribute("aria-busy", "true");
  problem.hidden = true;
  try {
    const response = await fetch(button?.getAttribute("formaction") ?? form.action, { method: "POST", body });
    if (response.ok && form.hasAttribute("data-stay")) {
      close(form, "Sent. This form goes when the run has taken it up.");
      form.removeAttribute("aria-busy");
      return refresh(true); // the other forms of the page keep what is typed in them
    }
    if (response.ok) {
      forgetDrafts(form);
      return location.assign(response.url);
    }
    const page = await parse(response);
    problem.textContent = (page.getElementById("problem") ?? page.body).textContent;
  } catch {
    problem.textContent = "The dashboard does not answer. Is hardwon ui still running?";
  }
  problem.hidden = false;
  form.removeAttribute("aria-busy");
}

addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  event.preventDefault();
  if (form.matches("[aria-busy], .closed") || (form.dataset.confirm && !confirm(form.dataset.confirm))) return;
  send(form, event.submitter);
});

addEventListener("change", (event) => {
  if (event.target.matches("[data-eager] select")) event.target.form.requestSubmit();
});

addEventListener("click", async (event) => {
  const link = event.target.closest("a[data-swap]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  history.replaceState(null, "", link.href);
  await refresh(true);
  const detail = document.getElementById("detail");
  detail.scrollTop = 0;
  const beside = getComputedStyle(detail).position === "sticky";
  (beside ? main.querySelector(".line[aria-current]") : detail)?.scrollIntoView({ block: "nearest" });
});

for (const name of ["pointerdown", "pointerup", "pointercancel", "pointermove"]) {
  addEventListener(name, (event) => (pressing = event.buttons === 1));
}

addEventListener("pageshow", () => {
  for (const form of document.querySelectorAll("[aria-busy]")) form.removeAttribute("aria-busy");
});

partsOf(main).forEach(adopt);
localise(main);
restoreTyped(main);
main.querySelector(".line[aria-current]:not(.top)")?.scrollIntoView({ block: "nearest" });
schedule();
