// Keeps the page current, except while somebody is using it.

const INTERVAL_MS = 5000;
const main = document.querySelector("main");

function isInUse() {
  const isScrolled = [...main.querySelectorAll(".scrolls")].some((table) => table.scrollLeft > 0);
  const isMarked = main.querySelector(":focus-visible, details[open]") || !getSelection().isCollapsed;
  return isScrolled || isMarked;
}

async function refresh() {
  if (document.hidden || isInUse()) return;
  const response = await fetch(location.pathname);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!response.ok || isInUse()) return;
  main.replaceChildren(...page.querySelector("main").children);
  document.dispatchEvent(new Event("refreshed"));
}

for (;;) {
  await new Promise((resolve) => setTimeout(resolve, INTERVAL_MS));
  // The farm may be restarting, and the next turn tries again.
  await refresh().catch(() => {});
}
