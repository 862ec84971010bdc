// Elements from plain values. A string is always text, never markup.

export function h(selector, properties = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  for (const [name, value] of Object.entries(properties)) {
    if (name.startsWith("--")) element.style.setProperty(name, value);
    else if (name.includes("-") || name === "role") element.setAttribute(name, value);
    else element[name] = value;
  }
  element.append(...present(children));
  return element;
}

/** The focus stays on the element with the same `data-key`. */
export function fill(element, ...children) {
  const key = element.contains(document.activeElement) && document.activeElement.dataset.key;
  element.replaceChildren(...present(children));
  if (key) element.querySelector(`[data-key="${CSS.escape(key)}"]`)?.focus({ preventScroll: true });
}

/** A `kind` of "icon" shows the text only as a tooltip. */
export function button(text, onclick, { kind = "plain", symbol, ...properties } = {}) {
  const named = kind === "icon" ? { title: text, "aria-label": text } : {};
  const parts = [symbol && icon(symbol), kind !== "icon" && text];
  return h(`button.${kind}`, { type: "button", onclick, ...named, ...properties }, parts);
}

export const heading = (title, lead) => h("div.heading", {}, h("h1", {}, title), h("p", {}, lead));
export const counted = (count, one, many = `${one}s`) => `${count.toLocaleString("en")} ${count === 1 ? one : many}`;
export const percent = (value) => (value == null ? "–" : `${Math.round(value)}%`);
export const about = (estimate) => 5 * Math.round(estimate / 5);
export const megabytes = (bytes) => `${Math.max(Math.round(bytes / 1e6), 1).toLocaleString("en")} MB`;
export const sentence = (text) => text[0].toUpperCase() + text.slice(1) + (/[.?!]$/.test(text) ? "" : ".");

export function meter(value, kind = value >= 80 ? "good" : value >= 60 ? "fair" : "poor") {
  return h("div.meter", {}, h(`i.${kind}`, { "--share": `${value}%` }), percent(value));
}

export function table(header, rows) {
  const row = (tag) => (cells) =>
    h(
      "tr",
      {},
      cells.map((cell) => h(tag, {}, cell)),
    );
  return h("table", {}, h("thead", {}, row("th")(header)), h("tbody", {}, rows.map(row("td"))));
}

const ICONS = {
  add: "M12 5v14M5 12h14",
  camera: "M3 8h4l2-3h6l2 3h4v11H3zM12 10a3 3 0 1 0 0 6 3 3 0 0 0 0-6",
  check: "M5 12.5l4.5 4.5L19 7.5",
  close: "M6 6l12 12M18 6L6 18",
  copy: "M9 9h11v11H9zM5 15H4V4h11v1",
  download: "M12 4v11M7 11l5 5 5-5M5 20h14",
  folder: "M3 6h6l2 2h10v11H3z",
  history: "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18M12 7v5l3 2",
  merge: "M6 20c0-7 6-5 6-12M18 20c0-7-6-5-6-12M8 8l4-4 4 4",
  next: "M5 12h14M13 6l6 6-6 6",
  photos: "M4 5h16v14H4zM4 16l5-5 4 4 2-2 5 5M15.5 9h.01",
  redo: "M15 5l5 5-5 5M20 10H9a5 5 0 0 0 0 10h3",
  remove: "M5 7h14M10 4h4M7 7l1 13h8l1-13",
  rename: "M4 20l1-4L16 5l3 3L8 19zM14 7l3 3",
  tag: "M4 4h8l8 8-8 8-8-8zM8.5 8.5h.01",
  undo: "M9 5l-5 5 5 5M4 10h11a5 5 0 0 1 0 10h-3",
  zoom: "M11 4a7 7 0 1 0 0 14 7 7 0 0 0 0-14M16 16l4 4",
};

export function icon(name) {
  const [svg, path] = ["svg", "path"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.setAttribute("aria-hidden", "true");
  path.setAttribute("d", ICONS[name]);
  svg.append(path);
  return svg;
}

const present = (children) => children.flat(Infinity).filter(Boolean);
