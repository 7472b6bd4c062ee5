// The keyboard shortcuts that base.html lists.
let going = false;

function move(by) {
  const rows = [...document.querySelectorAll("[data-row]")];
  let at = rows.indexOf(document.activeElement);
  if (at < 0) at = rows.findIndex((row) => row.hasAttribute("aria-current"));
  const row = rows[Math.max(0, Math.min(rows.length - 1, at + by))];
  row?.focus();
  if (row?.hasAttribute("data-swap")) row.click();
}

const actions = {
  "/": () => document.querySelector("[data-search]")?.select(),
  j: () => move(1),
  k: () => move(-1),
  "[": () => document.querySelector("a[rel=prev]")?.click(),
  "]": () => document.querySelector("a[rel=next]")?.click(),
  "?": () => document.getElementById("keys").togglePopover(),
  g: () => (going = true),
};

addEventListener("keydown", (event) => {
  if (event.target.matches("input, textarea, select")) {
    if (event.key === "Escape") event.target.blur();
    return;
  }
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const page = going && [...document.querySelectorAll("[data-go]")].find((link) => link.dataset.go === event.key);
  going = false;
  const action = page ? () => page.click() : actions[event.key];
  if (action) {
    event.preventDefault();
    action();
  }
});
