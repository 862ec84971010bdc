// Step 1: classes and their photos.

import { teachFromCamera } from "./camera.js";
import { classList } from "./class_list.js";
import { preview, thumbnail } from "./dialogs.js";
import { about, button, counted, fill, h, heading, megabytes } from "./dom.js";
import { acceptDrops, choose, dropZone } from "./dropping.js";
import { remove, rename } from "./edits.js";
import { takeStep, tryStep } from "./history.js";
import { loosely, pickClass } from "./picker.js";
import { refresh, state } from "./server.js";
import { complain } from "./toasts.js";

const [FIRST_PHOTOS, MORE_PHOTOS] = [14, 120];

export function teach() {
  const [opened, listed] = [new Set(), new Map()];
  const [zone, cards, second, classes] = [
    h("div"),
    h("div.stack"),
    h("section.card.stack", { hidden: true }),
    classList(),
  ];
  const input = h("input.grow", {
    type: "text",
    required: true,
    placeholder: "Name a new class",
    ariaLabel: "Name a new class",
  });
  let latest, wanted;

  async function onsubmit(event) {
    event.preventDefault();
    const known = state.overview.names.find((name) => loosely(name) === loosely(input.value));
    [wanted, input.value] = [known ?? input.value, ""];
    if (known) (opened.add(known), refresh(true));
    else await takeStep({ action: "name", name: wanted }).catch(complain);
  }

  function card({ name, new: isNew, estimate, measured, photos }) {
    const [target, most] = [{ role: "teach", label: name }, listed.get(name) ?? FIRST_PHOTOS];
    const tool = (text, act, symbol) => button(text, act, { kind: "icon", symbol, "data-key": `${symbol} ${name}` });
    const score = measured
      ? `right on ${measured.right} of ${counted(measured.photos, "test photo")}`
      : estimate != null && `about ${about(estimate)}% right`;
    const facts = [counted(photos.length, "photo"), score];
    const more = () => (listed.set(name, most + MORE_PHOTOS), show(latest));
    const add = button(photos.length ? "Add" : "Drop photos here, or choose some. Five are a good start.", () => choose(target), {
      kind: photos.length ? "slot" : "slot.wide",
      symbol: "add",
      "data-key": `add ${name}`,
    });
    const top = h(
      "div.row",
      {},
      h(
        "div.title.grow",
        {},
        h("h2", {}, name),
        h(isNew ? "span.badge.new" : "span.badge", {}, isNew ? "new" : "old"),
        h("span.quiet", {}, facts.filter(Boolean).join(" · ")),
      ),
      tool(`Teach ${name} from the camera`, () => teachFromCamera(name), "camera"),
      tool(`Rename ${name}`, () => rename(name), "rename"),
      tool(`Remove the class ${name}`, () => remove([name]), "remove"),
    );
    // The latest first, so that a photo which was just added is never hidden.
    const tiles = photos.slice(-most).reverse().map(tile);
    const rest = photos.length > most && button(`+${photos.length - most}`, more, { kind: "slot", title: "Show more" });
    return acceptDrops(
      h("section.card.stack.class", { "aria-label": name }, top, h("div.tiles.small", {}, add, tiles, rest)),
      target,
    );
  }

  function show(view) {
    latest = view;
    const empty = [...opened].filter(
      (name) => state.overview.names.includes(name) && !view.classes.some((each) => each.name === name),
    );
    const shown = [...view.classes, ...empty.map((name) => ({ name, photos: [] }))];
    fill(zone, dropZone({ role: "teach" }, "Or drop a folder of class folders", "Each folder’s name becomes a class."));
    fill(cards, shown.map(card));
    fill(second, secondBackbone(view.second));
    second.hidden = false;
    classes.show();
    const at = shown.findIndex(({ name }) => wanted && loosely(name) === loosely(wanted));
    if (at >= 0) (cards.children[at].querySelector(".slot").focus(), (wanted = null));
  }

  const form = h("form.row", { onsubmit }, input, h("button.primary", {}, "Add class"));
  const columns = h(
    "div.columns",
    {},
    h("div.stack", {}, form, zone, cards),
    h("aside.stack", {}, second, classes.element),
  );
  const lead = "Name a class and drop a few photos on it. The model learns at once. Photos of its old classes help it to keep those.";
  return { element: [heading("Teach", lead), columns], show };
}

function tile(photo) {
  const photos = [photo.id];
  const discard = () => tryStep({ action: "discard", photos });
  const open = () =>
    preview(
      photo,
      ["Move to another class", () => pickClass("Move to", (name) => tryStep({ action: "teach", name, photos }))],
      ["Move to unsorted", () => tryStep({ action: "unsorted", photos })],
      ["Remove", discard],
    );
  const picture = h("button.picture", { onclick: open, title: photo.name, "data-key": photo.id }, thumbnail(photo));
  return h("div.tile", {}, picture, button(`Remove ${photo.name}`, discard, { kind: "icon", symbol: "close" }));
}

function secondBackbone({ on, fixed }) {
  const onchange = ({ target }) =>
    takeStep({ action: "second_backbone", on: target.checked }).catch((error) => (complain(error), refresh(true)));
  const toggle = h("input.switch", {
    type: "checkbox",
    role: "switch",
    checked: on,
    disabled: fixed,
    onchange,
    "data-key": "second",
  });
  const size = state.status.download?.bytes;
  const text = fixed
    ? "This model always has that help."
    : "A large model that knows all kinds of things looks at your photos too. The answers are usually much better, and several times slower.";
  return [
    h("label.row", {}, h("h2.grow", {}, "Help from a general model"), toggle),
    h("p.quiet", {}, text, size && ` It is a download of ${megabytes(size)}, once.`),
  ];
}
