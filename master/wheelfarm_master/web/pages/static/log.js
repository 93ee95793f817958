// A build's page: links to lines without a reload, and following the job while it runs.

import { fetchNews } from "./offline.js";

const INTERVAL_MS = 700;
const MAX_LINES = 6000;
const log = document.querySelector(".log");
const phase = document.querySelector("[data-phase]")?.dataset.phase;

function centre(line) {
  log.scrollTop = line.offsetTop - log.clientHeight / 2;
}

function isInView(line) {
  return line.offsetTop >= log.scrollTop && line.offsetTop < log.scrollTop + log.clientHeight;
}

function isAtEnd() {
  return log.scrollHeight - log.scrollTop - log.clientHeight < 40;
}

function choose(event) {
  const link = event.target.closest("a[href*='#L']");
  const line = link && document.getElementById(link.hash.slice(1));
  if (!line || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  history.replaceState(null, "", link.getAttribute("href"));
  log.querySelector(".chosen")?.classList.remove("chosen");
  line.classList.add("chosen");
  if (!log.contains(link)) {
    log.focus({ preventScroll: true });
    centre(line);
    line.scrollIntoView({ block: "center" });
  }
}

// Tab passes through the log in one stop, at a line that is in view, and the arrow keys move between lines.
function firstLinkInView() {
  const chosen = log.querySelector(".chosen, :target");
  const line = chosen && isInView(chosen) ? chosen : [...log.children].find(isInView);
  return line?.querySelector("a");
}

function leaveOutOfTabOrder() {
  for (const link of log.querySelectorAll("a:not([tabindex])")) link.tabIndex = -1;
}

function moveByKey(event) {
  // The browser would glide to where the end was, and new lines may have moved it by then.
  if (event.key === "End") log.scrollTop = log.scrollHeight;
  const line = event.target.closest(".log > div");
  const moves = line
    ? {
        ArrowUp: line.previousElementSibling?.querySelector("a"),
        ArrowDown: line.nextElementSibling?.querySelector("a"),
        Home: log.querySelector("a"),
        End: log.querySelector("div:last-of-type > a"),
      }
    : { Tab: !event.shiftKey && firstLinkInView(), End: log };
  if (!moves[event.key]) return;
  event.preventDefault();
  moves[event.key].focus();
}

// The newest lines are at the bottom, so a log that leads its page must end above the fold.
function fitToWindow() {
  const room = innerHeight - (log.getBoundingClientRect().top + scrollY) - 12;
  log.style.maxHeight = `${Math.max(room, 200)}px`;
}

function showFirst() {
  const number = location.hash.match(/^#L(\d+)$/)?.[1];
  const query = new URLSearchParams(location.search);
  const toError = document.getElementById("to-error");
  const line = document.getElementById(number ? `L${number}` : toError?.hash.slice(1));
  if (number && !line && query.get("line") !== number) {
    location.replace(`?attempt=${log.dataset.attempt}&line=${number}#L${number}`);
  } else if (line) {
    centre(line);
  } else if (!query.has("from")) {
    log.scrollTop = log.scrollHeight;
  }
}

// A visitor who follows the log's end gets the result. One who reads further up stays at that line.
function reloadInPlace() {
  const isFollowing = log?.dataset.offset && isAtEnd();
  const line = log && !isFollowing && [...log.children].find(isInView);
  if (line?.id) {
    const place = { id: line.id, inLog: line.offsetTop - log.scrollTop, inWindow: line.getBoundingClientRect().top };
    history.scrollRestoration = "manual";
    history.replaceState(place, "", `?attempt=${log.dataset.attempt}&line=${line.id.slice(1)}`);
  }
  location.reload();
}

function returnToPlace() {
  const place = history.state;
  const line = place && document.getElementById(place.id);
  if (!line) return false;
  log.scrollTop = line.offsetTop - place.inLog;
  scrollBy(0, line.getBoundingClientRect().top - place.inWindow);
  history.replaceState(null, "");
  addEventListener("pagehide", () => (history.scrollRestoration = "auto"), { once: true });
  return true;
}

// The server has escaped the lines, with the template that made the first ones.
function append(html) {
  const wasAtEnd = isAtEnd();
  log.insertAdjacentHTML("beforeend", html);
  leaveOutOfTabOrder();
  if (!wasAtEnd) return;
  for (let extra = log.childElementCount - MAX_LINES; extra > 0; extra--) log.firstElementChild.remove();
  log.scrollTop = log.scrollHeight;
}

// Resolves to whether there is more to fetch at once.
async function catchUp() {
  // Old lines make room for new ones, but never while somebody reads them.
  const hasRoom = log?.dataset.offset && (isAtEnd() || log.childElementCount < MAX_LINES);
  const query = hasRoom ? new URLSearchParams({ ...log.dataset }) : "";
  const news = await fetchNews(`live?${query}`, (response) => response.json());
  if (!news) return false;
  if (news.phase !== phase) {
    reloadInPlace();
    return new Promise(() => {});
  }
  const stage = document.getElementById("stage");
  if (stage && stage.textContent !== (news.stage ?? "")) stage.textContent = news.stage;
  if (news.html) {
    append(news.html);
    Object.assign(log.dataset, { offset: news.offset, line: news.line });
  }
  return news.more;
}

if (log) {
  document.addEventListener("click", choose);
  log.addEventListener("keydown", moveByKey);
  leaveOutOfTabOrder();
  if (log.classList.contains("first")) {
    fitToWindow();
    addEventListener("resize", fitToWindow);
  }
  if (!returnToPlace()) showFirst();
}
while (phase) {
  const hasMore = await catchUp();
  if (!hasMore) await new Promise((resolve) => setTimeout(resolve, INTERVAL_MS));
}
