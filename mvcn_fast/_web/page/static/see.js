// Step 2: what test photos measure, and what the taught ones let us estimate.

import { tryOnCamera } from "./camera.js";
import { curve } from "./curve.js";
import { preview, thumbnail } from "./dialogs.js";
import { about, button, counted, fill, h, heading, icon, meter, percent, table } from "./dom.js";
import { dropZone } from "./dropping.js";
import { tryStep } from "./history.js";
import { pickClass } from "./picker.js";
import { changes, state } from "./server.js";
import { suspects } from "./suspects.js";

const LISTED = 24;
const STEP_NAMES = { teach: "Teach", sort: "Sort", take: "Take away" };
const RETRAIN = "Every class now has enough photos to retrain the whole network, which usually gives better answers.";

export function see() {
  const [body, listed, doubts, enough] = [h("div.stack"), {}, suspects(), curve()];
  const live = button("Try it on the camera", tryOnCamera, { symbol: "camera", hidden: true });
  const estimated = h("div.stack");
  const folded = h("details", {}, h("summary", {}, "The estimates from before the test"));
  let latest, isCurveDue;

  /** Not while the model is still changing. */
  function onstatus() {
    if (!body.isConnected) return changes.removeEventListener("status", onstatus);
    if (isCurveDue && !state.status.progress) ((isCurveDue = false), enough.update());
  }

  /** The first few of `items`, and a button for more. */
  function some(key, items, make) {
    const most = listed[key] ?? LISTED;
    const more = () => ((listed[key] = most + 10 * LISTED), show(latest));
    const rest = items.length > most && button(`Show more (${items.length - most})`, more, { kind: "link" });
    return [make(items.slice(0, most)), rest];
  }

  function show(view) {
    latest = view;
    const { report, test } = view;
    live.hidden = !state.overview.names.length;
    doubts.show(report?.suspects ?? []);
    fill(estimated, report && estimates(report, some));
    if (test) folded.append(estimated);
    const notes = report ? [...report.cautions, ...report.notes] : [];
    fill(
      body,
      report?.headline && h("section.card", { role: "note" }, h("strong", {}, report.headline)),
      report ? next(h("strong", {}, "Next: "), ...report.next) : nothingYet(),
      report?.suggestsRetraining && next(h("strong", {}, "Worth trying: "), RETRAIN, "take"),
      test && testing(view, some),
      doubts.element,
      report && (test ? folded : estimated),
      report && enough.element,
      notes.length && h("section.card.stack", {}, h("h2", {}, "Worth knowing"), some("notes", notes, bullets)),
      !test && testing(view, some),
    );
    isCurveDue = Boolean(report);
  }

  changes.addEventListener("status", onstatus);
  const lead = "How good the new classes are, what they cost the old ones, and what to do next.";
  return { element: [h("div.row.opening", {}, heading("See", lead), live), body], show };
}

function nothingYet() {
  const text = state.overview.old ? "Nothing has been taught yet." : "This model needs photos of two classes or more.";
  return next(null, text, "teach");
}

function estimates({ classes, earlier, accuracy, hasBursts, loss }, some) {
  const unknown = hasBursts ? "Needs a second burst" : "Needs a second photo";
  const guess = (value, text) => (value == null ? h("span.quiet", {}, text) : meter(about(value)));
  const rows = (shown) =>
    table(
      ["Class", "Photos", "Right, roughly"],
      shown.map(({ name, photos, estimate }) => [name, `${photos}`, guess(estimate, unknown)]),
    );
  const earlierRows = (shown) =>
    table(
      ["Class", "Right, roughly"],
      shown.map(({ name, estimate }) => [name, guess(estimate, "Not known")]),
    );
  const range = accuracy && `${5 * Math.floor(accuracy[0] / 5)} to ${5 * Math.ceil(accuracy[1] / 5)}%`;
  const cards = [
    classes.length && [
      range ? figure("New classes", range, "of their photos should get the right answer.") : h("h2", {}, "New classes"),
      some("estimates", classes, rows),
      hasBursts && h("p.quiet", {}, "The photos of one burst are nearly the same, so here each burst counts as one."),
    ],
    loss.length && [
      h("h2", {}, "Old classes"),
      loss.map((line) => h("p", {}, line)),
      h("p.quiet", {}, "A point is one photo in a hundred."),
    ],
    earlier.length && [h("h2", {}, "Classes that you added earlier"), some("earlier", earlier, earlierRows)],
  ];
  return h(
    "div.pair.even",
    {},
    cards.map((parts) => parts && h("section.card.stack", {}, parts)),
  );
}

