// Remembers the chosen system and installer, from page to page and from visit to visit.

const tabs = [...document.querySelectorAll("[data-choice]")];

function show(kind, value) {
  for (const tab of tabs) if (tab.dataset.choice === kind && tab.value === value) tab.checked = true;
}

document.addEventListener("change", ({ target: tab }) => {
  if (!tabs.includes(tab)) return;
  show(tab.dataset.choice, tab.value);
  try {
    localStorage.setItem(`wheelfarm-${tab.dataset.choice}`, tab.value);
  } catch {
    // The browser forbids storage, so the choice holds for this page only.
  }
});

function showRemembered() {
  try {
    for (const kind of ["target", "installer"]) show(kind, localStorage.getItem(`wheelfarm-${kind}`));
  } catch {
    // As above.
  }
}

showRemembered();
// Back brings a page back as it was left, and the choice may have changed on a later one.
addEventListener("pageshow", showRemembered);
