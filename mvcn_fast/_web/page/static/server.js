// Requests, and the page's copy of the server's state. The page keeps none of the user's work itself.

export const changes = new EventTarget();
export const state = { status: null, overview: null, isOnline: true };

// While thousands of photos are read, asking often would only slow that down.
const [LEARNING_MS, READING_MS, IDLE_MS] = [60, 500, 1500];
let view, shownVersion, timer;
let [isRefreshing, isAskedAgain] = [false, false];

/** A GET without a body, a PUT with a file, and else a POST of JSON. */
export async function request(path, body, signal) {
  const asJson = () => ({ method: "POST", body: JSON.stringify(body), headers: { "Content-Type": "application/json" } });
  const sent = body instanceof Blob ? { method: "PUT", body } : body && asJson();
  const response = await fetch(`api/${path}`, { ...sent, signal }).catch(() => {
    throw new Error(body instanceof Blob ? "it could not be sent" : "mvcn ui does not answer: is it still running?");
  });
  if (response.status === 401) location.reload(); // another workspace has this port now, and says how to get in
  const answer = await response.json().catch(() => ({}));
  if (response.ok) return answer;
  throw Object.assign(new Error(answer.error ?? "something went wrong: the window in which mvcn ui runs says what"), {
    status: response.status,
  });
}

/** `next.address()` is fetched and given to `next.show` whenever anything changes, in this tab or in another. */
export function follow(next) {
  view = next;
  refresh(true);
}

export async function refresh(isStale = false) {
  if (isStale) shownVersion = undefined;
  isAskedAgain = true;
  if (isRefreshing) return;
  isRefreshing = true;
  clearTimeout(timer);
  try {
    while (isAskedAgain) {
      isAskedAgain = false;
      await fetchState();
      changes.dispatchEvent(new Event("status"));
    }
  } finally {
    isRefreshing = false;
    const progress = state.isOnline && state.status.progress;
    timer = setTimeout(refresh, !progress ? IDLE_MS : progress.title === "Learning" ? LEARNING_MS : READING_MS);
  }
}

const versionOf = ({ version, download }) => `${version} ${download?.bytes}`;

async function fetchState() {
  const [asked, address] = [view, view.address()];
  let answer;
  try {
    state.status = await request("status");
    answer = versionOf(state.status) !== shownVersion && (await request(`views/${address}`));
    state.isOnline = true;
  } catch {
    state.isOnline = false;
  }
  if (!answer || asked !== view || address !== view.address()) return;
  Object.assign(state, { status: answer.status, overview: answer.overview });
  shownVersion = versionOf(answer.status);
  view.show(answer.view);
  changes.dispatchEvent(new Event("overview"));
}
