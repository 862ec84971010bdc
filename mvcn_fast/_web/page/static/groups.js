// The unsorted photos as groups of tiles. Only the first of each are in the page, so thousands stay quick.

import { preview, thumbnail } from "./dialogs.js";
import { button, counted, h, icon, percent } from "./dom.js";
import { isNew } from "./picker.js";

// With the button for more, these fill rows of nine and of three.
const [FIRST_PHOTOS, FIRST_ALIKE, FIRST_IN_ONE_LIST, MORE_PHOTOS] = [17, 35, 89, 180];
const GROUPS = 12;

export class Groups {
  #listed = new Map();
  #order = [];

  /** `actions` has `redraw()`, `select(tiles)` and `name(photos)`. */
  constructor(actions) {
    this.actions = actions;
  }

  known(photos, isByClass) {
    if (!isByClass)
      return photos.length && this.#group("all", "Least certain first", photos, { first: FIRST_IN_ONE_LIST });
    const groups = Map.groupBy(photos, (photo) => photo.label);
    // A group keeps its place while the user works, although its least certain photo changes.
    this.#order = [...new Set([...this.#order, ...groups.keys()])];
    const names = this.#order.filter((name) => groups.has(name));
    return this.#some("known", names, (name) =>
      this.#group(`class ${name}`, name, groups.get(name), { isClass: true }),
    );
  }

  unknown(alike, unlike) {
    const group = (photos, index) =>
      this.#group(`alike ${index}`, "Look alike", photos, { first: FIRST_ALIKE, isNameable: true });
    return [
      this.#some("alike", alike, group),
      unlike.length && this.#group("unlike", "Unknown, and like nothing else", unlike, {}),
    ];
  }

  #some(key, items, make) {
    const most = this.#listed.get(key) ?? GROUPS;
    const rest = `Show more groups (${items.length - most})`;
    return [items.slice(0, most).map(make), items.length > most && button(rest, this.#lister(key, most + 2 * GROUPS))];
  }

  #lister(key, most) {
    return () => (this.#listed.set(key, most), this.actions.redraw());
  }

  #group(key, title, photos, { first = FIRST_PHOTOS, isClass, isNameable }) {
    const limit = this.#listed.get(key) ?? first;
    const shown = photos.length > limit + 1 ? photos.slice(0, limit) : photos;
    const hidden = photos.length - shown.length;
    const more =
      hidden &&
      button(`+${hidden.toLocaleString("en")}`, this.#lister(key, limit + MORE_PHOTOS), {
        kind: "slot",
        title: "Show more",
      });
    const tiles = shown.map((photo, index) => tile(photo, index === 0, !isClass));
    const list = h("div.tiles", { role: "listbox", "aria-multiselectable": true, "aria-label": title }, tiles, more);
    const top = h(
      "div.row",
      {},
      h(
        "div.title.grow",
        {},
        h("h2", {}, title),
        isClass && isNew(title) && h("span.badge.new", {}, "new"),
        h("span.quiet", {}, counted(photos.length, "photo")),
      ),
      button(
        hidden ? `Select these ${shown.length}` : "Select all",
        () => (this.actions.select(tiles), tiles[0].focus({ preventScroll: true })),
        { kind: "link" },
      ),
      isNameable && button("Name", () => this.actions.name(shown.map((photo) => photo.id)), { symbol: "tag" }),
    );
    return h("section.card.stack.group", { "--photos": shown.length }, top, list);
  }
}

function tile(photo, isTabStop, withLabel) {
  const certainty = percent(100 * photo.probability);
  const zoom = button("Enlarge", () => preview(photo), { kind: "icon", symbol: "zoom", tabIndex: -1 });
  return h(
    "div.tile",
    { role: "option", tabIndex: isTabStop ? 0 : -1, title: photo.name, "data-photo": photo.id, "data-key": photo.id },
    h("div.picture", {}, thumbnail(photo), !photo.isUnknown && h("span.certainty", {}, certainty)),
    withLabel && photo.label && h("span.caption", {}, photo.isUnknown ? "unknown" : photo.label),
    h("span.tick", {}, icon("check")),
    zoom,
  );
}
