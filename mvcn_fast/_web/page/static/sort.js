// Step 3: unsorted photos, to confirm or correct many at a time.

import { preview } from "./dialogs.js";
import { button, counted, fill, h, heading } from "./dom.js";
import { acceptDrops, dropZone } from "./dropping.js";
import { Groups } from "./groups.js";
import { tryStep } from "./history.js";
import { pickClass } from "./picker.js";
import { Selection } from "./selection.js";
import { refresh, state } from "./server.js";

const RATES = [0, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5];
const KEYS = {
  "← → ↑ ↓": "move",
  Space: "select",
  A: "whole group",
  Enter: "confirm",
  C: "correct",
  V: "enlarge",
  "Ctrl Z": "undo",
};
const GLANCE_MS = 300; // a key that comes sooner was meant for the photo that had the focus before
const UNSORTED = { role: "unsorted" };
export const settings = { layout: "class", rate: 0.05, ...JSON.parse(localStorage.getItem("sort")) };

export function sort() {
  const [zone, switches, body] = [h("div"), h("div.segments", { role: "group" }), h("div.groups")];
  const bar = h("div.actions", { hidden: true });
  const selection = new Selection(body, showBar);
  const groups = new Groups({ redraw: draw, select: (tiles) => selection.toggleAll(tiles), name: correct });
  const [slider, cannotTell] = [rateSlider(), h("p.quiet.instead")];
  const tools = h("div.toolbar", { hidden: true }, switches, slider, cannotTell, keyHelp());
  let [latest, photos, swapped] = [null, new Map(), 0];

  function confirm(chosen) {
    if (chosen.some((id) => photos.get(id).isUnknown)) return correct(chosen);
    const byLabel = Map.groupBy(chosen, (id) => photos.get(id).label);
    act(...[...byLabel].map(([name, ids]) => ({ action: "teach", name, photos: ids })));
  }

  function correct(chosen) {
    const title = chosen.length > 1 ? `These ${chosen.length} photos are` : "This photo is";
    pickClass(title, (name) => act({ action: "teach", name, photos: chosen }));
  }

  const discard = (chosen) => act({ action: "discard", photos: chosen });
  const act = (...entries) => (selection.clear(), tryStep(...entries));

  function showBar() {
    const chosen = [...selection.photos];
    const labels = new Set(chosen.map((id) => (photos.get(id).isUnknown ? null : photos.get(id).label)));
    const text = ["Confirm", labels.size === 1 && h("span", {}, `“${[...labels][0]}”`)];
    bar.hidden = !chosen.length;
    fill(
      bar,
      h("strong", {}, `${chosen.length} selected`),
      !labels.has(null) && button(text, () => confirm(chosen), { kind: "primary", symbol: "check" }),
      button(labels.has(null) ? "Name" : "Correct", () => correct(chosen), { symbol: "tag" }),
      button("Remove these photos", () => discard(chosen), { kind: "icon", symbol: "remove" }),
      button("Select none", () => selection.clear(), { kind: "icon", symbol: "close" }),
    );
  }

  function draw() {
    const known = [...photos.values()].filter((photo) => !photo.isUnknown);
    const unknown = photos.size - known.length;
    const layout = known.length ? settings.layout : "unknown";
    const choice = (name, text) =>
      button(text, () => (remember({ layout: name }), draw()), { "aria-pressed": name === layout, "data-key": name });
    fill(
      switches,
      choice("class", "By class"),
      choice("doubt", "Least certain first"),
      choice("unknown", [latest.cannotTell ? "Missing classes?" : "Unknown", unknown && h("span.badge", {}, `${unknown}`)]),
    );
    [slider.hidden, cannotTell.hidden] = [Boolean(latest.cannotTell), !latest.cannotTell];
    cannotTell.textContent = latest.cannotTell;
    tools.hidden = !photos.size || !state.overview.names.length;

    const { focused } = selection;
    const at = selection.tiles.indexOf(focused);
    const [alike, grouped] = [latest.alike.map((ids) => ids.map((id) => photos.get(id))), new Set(latest.alike.flat())];
    const unlike = [...photos.values()].filter((photo) => photo.isUnknown && !grouped.has(photo.id));
    if (layout !== "unknown") fill(body, hint(alike[0] ?? []), groups.known(known, layout === "class"));
    else
      fill(
        body,
        photos.size && h("p.quiet", {}, unknown || alike.length ? UNKNOWN_LEAD : NONE_UNKNOWN),
        groups.unknown(alike, unlike),
      );
    // The focus stays in place as photos leave, so that the keyboard can go on.
    const { tiles } = selection;
    if (at >= 0) tiles[Math.min(at, tiles.length - 1)]?.focus({ preventScroll: true });
    if (selection.focused?.dataset.photo !== focused?.dataset.photo) swapped = performance.now();
    selection.paint();
  }

  function hint(group) {
    const look = button("Look at them", () => (remember({ layout: "unknown" }), draw()), { kind: "link" });
    const text = `${group.length} unfamiliar photos look alike. Is a class missing?`;
    return group.filter((photo) => photo.isUnknown).length > 1 && h("p.hint", {}, text, look);
  }

  function show(view) {
    const earlier = photos;
    photos = new Map(view.photos.map((photo) => [photo.id, photo]));
    latest = view;
    // Confirming must never give a photo a class other than the one that the user saw it under.
    const answer = (photo) => photo && (photo.isUnknown || photo.label);
    for (const id of selection.photos)
      if (answer(photos.get(id)) !== answer(earlier.get(id))) selection.photos.delete(id);
    const count = state.overview.photos.unsorted ?? 0;
    const title = count ? `${counted(count, "photo")} to sort. Drop more here` : "Drop unsorted photos here";
    fill(
      zone,
      dropZone(UNSORTED, title, count ? "" : "Hundreds at once, or whole folders.", {
        loosePhotos: true,
      }),
    );
    draw();
  }

  function onkeydown(event) {
    if (!body.isConnected) return removeEventListener("keydown", onkeydown);
    const isOwnKey = event.target.matches("button, a") && [" ", "Enter"].includes(event.key);
    if (isOwnKey || event.target.closest("dialog, input") || event.ctrlKey || event.metaKey || event.altKey) return;
    const enlarge = (chosen) => preview(photos.get(selection.focused?.dataset.photo ?? chosen[0]));
    const action = { enter: confirm, c: correct, delete: discard, v: enlarge }[event.key.toLowerCase()];
    const isSeen = selection.photos.size || performance.now() > swapped + GLANCE_MS;
    if (action && selection.targets.length && isSeen && !event.repeat) action(selection.targets);
    else if (!selection.press(event)) return;
    event.preventDefault();
  }

  addEventListener("keydown", onkeydown);
  const top = h(
    "div.opening",
    {},
    heading("Sort", "Select photos, then confirm or correct them. Each one teaches the model."),
    zone,
  );
  const element = acceptDrops(h("div.stack.sorting", {}, top, tools, body, bar), UNSORTED);
  return { element, show, address: () => `sort?unknown_rate=${settings.rate}` };
}

const UNKNOWN_LEAD =
  "The model is least sure of these photos. Where several look alike, they may be of a class that it does not have yet.";
const NONE_UNKNOWN = "Nothing points to a missing class: the photos that the model is least sure of do not look alike.";

function remember(changed) {
  localStorage.setItem("sort", JSON.stringify(Object.assign(settings, changed)));
}

function rateSlider() {
  const oninput = ({ target }) => (remember({ rate: RATES[target.value] }), refresh(true));
  const range = { type: "range", min: 0, max: RATES.length - 1, value: RATES.indexOf(settings.rate) };
  const title = "Further right finds more photos of missing classes, but also calls more ordinary photos unknown";
  return h("label.slider", { title }, "Photos to call unknown: few", h("input", { ...range, oninput }), "many");
}

function keyHelp() {
  return h(
    "p.keys",
    {},
    Object.entries(KEYS).map(([key, effect]) => h("span", {}, h("kbd", {}, key), effect)),
  );
}
