// Choosing tiles by mouse and by keyboard. A tile is a `[data-photo]` within a `[role=listbox]`.

export class Selection {
  photos = new Set();
  #anchor;

  constructor(root, onchange) {
    Object.assign(this, { root, onchange });
    root.addEventListener("click", (event) => {
      const tile = event.target.closest("[data-photo]");
      if (tile && !event.target.closest("button")) event.shiftKey ? this.#extend(tile) : this.#toggle(tile);
    });
  }

  get tiles() {
    return [...this.root.querySelectorAll("[data-photo]")];
  }

  get focused() {
    return document.activeElement.closest("[data-photo]");
  }

  /** What a key acts on: the selection, or else the tile with the focus. */
  get targets() {
    return this.photos.size ? [...this.photos] : this.focused ? [this.focused.dataset.photo] : [];
  }

  clear() {
    this.photos.clear();
    this.paint();
  }

  /** Selects them all, unless they all are selected. */
  toggleAll(tiles) {
    const photos = [...tiles].map((tile) => tile.dataset.photo).filter(Boolean);
    const isAll = photos.every((photo) => this.photos.has(photo));
    for (const photo of photos) isAll ? this.photos.delete(photo) : this.photos.add(photo);
    this.paint();
  }

  paint() {
    for (const tile of this.tiles) tile.ariaSelected = this.photos.has(tile.dataset.photo);
    this.onchange();
  }

  /** Whether the key was one of its own. */
  press({ key, shiftKey }) {
    const tile = this.focused;
    if (key.startsWith("Arrow")) {
      const next = tile ? this.#beside(tile, key) : this.tiles.find((each) => each.getBoundingClientRect().top > 0);
      next?.focus();
      if (shiftKey && tile && next) ((this.#anchor = tile.dataset.photo), this.#extend(next));
    } else if (key === " " && tile) this.#toggle(tile);
    else if (key.toLowerCase() === "a" && tile) this.toggleAll(tile.parentElement.children);
    else if (key === "Escape") this.clear();
    else return false;
    return true;
  }

  #toggle(tile) {
    this.#anchor = tile.dataset.photo;
    this.toggleAll([tile]);
  }

  #extend(tile) {
    const photos = this.tiles.map((each) => each.dataset.photo);
    const to = photos.indexOf(tile.dataset.photo);
    const from = photos.includes(this.#anchor) ? photos.indexOf(this.#anchor) : to;
    for (const photo of photos.slice(Math.min(from, to), Math.max(from, to) + 1)) this.photos.add(photo);
    this.paint();
  }

  #beside(tile, key) {
    const { tiles } = this;
    const at = tiles.indexOf(tile);
    const onwards = key === "ArrowRight" || key === "ArrowDown" ? tiles.slice(at + 1) : tiles.slice(0, at).reverse();
    if (key === "ArrowRight" || key === "ArrowLeft") return onwards[0];
    const box = (each) => each.getBoundingClientRect();
    const first = onwards.find((each) => box(each).top !== box(tile).top);
    const distance = (each) => Math.abs(box(each).left - box(tile).left);
    return (
      first && onwards.filter((each) => box(each).top === box(first).top).sort((a, b) => distance(a) - distance(b))[0]
    );
  }
}
