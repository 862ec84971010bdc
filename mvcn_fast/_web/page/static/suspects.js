// Taught photos that may be in the wrong class. One key moves each, or keeps it.

import { preview, thumbnail } from "./dialogs.js";
import { button, counted, fill, h } from "./dom.js";
import { tryStep } from "./history.js";

const LISTED = 12;
const GLANCE_MS = 300; // a key that comes sooner was meant for the photo before

export function suspects() {
  const element = h("section.card.stack", { "aria-label": "Photos that may be in the wrong class", hidden: true });
  let [first, since] = [null, 0];
  const move = ({ looks_like: name, photos }) => tryStep({ action: "teach", name, photos });
  const keep = ({ photos }) => tryStep({ action: "confirm", photos });

  function tile(photo) {
    const key = (letter) => photo === first && h("kbd", {}, letter);
    return h(
      "div.suspect",
      {},
      h("button.picture", { onclick: () => preview(photo), title: photo.name }, thumbnail(photo)),
      h(
        "div.stack",
        {},
        button([key("M"), `Move to “${photo.looks_like}”`], () => move(photo)),
        button([key("K"), `Keep in “${photo.label}”`], () => keep(photo)),
      ),
    );
  }

  function onkeydown(event) {
    if (!element.isConnected) return removeEventListener("keydown", onkeydown);
    const isOther = event.target.closest("dialog, input") || event.ctrlKey || event.metaKey || event.altKey;
    const act = { m: move, k: keep }[event.key.toLowerCase()];
    if (act && first && !isOther && !event.repeat && performance.now() > since + GLANCE_MS) act(first);
  }

  function show(photos) {
    if (photos[0]?.id !== first?.id || photos[0]?.looks_like !== first?.looks_like) since = performance.now();
    first = photos[0];
    element.hidden = !first;
    fill(
      element,
      h("h2", {}, `${counted(photos.length, "photo")} may be in the wrong class`),
      h("p.quiet", {}, "Judging by your other photos, each of these belongs elsewhere. The keys act on the first."),
      h("div.suspects", {}, photos.slice(0, LISTED).map(tile)),
    );
  }

  addEventListener("keydown", onkeydown);
  return { element, show };
}
