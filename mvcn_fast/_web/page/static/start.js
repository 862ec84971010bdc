// Before there is a model: three ways to start, and the earlier work.

import { button, counted, fill, h, heading, megabytes } from "./dom.js";
import { request } from "./server.js";
import { complain } from "./toasts.js";

const main = document.querySelector("main");
const downloads = { none: h("p.quiet"), imagenet: h("p.quiet") };

async function start(control, choice) {
  main.inert = true;
  control.classList.add("running");
  try {
    await request("starts", choice);
    location.reload();
  } catch (error) {
    main.inert = false;
    control.classList.remove("running");
    complain(error);
  }
}

const starter = (text, choice) => button(text, (event) => start(event.currentTarget, choice), { kind: "primary" });
const card = (title, text, ...rest) =>
  h("section.card.stack", { "aria-label": title }, h("h2", {}, title), h("p.grow", {}, text), rest);

function ownModel(models) {
  const field = (text, more) => h("input", { type: "text", placeholder: text, ariaLabel: text, ...more });
  const name = field("Its folder, file or name", { required: true, spellcheck: false });
  const [arch, labels] = [field("Its architecture, such as resnet50"), field("Its classes in order, as in cat,dog")];
  const size = field("Its input's side in pixels, such as 224", { inputMode: "numeric", pattern: " *[1-9][0-9]* *" });
  const mean = field("Its mean, as in 0.485,0.456,0.406");
  const std = field("Its std, as in 0.229,0.224,0.225");
  const open = h("button.primary", {}, "Open my model");
  const onsubmit = (event) => {
    event.preventDefault();
    const prepared = { size: Number(size.value) || null, mean: mean.value, std: std.value };
    start(open, { kind: "own", name: name.value, arch: arch.value, labels: labels.value, ...prepared });
  };
  const nearby = models.map((model) => button(model, () => (name.value = model), { kind: "link" }));
  const hints = h("div.stack", {}, arch, labels, size, mean, std);
  const weights = h("details", {}, h("summary", {}, "It is a file of weights"), hints);
  return h("form.stack", { onsubmit }, name, nearby.length && h("div.row.wrap", {}, nearby), weights, open);
}

function show({ folder, models, workspaces }) {
  const earlier = ({ name, model, photos }) =>
    h(
      "div.row",
      {},
      h("div.title.grow", {}, h("strong", {}, name), h("span.quiet", {}, `${model} · ${counted(photos, "photo")}`)),
      starter("Resume", { kind: "resume", name }),
    );
  const starts = [
    card(
      "I have no model yet",
      "Make one from a few photos of each of your classes. It knows only those classes.",
      downloads.none,
      starter("Start from nothing", { kind: "none" }),
    ),
    card(
      "An ImageNet model",
      "Begin with a small, quick model that knows 1,000 animals and everyday things, and add your classes.",
      downloads.imagenet,
      starter("Start from ImageNet", { kind: "imagenet" }),
    ),
    card("A model of my own", "Add classes to a model that you have trained or saved before.", ownModel(models)),
  ];
  fill(
    main,
    heading("Teach a model to sort your photos", `Your work is kept on this computer, under ${folder}.`),
    h(
      "div.stack",
      {},
      workspaces.length && h("section.card.stack", {}, h("h2", {}, "Go on with earlier work"), workspaces.map(earlier)),
      h("div.pair.even", {}, starts),
    ),
  );
  main.ariaBusy = false;
}

function showDownloads(sizes) {
  for (const [kind, size] of Object.entries(sizes)) {
    const known = size ? `It downloads ${megabytes(size)}, once.` : "It needs no download.";
    downloads[kind].textContent = size === null ? "It needs a download, which cannot be reached just now." : known;
  }
}

request("starts").then(show, complain);
request("downloads").then(showDownloads, complain);
