// Keeps a refresh from moving the request that a person is reading. Requests look alike, so a click or the second half
// of a double click would otherwise approve one that nobody has read.
let pointer = null;

for (const name of ["pointermove", "pointerdown"]) addEventListener(name, (event) => (pointer = event));
document.documentElement.addEventListener("mouseleave", () => (pointer = null));

const list = () => document.getElementById("requests");
const topOf = (card) => card.getBoundingClientRect().top;
const isInView = (card) => topOf(card) < innerHeight && card.getBoundingClientRect().bottom > 0;

// Hides the buttons of a request that takes no more answers. Its form keeps its size.
export function close(card, reason) {
  card.classList.add("closed");
  card.querySelector("[data-closed]").textContent = reason;
}

// Calls `change`, which updates the page. Returns true if a request that has gone is still shown, under the pointer.
export function keepInPlace(change) {
  const before = [...(list()?.children ?? [])];
  const pointed = pointer && document.elementFromPoint(pointer.clientX, pointer.clientY)?.closest("#requests > form");
  const tops = new Map((pointed ? [pointed] : scrollY ? before.filter(isInView) : []).map((one) => [one, topOf(one)]));
  for (const card of document.querySelectorAll("#requests > .gone")) card.remove();
  change();
  if (!list()) return false;

  const hasGone = Boolean(pointed) && !pointed.isConnected;
  if (hasGone) {
    const above = before.slice(0, before.indexOf(pointed));
    list().insertBefore(pointed, [...list().children].find((card) => !above.includes(card)) ?? null);
    pointed.classList.add("gone");
    close(pointed, "This request is no longer open.");
  }
  list().style.paddingTop = "";
  const anchor = [...tops.keys()].find((card) => card.isConnected);
  const shift = anchor ? topOf(anchor) - tops.get(anchor) : 0;
  if (Math.abs(shift) >= 1) {
    const wanted = scrollY + shift;
    document.body.style.minHeight = `${Math.max(0, wanted) + innerHeight}px`; // so that the page can scroll that far
    scrollTo({ top: wanted, behavior: "instant" });
    if (pointed && wanted < 0) list().style.paddingTop = `${-wanted}px`;
  }
  return hasGone;
}
