// One drop after another, a few photos at a time. A photo is safe once the server has answered for it.

import { counted } from "./dom.js";
import { undoButton } from "./history.js";
import { changes, refresh, request } from "./server.js";
import { complain, toast } from "./toasts.js";

const AT_ONCE = 3; // a browser opens six connections, and the page needs some too
const REFRESH_MS = 700;

export const uploads = { done: 0, total: 0, refused: [] };
let [queue, cancellation] = [Promise.resolve(), new AbortController()];

export function upload(files, target) {
  const { signal } = cancellation;
  uploads.total += files.length;
  announce();
  queue = queue.then(async () => {
    const end = uploads.done + files.length;
    if (files.length && !signal.aborted) await send(files, target, signal).catch(complain);
    Object.assign(uploads, end < uploads.total ? { done: end } : { done: 0, total: 0 });
    refresh();
  });
}

export function cancelUploads() {
  cancellation.abort();
  cancellation = new AbortController();
}

/** The server says where each file goes. It may first ask for those that could hold the labels. */
async function placesOf(files, target) {
  const listed = files.map(({ path, file }) => ({ path, size: file.size }));
  const answer = await request("drops", { ...target, files: listed });
  if (!answer.files.some((place) => place.is_wanted)) return answer;
  for (const [index, place] of answer.files.entries()) {
    if (place.is_wanted) listed[index].content = await base64Of(files[index].file);
  }
  return request("drops", { ...target, files: listed });
}

const base64Of = (file) =>
  new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.split(",")[1] ?? "");
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });

async function send(files, target, signal) {
  const { step, files: places } = await placesOf(files, target);
  const waiting = files.map((each, index) => ({ ...each, ...places[index] })).values();
  let [added, known, refreshed] = [0, 0, Date.now()];
  const work = async () => {
    for (const { file, path, role, label, refusal, boxes } of waiting) {
      if (signal.aborted) return;
      try {
        if (refusal) throw new Error(refusal);
        for (const place of role ? [[role, label, path], ...boxes] : boxes) {
          const query = new URLSearchParams({ role: place[0], label: place[1], name: place[2], frame: Boolean(target.isBurst) });
          (await request(`drops/${step}?${query}`, file)).added ? added++ : known++;
        }
      } catch ({ message }) {
        uploads.refused.push({ path, message });
      }
      uploads.done++;
      announce();
      if (Date.now() > refreshed + REFRESH_MS) ((refreshed = Date.now()), refresh());
    }
  };
  await Promise.all(Array.from({ length: AT_ONCE }, work));
  const again = known ? ` ${known.toLocaleString("en")} ${known === 1 ? "was" : "were"} here already.` : "";
  toast(`${signal.aborted ? "Cancelled. " : ""}Added ${counted(added, "photo")}.${again}`, added && undoButton(step));
}

const announce = () => changes.dispatchEvent(new Event("upload"));

addEventListener("beforeunload", (event) => uploads.total && event.preventDefault());
