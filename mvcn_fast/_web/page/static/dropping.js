// Files from a drop or from the file chooser, each with its path below what was dropped.

import { button, h, icon } from "./dom.js";
import { state } from "./server.js";
import { complain } from "./toasts.js";
import { upload } from "./uploads.js";

/** `target` has the photos' `role`, and their `label` unless folders give it. */
export function acceptDrops(element, target) {
  element.ondragover = (event) => {
    event.preventDefault();
    event.stopPropagation();
    highlight(element);
  };
  element.ondrop = (event) => {
    event.preventDefault();
    event.stopPropagation();
    highlight(null);
    filesOf(event.dataTransfer).then((files) => upload(files, target), complain);
  };
  return element;
}

export function choose(target, { folder = false } = {}) {
  const input = h("input", { type: "file", multiple: true, webkitdirectory: folder });
  input.onchange = () => upload([...input.files].map(withPath), target);
  input.click();
}

export function dropZone(target, title, text, { loosePhotos = false } = {}) {
  const { megabytes, photos } = state.overview.limits;
  const limits = `Up to ${megabytes} MB a photo, and ${photos.toLocaleString("en")} photos in all.`;
  const buttons = [
    loosePhotos && button("Choose photos", () => choose(target), { symbol: "photos", "data-key": "photos" }),
    button("Choose a folder", () => choose(target, { folder: true }), { symbol: "folder", "data-key": "folder" }),
  ];
  const words = h("div.grow", {}, h("strong", {}, title), h("p", {}, `${text} ${limits}`));
  const symbol = icon(loosePhotos ? "photos" : "folder");
  return acceptDrops(h("div.dropzone", {}, symbol, words, h("div.row", {}, buttons)), target);
}

const withPath = (file) => ({ file, path: file.webkitRelativePath || file.name });

async function filesOf(transfer) {
  // A drop's items are gone after the first `await`.
  const entries = [...transfer.items].map((item) => item.webkitGetAsEntry()).filter(Boolean);
  return entries.length ? (await Promise.all(entries.map(walk))).flat() : [...transfer.files].map(withPath);
}

async function walk(entry) {
  if (entry.isFile) {
    const file = await new Promise((resolve) => entry.file(resolve, () => resolve(new Blob())));
    return [{ file, path: entry.fullPath.slice(1) }];
  }
  const [reader, found] = [entry.createReader(), []];
  for (;;) {
    const batch = await new Promise((resolve, reject) => reader.readEntries(resolve, reject)); // 100 at a time
    if (!batch.length) return found.flat();
    found.push(...(await Promise.all(batch.map(walk))));
  }
}

function highlight(element) {
  document.querySelector(".receiving")?.classList.remove("receiving");
  element?.classList.add("receiving");
}

// A drop beside every target would make the browser leave the page for the photo.
for (const name of ["dragover", "drop"]) addEventListener(name, (event) => (event.preventDefault(), highlight(null)));
addEventListener("dragleave", ({ relatedTarget }) => relatedTarget || highlight(null));
