// Step 4: the model in its several forms, the photos and the commands.

import { ask } from "./dialogs.js";
import { button, counted, fill, h, heading, icon, megabytes, percent, sentence, table } from "./dom.js";
import { refresh, request, state } from "./server.js";
import { settings } from "./sort.js";
import { complain, toast } from "./toasts.js";

const card = (title, text, ...rest) =>
  h("section.card.stack", { "aria-label": title }, h("h2", {}, title), h("p.quiet", {}, text), rest);
const checkbox = () => h("input", { type: "checkbox" });
const choice = (box, text) => h("label.row", {}, box, text);
const folderField = (name) => h("input.grow", { type: "text", required: true, spellcheck: false, ariaLabel: name });

export function take() {
  const [obstacle, commands] = [h("p.hint", { hidden: true }), h("div.stack")];
  const [controls, running] = [new Set(), new Set()];
  let isReady = false;

  /** A button that works only once the model is ready, and spins while `work` runs. */
  function control(element, work) {
    controls.add(element);
    return async (...given) => {
      running.add(element);
      enable();
      try {
        const done = work(...given);
        setTimeout(refresh, 300); // so that its progress shows, and can be cancelled
        await done;
      } finally {
        running.delete(element);
        enable();
      }
    };
  }

  function enable() {
    for (const element of controls) {
      element.disabled = !isReady || running.has(element);
      element.classList.toggle("running", running.has(element));
    }
  }

  const parts = [saving(control), distilling(control), onnx(control), photos()];

  function show(view) {
    isReady = !view.obstacle;
    [obstacle.hidden, obstacle.textContent] = [isReady, view.obstacle && sentence(view.obstacle)];
    enable();
    for (const part of parts) part.show(view);
    const none = isReady && h("p.quiet", {}, "Nothing has changed yet, so no command is needed.");
    fill(commands, view.commands.length ? shell(view.commands.join("\n")) : none);
  }

  enable();
  const body = h(
    "div.stack.narrow",
    {},
    obstacle,
    parts.map((part) => part.element),
    card("The same model from the command line", "These commands read the photos and labels kept here.", commands),
  );
  const lead = "Your work is kept as you go. The model that you began with changes only if you save over it.";
  return { element: [heading("Take away", lead), body], show };
}

function saving(control) {
  const [folder, forHandingOn, submit] = [folderField("Folder"), checkbox(), h("button.primary", {}, "Save")];
  const [saved, serving] = [h("p.done", { role: "status" }), h("div.stack")];
  const showServing = (command) =>
    fill(serving, h("p.quiet", {}, "Once it is saved, this command lets other programs ask it:"), shell(command));
  const save = control(submit, async (overwrite) => {
    saved.textContent = "";
    const answer = await request("save", { folder: folder.value, overwrite, memory: !forHandingOn.checked });
    saved.textContent = `Saved to ${answer.saved}`;
    showServing(answer.serve);
    refresh(true); // the commands may have to read another base, and write elsewhere
  });

  function onsubmit(event) {
    event.preventDefault();
    const question = { title: "Replace that model?", verb: "Replace", isDangerous: true, act: () => save(true) };
    save(false).catch((error) =>
      error.status === 409 ? ask({ ...question, text: `${error.message}.` }) : complain(error),
    );
  }

  function show(view) {
    folder.value ||= view.folder;
    if (!serving.children.length) showServing(view.serve);
  }

  const element = card(
    "Save the model",
    "It goes into a folder on the computer that runs mvcn. You can use it from there, or teach it further.",
    h("form.row", { onsubmit }, folder, submit),
    choice(forHandingOn, "It is for someone else: leave out what it remembers of my photos"),
    saved,
    serving,
  );
  return { element, show };
}

function distilling(control) {
  const [folder, submit, result] = [folderField("Folder for the quick model"), h("button", {}, "Train it"), h("div.stack")];
  const train = control(submit, async () => {
    fill(result);
    const made = await request("distil", { folder: folder.value });
    const unshown = `${made.unshown.slice(0, 10).join(", ")}${made.unshown[10] ? ", …" : "."}`;
    fill(
      result,
      h("p.done", { role: "status" }, `Saved to ${made.saved}`),
      compared("The quick model", made),
      made.unshown.length && h("p", {}, `Your photos hardly show some classes, so test those yourself: ${unshown}`),
      shell(made.serve),
    );
  });
  const onsubmit = (event) => (event.preventDefault(), train().catch(complain));
  const element = card(
    "A quick model, without the general one",
    "Your own model practises the better answers on your photos, so that it needs no help. A thousand unsorted photos are best.",
    h("form.row", { onsubmit }, folder, submit),
    result,
  );
  return { element, show: (view) => ((folder.value ||= view.quickFolder), (element.hidden = !view.canDistil)) };
}

function onnx(control) {
  const [int8, familiarity, result] = [checkbox(), checkbox(), h("div.stack")];
  const flagging = choice(familiarity, "Let it flag photos of no class. It then holds an average of each class’s photos");
  const make = button("Download ONNX", () => download().catch(complain), { symbol: "download" });
  const download = control(make, async () => {
    fill(result);
    const asked = { int8: int8.checked, familiarity: familiarity.checked && !flagging.hidden };
    fill(result, compared(asked.int8 ? "The compact file" : "The ONNX file", await request("export", asked)));
    h("a", { href: "api/model.onnx", download: "model.onnx" }).click();
  });
  const element = card(
    "One file for apps and devices",
    "An ONNX file holds the model and the names of its classes, and no memory of your photos.",
    choice(int8, "Make it compact (int8): smaller and often quicker, but a few answers may change"),
    flagging,
    h("div.row", {}, make),
    result,
  );
  return { element, show: (view) => (flagging.hidden = !view.canFlag) };
}

function photos() {
  const link = (text, download) => h("a.button", { href: `api/${download}`, download }, icon("download"), text);
  const [zip, labelled] = [link("Download the folders (zip)", "photos.zip"), checkbox()];
  let isReady;
  labelled.onchange = () => {
    zip.href = `api/photos.zip?answers=${!labelled.checked}&unknown_rate=${settings.rate}`;
    zip.inert = !isReady && !labelled.checked;
  };
  const element = card(
    "The sorted photos",
    "Each photo goes under your label, or else under the model’s answer. Test photos are only in the table.",
    choice(labelled, "Put only the photos that I labelled into the folders"),
    h("div.row.wrap", {}, zip, link("Download CSV", "labels.csv")),
  );

  function show(view) {
    [isReady, element.hidden] = [!view.obstacle, !Object.keys(state.overview.photos).length];
    labelled.onchange();
  }

  return { element, show };
}

/** What was made, beside the page's own model. */
function compared(name, { sizes, speeds, agreement, photos }) {
  const speed = (at) => (speeds ? Number(speeds[at].toPrecision(2)).toLocaleString("en") : "–");
  const rows = [name, "The model on this page"].map((title, at) => [title, megabytes(sizes[at]), speed(at)]);
  const same =
    agreement == null
      ? "It was checked, and gives the answers of the model on this page."
      : `It gave the same answer as the model on this page for ${percent(agreement)} of ${counted(photos, "photo")}.`;
  return [table(["", "Size", "Photos a second, here"], rows), h("p", {}, same)];
}

function shell(text) {
  const copy = () => navigator.clipboard.writeText(text).then(() => toast("Copied"), complain);
  const words = text.split(/(\s)/).map((word, index) => (index % 2 ? word : h("span", {}, word)));
  return h("div.row", {}, h("pre.grow", {}, words), button("Copy", copy, { kind: "icon", symbol: "copy" }));
}
