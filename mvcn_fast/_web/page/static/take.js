// Step 4: the model in its several forms, the photos and the commands.

import { ask } from "./dialogs.js";
import { button, counted, fill, h, heading, icon, megabytes, meter, percent, sentence, table } from "./dom.js";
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
  const [controls, running] = [new Map(), new Set()];
  let [isReady, job] = [false, ""];

  /** A button that works only once the model is ready, and spins while `work` runs or the server does a job of its `kind`. */
  function control(element, work, kind) {
    controls.set(element, kind);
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
        refresh();
      }
    };
  }

  function enable() {
    for (const [element, kind] of controls) {
      const isRunning = running.has(element) || kind === job;
      element.disabled = !isReady || isRunning;
      element.classList.toggle("running", isRunning);
    }
  }

  const parts = [saving(control), retraining(control), distilling(control), onnx(control), photos()];

  function show(view) {
    [isReady, job] = [!view.obstacle, view.running];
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

const REVEALS =
  "A model that learnt from few photos still reveals which they were, to anyone who has it and some photos to try.";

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
    choice(forHandingOn, "It is for someone else: leave out its history and what it remembers of my photos"),
    h("p.quiet", {}, REVEALS),
    saved,
    serving,
  );
  return { element, show };
}

/** A card that trains a network into a folder. `figures` tells how good that is. */
function training(control, kind, { title, text, field, verb, figures }) {
  const [folder, submit, result] = [folderField(field), h("button", {}, verb), h("div.stack")];
  const train = control(submit, () => request(kind, { folder: folder.value }), kind);
  const onsubmit = (event) => (event.preventDefault(), train().catch(complain));
  const element = card(title, text, h("form.row", { onsubmit }, folder, submit), result);
  const few = (names) => `${names.slice(0, 10).join(", ")}${names[10] ? ", …" : "."}`;
  const saved = (made) => [
    h("p.done", { role: "status" }, `Saved to ${made.saved}`),
    figures(made),
    made.unshown.length && h("p", {}, `Your photos hardly show some classes, so test those yourself: ${few(made.unshown)}`),
    shell(made.serve),
  ];

  function show(view, freeFolder, isOffered) {
    if (folder.value === folder.defaultValue) folder.value = folder.defaultValue = freeFolder; // unless the user chose one
    element.hidden = !isOffered && !view.results[kind] && view.running !== kind;
    const patience = view.running === kind && h("p.quiet", {}, "You can close this page meanwhile: the result is kept.");
    fill(result, patience, kept(view.results[kind], saved));
  }

  return { element, submit, show };
}

function retraining(control) {
  const groups = { new: "New classes", old: "Old classes", overall: "All classes" };
  const figures = (made) => [
    made.isWorse && h("p.error", {}, "It is clearly worse than the model on this page, so keep using that one."),
    table(
      [`Right, of ${counted(made.photos, "held-out photo")}`, "Before", "Retrained"],
      Object.entries(made.accuracy)
        .filter(([, [, after]]) => after != null)
        .map(([group, [before, after]]) => [groups[group], percent(before), meter(after)]),
    ),
    made.accuracy.old[1] == null && state.overview.old && h("p", {}, "No labelled photo tested the old classes."),
    compared("The retrained model", made),
  ];
  const { element, submit, show } = training(control, "retrain", {
    title: "Retrain the whole network",
    text: "Teaching changes only the last layer. With many photos of every class, training all the layers does better. It gives one quick network, and leaves the model on this page as it is.",
    field: "Folder for the retrained model",
    verb: "Retrain",
    figures,
  });
  const badge = h("span.badge.new", {}, "Suggested: you have enough photos");
  element.prepend(h("div.title", {}, element.firstChild, badge));

  function offer(view) {
    show(view, view.retrainedFolder, view.canRetrain);
    badge.hidden = !view.suggestsRetraining;
    submit.classList.toggle("primary", view.suggestsRetraining);
    element.classList.toggle("suggested", view.suggestsRetraining);
  }

  return { element, show: offer };
}

function distilling(control) {
  const figures = (made) => [compared("The quick model", made), agreement(made)];
  const { element, show } = training(control, "distil", {
    title: "A quick model, without the general one",
    text: "Your own model practises the better answers on your photos, so that it needs no help. A thousand unsorted photos are best.",
    field: "Folder for the quick model",
    verb: "Train it",
    figures,
  });
  return { element, show: (view) => show(view, view.quickFolder, view.canDistil) };
}

function onnx(control) {
  const [int8, familiarity, result] = [checkbox(), checkbox(), h("div.stack")];
  const flagging = choice(familiarity, "Let it flag photos of no class. It then holds a summary of your photos");
  const link = () => h("a.button", { href: "api/model.onnx", download: "model.onnx" }, "Download this file again");
  const make = button("Download ONNX", () => download().catch(complain), { symbol: "download" });
  const write = () => request("export", { int8: int8.checked, familiarity: familiarity.checked && !flagging.hidden });
  const download = control(make, () => write().then(() => link().click()), "onnx");
  const figures = (made) => [
    compared(made.agreement == null ? "The ONNX file" : "The compact file", made),
    agreement(made),
    h("div.row", {}, link()),
  ];
  const element = card(
    "One file for apps and devices",
    "An ONNX file takes a photo of any size, and needs only onnxruntime. It holds the model and the names of its classes, and no history or memory of your photos.",
    h("p.quiet", {}, REVEALS),
    choice(int8, "Make it compact (int8): smaller and often quicker, but a few answers may change"),
    flagging,
    h("div.row", {}, make),
    result,
  );
  return { element, show: (view) => ((flagging.hidden = !view.canFlag), fill(result, kept(view.results.onnx, figures))) };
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

/** The last result of a job, as the server has kept it. */
function kept(made, describe) {
  if (!made) return null;
  if (made.problem) return !made.isOutdated && h("p.error", {}, `The last try did not work. ${sentence(made.problem)}`);
  return [made.isOutdated && h("p.hint", {}, "This was made before your latest changes."), describe(made)];
}

/** What was made, beside the page's own model. */
function compared(name, { sizes, speeds }) {
  const speed = (at) => (speeds ? Number(speeds[at].toPrecision(2)).toLocaleString("en") : "–");
  const rows = [name, "The model on this page"].map((title, at) => [title, megabytes(sizes[at]), speed(at)]);
  return table(["", "Size", "Photos a second, here"], rows);
}

function agreement({ agreement, photos }) {
  const same =
    agreement == null
      ? "It was checked, and gave the answers of the model on this page."
      : `It gave the same answer as the model on this page for ${percent(agreement)} of ${counted(photos, "photo")}.`;
  return h("p", {}, same);
}

function shell(text) {
  const copy = () => navigator.clipboard.writeText(text).then(() => toast("Copied"), complain);
  const words = text.split(/(\s)/).map((word, index) => (index % 2 ? word : h("span", {}, word)));
  return h("div.row", {}, h("pre.grow", {}, words), button("Copy", copy, { kind: "icon", symbol: "copy" }));
}