function testing({ test, testPhotos, strays, remembered }, some) {
  const zone = dropZone(
    { role: "test" },
    "Drop test photos, in a folder for each class",
    "Old classes too. The model never learns from them.",
  );
  const clear = button("Remove them", () => tryStep({ action: "discard", photos: testPhotos }), { kind: "link" });
  const count = testPhotos.length ? [h("span.quiet", {}, counted(testPhotos.length, "test photo")), clear] : null;
  const classes = `${strays.slice(0, 10).join(", ")}${strays[10] ? ", …" : "."}`;
  const leftOut = [
    strays.length && `Some test photos do not count, since the model has no such class: ${classes}`,
    remembered > 0 && `The test leaves out ${counted(remembered, "photo")} that the model has learnt from.`,
  ];
  return [
    h("div.title.section", {}, h("h2", {}, "Measured on test photos"), count),
    test && results(test, some),
    leftOut.map((text) => text && h("p.quiet", {}, text)),
    zone,
  ];
}

function results({ new: added, compared, classes, wrong }, some) {
  const rows = (shown) =>
    table(
      ["Class", "Photos", "Right before", "Right now"],
      shown.map((row) => [
        [row.label, " ", row.before == null && h("span.badge.new", {}, "new")],
        `${row.photos}`,
        percent(row.before),
        meter(row.accuracy),
      ]),
    );
  const figures = [
    added &&
      figure("New classes", percent((100 * added.right) / added.photos), `right, of ${counted(added.photos, "photo")}.`),
    compared &&
      figure(
        "Old classes",
        `${percent(compared.before)} → ${percent(compared.after)}`,
        `right before teaching and now, of ${counted(compared.photos, "photo")}.`,
      ),
  ];
  const tiles = (shown) => h("div.tiles", {}, shown.map(wrongTile));
  return h(
    "div.pair",
    {},
    h(
      "section.card.stack",
      { "aria-label": "Before and after" },
      h("div.figures", {}, figures),
      some("classes", classes, rows),
    ),
    h(
      "section.card.stack",
      { "aria-label": "Wrong photos" },
      h("h2", {}, counted(wrong.length, "wrong answer")),
      some("wrong", wrong, tiles),
    ),
  );
}

function wrongTile(photo) {
  const photos = [photo.id];
  const open = () =>
    preview(
      photo,
      [`Teach it as “${photo.label}”`, () => tryStep({ action: "teach", name: photo.label, photos })],
      ["Change its class", () => pickClass("This test photo is", (name) => tryStep({ action: "test", name, photos }))],
      ["Remove", () => tryStep({ action: "discard", photos })],
    );
  const picture = h("button.picture", { onclick: open, title: photo.name }, thumbnail(photo));
  const lines = [h("strong", {}, photo.label), h("span", { title: photo.predicted }, `taken for ${photo.predicted}`)];
  return h("figure.tile", {}, picture, h("figcaption", {}, lines));
}

const goTo = (step) => STEP_NAMES[step] && h("a.button.primary", { href: `#${step}` }, STEP_NAMES[step], icon("next"));
const next = (lead, text, step) => h("section.card.next", {}, h("p.grow", {}, lead, text), goTo(step));
const bullets = (lines) =>
  h(
    "ul.bullets",
    {},
    lines.map((line) => h("li", {}, line)),
  );
const figure = (title, value, text) =>
  h("div.figure", {}, h("h2", {}, title), h("b", {}, value), h("p.quiet", {}, text));
