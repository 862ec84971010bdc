// What is going on, and what went wrong, under the page's header.

import { button, counted, fill, h, megabytes, sentence } from "./dom.js";
import { tryStep } from "./history.js";
import { changes, refresh, request, state } from "./server.js";
import { complain } from "./toasts.js";
import { cancelUploads, uploads } from "./uploads.js";

const tell = (path) => request(path, {}).then(() => refresh(), complain);
const cancel = () => (cancelUploads(), tell("cancel"));

// These stay the same elements, so that a click on Cancel is not lost between two updates.
const [words, bar, notes] = [h("span"), h("progress"), h("div")];
const progress = h("div.banner.progress", { hidden: true }, words, bar, button("Cancel", cancel, { kind: "link" }));
document.querySelector("#banners").append(notes, progress);
let noted;

function show() {
  const { status, overview, isOnline } = state;
  const work = uploads.total ? { title: "Uploading", ...uploads } : isOnline && status?.progress;
  progress.hidden = !work;
  document.querySelector("main").ariaBusy = Boolean(work) || !overview;
  if (work?.training) {
    const { epoch, epochs, seconds_left: seconds } = work.training;
    words.textContent = `${work.title}: epoch ${epoch} of ${epochs}${seconds == null ? "" : `, ${duration(seconds)} left`}`;
    Object.assign(bar, { max: epochs, value: epoch - 1 });
  } else if (work) {
    const [done, total] = [work.done, work.total].map((count) => count.toLocaleString("en"));
    words.textContent = work.total ? `${work.title}: ${done} of ${total}` : `${work.title}…`;
    work.total ? Object.assign(bar, { max: work.total, value: work.done }) : bar.removeAttribute("value");
  }

  const unread = !work && status?.stopped && status.unread;
  const { problem, download, withoutGeneral } = status ?? {};
  const facts = JSON.stringify([isOnline, problem, download, withoutGeneral, unread, overview?.failed, uploads.refused.length]);
  if (facts === noted) return;
  noted = facts;
  const resume = (text) => button(text, () => tell("resume"), { kind: "link" });
  const dismiss = button("Dismiss", () => ((uploads.refused = []), show()), { kind: "link" });
  const refused = uploads.refused.map(({ path, message }) => `${path}: ${message}`);
  const without = button("Do without it", () => tryStep({ action: "second_backbone", on: false }), { kind: "link" });
  fill(
    notes,
    !isOnline && note("bad", "mvcn ui has stopped. Your work is safe: start it again to go on."),
    problem && note("bad", `The model could not learn. ${sentence(problem)}`, resume("Try again")),
    download?.on &&
      note(
        "warning",
        `A general model will help yours. Its download of ${megabytes(download.bytes)} begins when you teach the first photo.`,
        without,
      ),
    withoutGeneral &&
      note("warning", `Your model goes on without the general one. ${sentence(withoutGeneral)}`, resume("Try again"), without),
    unread && note("warning", `Stopped. The model has not yet looked at ${counted(unread, "photo")}.`, resume("Continue")),
    listing(overview?.failed ?? [], "that the model cannot read", resume("Try again")),
    listing(refused, "could not be added", dismiss),
  );
}

function duration(seconds) {
  const minutes = Math.round(seconds / 60);
  if (seconds < 60) return "under a minute";
  return `about ${minutes < 120 ? counted(minutes, "minute") : counted(Math.round(minutes / 60), "hour")}`;
}

const note = (kind, text, ...more) => h(`div.banner.${kind}`, {}, h("span.grow", {}, text), more);

function listing(lines, fate, action) {
  const items = h(
    "ul",
    {},
    lines.map((line) => h("li", {}, line)),
  );
  return lines.length && note("warning", [h("strong", {}, `${counted(lines.length, "file")} ${fate}`), items], action);
}

for (const name of ["status", "upload"]) changes.addEventListener(name, show);
