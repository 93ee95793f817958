// Keeps the page current. It changes only what differs, so that open details, scrolling, the focus and
// a selection all stay as they are.

import { fetchNews } from "./offline.js";

const INTERVAL_MS = 5000;

function keyOf(node) {
  return `${node.nodeName} ${node.id || node.dataset?.key || ""}`;
}

function updateAttributes(shown, fresh) {
  for (const name of new Set([...shown.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === shown.getAttribute(name)) continue;
    if (value === null) shown.removeAttribute(name);
    else shown.setAttribute(name, value);
  }
}

function updateChildren(shown, fresh) {
  // Copy buttons are added in the browser, so a fresh page has none.
  const unmatched = [...shown.childNodes].filter((node) => node.nodeName !== "BUTTON");
  const wanted = [...fresh.childNodes].map((node) => {
    const index = unmatched.findIndex((old) => keyOf(old) === keyOf(node));
    return index < 0 ? node : update(unmatched.splice(index, 1)[0], node);
  });
  for (const node of unmatched) node.remove();
  // Moving an element resets its scrolling and its focus, so text gives way to elements that are in order.
  let place = shown.firstChild;
  for (const node of wanted) {
    while (node instanceof Element && node.parentNode === shown && place instanceof Text) place = place.nextSibling;
    if (node === place) place = place.nextSibling;
    else shown.insertBefore(node, place);
  }
}

function update(shown, fresh) {
  if (!(shown instanceof Element)) {
    if (shown.nodeValue !== fresh.nodeValue) shown.nodeValue = fresh.nodeValue;
  } else if (shown.id !== "offline") {
    updateAttributes(shown, fresh);
    updateChildren(shown, fresh);
  }
  return shown;
}

async function readMain(response) {
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  return page.getElementById("read-at").closest("main");
}

function nextTurn() {
  return new Promise((resolve) => {
    setTimeout(resolve, INTERVAL_MS);
    document.onvisibilitychange = resolve;
  });
}

for (;;) {
  await nextTurn();
  const fresh = !document.hidden && (await fetchNews("", readMain));
  if (!fresh) continue;
  update(document.querySelector("main"), fresh);
  document.dispatchEvent(new Event("refreshed"));
}
