// Keeps what a person typed: their name for every later answer, and a form's drafts until it is sent.
const NAME = "hardwon-name";
const draftKey = (field) => `hardwon-draft ${location.pathname} ${field.dataset.draft}`;

// A browser may refuse storage, and the forms work without it.
function stored(work) {
  try {
    return work();
  } catch {
    return null;
  }
}

export function restoreTyped(root) {
  for (const field of root.querySelectorAll("[name=by]")) field.value ||= stored(() => localStorage.getItem(NAME)) ?? "";
  for (const field of root.querySelectorAll("[data-draft]")) {
    field.value = stored(() => sessionStorage.getItem(draftKey(field))) ?? field.value;
  }
}

export function forgetDrafts(form) {
  for (const field of form.querySelectorAll("[data-draft]")) stored(() => sessionStorage.removeItem(draftKey(field)));
}

addEventListener("input", ({ target }) => {
  if (target.matches("[data-draft]")) stored(() => sessionStorage.setItem(draftKey(target), target.value));
  if (target.name !== "by") return;
  stored(() => localStorage.setItem(NAME, target.value));
  for (const field of document.querySelectorAll("[name=by]")) if (field !== target) field.value = target.value;
});
