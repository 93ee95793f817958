// Fetching news for a page that keeps itself current, and saying so when that fails.

const TIMEOUT_MS = 8000;
const notice = document.getElementById("offline");
let answeredAt = new Date();

function warn(cause) {
  const time = answeredAt.toISOString().slice(11, 19);
  const words = `${cause} This page is out of date: it was last updated at ${time} UTC. It keeps trying.`;
  if (notice.textContent !== words) notice.textContent = words;
  notice.hidden = false;
}

// Resolves to what `read` makes of the response, or to null when there is none to be had.
export async function fetchNews(path, read) {
  let cause = "The farm is offline, or can't be reached.";
  try {
    // fetch() refuses a relative address when the page's own holds a login.
    const url = new URL(path, location.origin + location.pathname);
    const response = await fetch(url, { cache: "no-store", signal: AbortSignal.timeout(TIMEOUT_MS) });
    if (response.ok) {
      const news = await read(response);
      answeredAt = new Date();
      notice.hidden = true;
      return news;
    }
    if (response.status === 401) cause = "The farm no longer accepts your token.";
    else cause = `The farm is offline: it answers with error ${response.status}.`;
  } catch {
    // No answer, or one that is not the farm's, such as a proxy's login page.
  }
  warn(cause);
  return null;
}
