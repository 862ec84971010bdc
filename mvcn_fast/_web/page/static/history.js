// Taking steps, and undoing any of them.

import { dialog } from "./dialogs.js";
import { button, fill, h, sentence } from "./dom.js";
import { changes, refresh, request, state } from "./server.js";
import { complain, toast } from "./toasts.js";

const LISTED = 200;

/** Several entries make one step. It throws if the server refuses. */
export async function takeStep(...entries) {
  const { id, title } = await request("steps", { entries });
  toast(title, undoButton(id));
  refresh();
}

export const tryStep = (...entries) => takeStep(...entries).catch(complain);
export const undoButton = (id) => button("Undo", () => mark(id, true).catch(complain), { kind: "link" });

async function mark(id, undone) {
  await request(`steps/${id}`, { undone });
  const title = state.overview.steps.find((step) => step.id === id)?.title;
  toast(`${undone ? "Undone" : "Redone"}${title ? `: ${title}` : ""}`);
  refresh();
}

const undo = () => state.overview?.undo && mark(state.overview.undo, true).catch(complain);
const redo = () => state.overview?.redo && mark(state.overview.redo, false).catch(complain);

function openHistory() {
  const [list, error] = [h("ol.history"), h("p.error", { role: "alert" })];
  let listed = LISTED;
  const toggle = ({ id, undone }) => {
    error.textContent = "";
    mark(id, !undone).catch(({ message }) => (error.textContent = sentence(message)));
  };
  const row = (step) =>
    h(
      step.undone ? "li.undone" : "li",
      {},
      h("span", {}, step.title),
      button(step.undone ? "Redo" : "Undo", () => toggle(step), { kind: "link", "data-key": step.id }),
    );
  const show = () => {
    const { steps } = state.overview;
    const more = button("Show earlier steps", () => ((listed += LISTED), show()), { kind: "link" });
    fill(list, steps.slice(-listed).reverse().map(row), steps.length > listed && h("li", {}, more));
  };
  show();
  changes.addEventListener("overview", show);
  dialog("History", error, list).addEventListener("close", () => changes.removeEventListener("overview", show));
}

changes.addEventListener("overview", () => {
  const { overview } = state;
  const tool = (text, action, symbol, isPossible) =>
    button(text, action, { kind: "icon", symbol, disabled: !isPossible, "data-key": symbol });
  fill(
    document.querySelector("#history"),
    tool("Undo the last step", undo, "undo", overview.undo),
    tool("Redo the last step", redo, "redo", overview.redo),
    tool("History", openHistory, "history", overview.steps.length),
  );
});

document.addEventListener("keydown", (event) => {
  const isTyping = event.target.matches("input[type=text], input[type=search]") && event.target.value;
  if (event.key.toLowerCase() !== "z" || !(event.ctrlKey || event.metaKey) || isTyping) return;
  event.preventDefault();
  (event.shiftKey ? redo : undo)();
});
