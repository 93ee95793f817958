// A build's page: links to lines without a reload, and following the job while it runs.

const INTERVAL_MS = 700;
const MAX_LINES = 6000;
const log = document.querySelector(".log");
const phase = document.querySelector("[data-phase]")?.dataset.phase;

function centre(line) {
  log.scrollTop = line.offsetTop - log.clientHeight / 2;
}

function choose(event) {
  const link = event.target.closest("a[href*='#L']");
  const line = link && document.getElementById(link.hash.slice(1));
  if (!line || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  history.replaceState(null, "", link.href);
  log.querySelector(".chosen")?.classList.remove("chosen");
  line.classList.add("chosen");
  if (!log.contains(link)) {
    log.scrollIntoView({ block: "nearest" });
    log.focus();
    centre(line);
  }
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

// The server has escaped the lines, with the template that made the first ones.
function append(html) {
  const isAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
  log.insertAdjacentHTML("beforeend", html);
  for (let extra = log.childElementCount - MAX_LINES; extra > 0; extra--) log.firstElementChild.remove();
  if (isAtEnd) log.scrollTop = log.scrollHeight;
}

// Resolves to whether there is more to fetch at once.
async function catchUp() {
  const query = log?.dataset.offset ? new URLSearchParams({ ...log.dataset }) : "";
  const response = await fetch(`live?${query}`);
  const news = await response.json();
  if (news.phase !== phase) {
    location.reload();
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
  showFirst();
}
while (phase) {
  // The farm may be restarting, and the next turn tries again.
  const hasMore = await catchUp().catch(() => false);
  if (!hasMore) await new Promise((resolve) => setTimeout(resolve, INTERVAL_MS));
}
