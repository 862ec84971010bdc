// A short word on what has just happened.

import { button, fill, h, sentence } from "./dom.js";

const SHOWN_MS = 6000;

export function toast(text, ...buttons) {
  const element = h("div.toast", {}, h("span", {}, text), buttons);
  fill(document.querySelector("#toasts"), element);
  setTimeout(() => element.remove(), SHOWN_MS);
}

/** It stays until it is closed or replaced. */
export function complain(error) {
  const close = button("Close", () => element.remove(), { kind: "icon", symbol: "close" });
  const element = h("div.toast.bad", { role: "alert" }, h("span", {}, sentence(error.message)), close);
  fill(document.querySelector("#toasts"), element);
}
