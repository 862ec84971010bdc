// Find a class among a thousand, or name a new one.

import { dialog } from "./dialogs.js";
import { fill, h, icon } from "./dom.js";
import { state } from "./server.js";

const [LISTED, BEFORE_NEW] = [40, 5];

export const loosely = (name) => name.trim().normalize("NFC").toLowerCase().replaceAll("_", " ");
export const isNew = (name) => state.overview.names.indexOf(name) >= state.overview.old;

/** The exact name, then those that begin so, then the rest, and among equals the new classes first. */
export function matching(query) {
  const { names, old } = state.overview;
  const wanted = loosely(query);
  const rank = (name) => (loosely(name) === wanted ? 0 : loosely(name).startsWith(wanted) ? 1 : 2);
  return [...names.slice(old), ...names.slice(0, old)]
    .filter((name) => loosely(name).includes(wanted))
    .sort((first, second) => rank(first) - rank(second));
}

export function pickClass(title, choose) {
  let [choices, at] = [[], 0];
  const list = h("ul.choices", { role: "listbox", id: "choices" });
  const input = h("input", {
    type: "text",
    placeholder: "Search, or type a new name",
    autofocus: true,
    role: "combobox",
    "aria-label": "Class",
    "aria-controls": "choices",
    "aria-expanded": true,
  });
  const pick = (choice) => (element.close(), choose(choice.name));
  const show = () => {
    const option = (choice, index) =>
      h(
        "li",
        { role: "option", id: `choice-${index}`, "aria-selected": index === at, onclick: () => pick(choice) },
        choice.isCreated ? [icon("add"), h("span", {}, `New class “${choice.name}”`)] : h("span", {}, choice.name),
        isNew(choice.name) && h("span.badge.new", {}, "new"),
      );
    fill(list, choices.map(option));
    input.setAttribute("aria-activedescendant", `choice-${at}`);
    list.children[at]?.scrollIntoView({ block: "nearest" });
  };
  input.oninput = () => {
    const [typed, wanted] = [input.value.trim(), loosely(input.value)];
    const names = matching(typed).slice(0, LISTED);
    [choices, at] = [names.map((name) => ({ name })), typed ? 0 : -1]; // so that a second Enter chooses nothing
    if (typed && loosely(names[0] ?? "") !== wanted) {
      const begun = names.filter((name) => loosely(name).startsWith(wanted)).length;
      choices.splice(Math.min(begun, BEFORE_NEW), 0, { name: typed, isCreated: true });
    }
    show();
  };
  input.onkeydown = (event) => {
    const move = { ArrowDown: 1, ArrowUp: -1, Enter: 0 }[event.key];
    if (move === undefined || !choices.length || event.isComposing) return;
    event.preventDefault();
    if (move) at = Math.min(Math.max(at + move, 0), choices.length - 1);
    if (move) show();
    else if (at >= 0) pick(choices[at]);
  };
  const element = dialog(title, input, list);
  input.oninput();
}
