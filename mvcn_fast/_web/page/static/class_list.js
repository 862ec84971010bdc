// All the model's classes, to search, extend and edit.

import { button, counted, fill, h } from "./dom.js";
import { acceptDrops, choose } from "./dropping.js";
import { merge, remove, rename } from "./edits.js";
import { isNew, matching } from "./picker.js";
import { state } from "./server.js";

const LISTED = 50;

export function classList() {
  const ticked = new Set();
  let listed = LISTED;
  const search = h("input", {
    type: "search",
    ariaLabel: "Search the classes",
    oninput: () => ((listed = LISTED), show()),
  });
  const [list, tools] = [h("ul.classes"), h("div.row.tools")];
  const untick = () => (ticked.clear(), show());

  function row(name) {
    const onchange = () => (ticked.delete(name) || ticked.add(name), show());
    const box = h("input", { type: "checkbox", checked: ticked.has(name), onchange, "data-key": `tick ${name}` });
    const target = { role: "teach", label: name };
    const extend = button(`Add photos of ${name}`, () => choose(target), { kind: "icon", symbol: "add" });
    const label = h(
      "label.grow",
      { title: name },
      box,
      h("span", {}, name),
      isNew(name) && h("span.badge.new", {}, "new"),
    );
    return acceptDrops(h("li", {}, label, extend), target);
  }

  function show() {
    if (!state.overview) return;
    for (const name of ticked) if (!state.overview.names.includes(name)) ticked.delete(name);
    const [found, chosen] = [matching(search.value), [...ticked]];
    search.placeholder = `Search ${counted(state.overview.names.length, "class", "classes")}`;
    const more = button(`${counted(found.length - listed, "more", "more")}…`, () => ((listed += 4 * LISTED), show()), {
      kind: "link",
    });
    fill(
      list,
      found.slice(0, listed).map(row),
      found.length > listed && h("li", {}, more),
      !found.length && h("li.quiet", {}, "No class"),
    );
    fill(
      tools,
      button("Rename", () => rename(chosen[0], untick), { disabled: chosen.length !== 1 }),
      button("Merge", () => merge(chosen, untick), { disabled: chosen.length < 2 }),
      button("Remove", () => remove(chosen, untick), { disabled: !chosen.length }),
      chosen.length && button(`Untick ${chosen.length}`, untick, { kind: "link" }),
    );
  }

  return { element: h("section.card.stack", {}, h("h2", {}, "The model’s classes"), search, list, tools), show };
}
