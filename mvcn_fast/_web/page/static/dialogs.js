// Questions, and a photo at full size with the reasons for its answer.

import { button, fill, h, percent, sentence } from "./dom.js";
import { request } from "./server.js";

export function dialog(title, ...children) {
  const close = button("Close", () => element.close(), { kind: "icon", symbol: "close" });
  const content = h("div", {}, h("div.row", {}, h("h2", {}, title), close), children);
  const element = h("dialog", { "aria-label": title, onclose: () => element.remove() }, content);
  element.onmousedown = ({ target }) => target === element && element.close();
  document.body.append(element);
  element.showModal();
  return element;
}

/** With a `value` it asks for a text. It stays open, and says why, if `act` throws. */
export function ask({ title, text, value, verb, isDangerous, act }) {
  const input =
    value !== undefined && h("input", { type: "text", value, required: true, autofocus: true, ariaLabel: "Name" });
  const error = h("p.error", { role: "alert" });
  const submit = h(isDangerous ? "button.danger" : "button.primary", { autofocus: !input }, verb);
  const buttons = h(
    "div.row.end",
    {},
    button("Cancel", () => element.close()),
    submit,
  );
  const onsubmit = async (event) => {
    event.preventDefault();
    submit.disabled = true;
    try {
      await act(input.value);
      element.close();
    } catch ({ message }) {
      [error.textContent, submit.disabled] = [sentence(message), false];
    }
  };
  const element = dialog(title, h("form", { onsubmit }, text && h("p", {}, text), input, error, buttons));
  if (input) input.select();
}

/** Each action is a text and a function. */
export function preview(photo, ...actions) {
  const buttons = actions.map(([text, act]) => button(text, () => (element.close(), act())));
  const image = h("img.preview", { src: `api/previews/${photo.id}`, alt: photo.name });
  const why = h("section.why", { "aria-label": "Why this answer" });
  // A model without classes, or one that has not read the photo yet, has no answer to explain.
  request(`why/${photo.id}`).then((reasons) => fill(why, reasons.map(reason)), () => why.remove());
  const element = dialog(photo.name, image, why, actions.length && h("div.row.end", {}, buttons));
  element.classList.add("wide");
}

function reason({ label, probability, alike }, rank) {
  const picture = ({ id, name }) => h("div.picture", { title: name }, h("img", { src: `api/thumbnails/${id}`, alt: name }));
  const text = alike.length ? "It is most like these photos of yours:" : "No other photo of this class was taught here.";
  return h(
    "div",
    {},
    h("p", {}, rank ? "Second choice: " : "The model’s answer: ", h("strong", {}, label), `, ${percent(100 * probability)}`),
    h("p.quiet", {}, text),
    h("div.tiles.small", {}, alike.map(picture)),
  );
}

const thumbnails = new Map();

/** One element for each photo, so that it does not flicker when the page around it is rebuilt. */
export function thumbnail({ id, name }) {
  if (!thumbnails.has(id)) {
    thumbnails.set(id, h("img", { loading: "lazy", src: `api/thumbnails/${id}`, alt: name, draggable: false }));
  }
  return thumbnails.get(id);
}
