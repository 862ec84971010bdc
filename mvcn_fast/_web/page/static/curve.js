// Accuracy against the number of labelled photos. The server works it out only when this asks.

import { counted, fill, h, percent } from "./dom.js";
import { request } from "./server.js";

export function curve() {
  const body = h("div.stack", {}, h("p.quiet", {}, "Working it out…"));
  const title = "Have I done enough?";
  let asked = 0;

  async function update() {
    const turn = ++asked;
    const parts = await request("curve").then(drawn, ({ status }) =>
      h("p.quiet", {}, status === 400 ? NOT_YET : "This could not be worked out."),
    );
    if (turn === asked) fill(body, parts);
  }

  return { element: h("section.card.stack", { "aria-label": title }, h("h2", {}, title), body), update };
}

const NOT_YET = "To tell, the model needs three photos of a new class. A burst of the camera counts as one.";

function drawn({ photos, accuracy, most_to_gain: needy }) {
  const bar = (count, at) =>
    h(
      "li",
      {},
      h("b", {}, percent(accuracy[at])),
      h("i", { "--share": accuracy[at] / 100 }),
      h("span.quiet", {}, counted(count, "photo")),
    );
  const names = new Intl.ListFormat("en").format(needy.map((name) => `“${name}”`));
  return [
    h("p.quiet", {}, "The model learnt again from some of your photos of new classes, and was checked on the others. If the bars still rise, more photos will help."),
    h("ol.bars", {}, photos.map(bar)),
    h(
      "p",
      {},
      needy.length
        ? `More photos would help most for ${names}.`
        : "The new classes got every checked photo right. That says nothing of the old classes, or of photos that differ more.",
    ),
  ];
}
