// The questions before a class is renamed, merged or removed. Each calls `done` once it has happened.

import { ask } from "./dialogs.js";
import { takeStep } from "./history.js";
import { isNew } from "./picker.js";

const named = (classes) =>
  classes.length > 3 ? `${classes.length} classes` : classes.map((name) => `“${name}”`).join(", ");
const edit = (action, classes, done) => (name) => takeStep({ action, classes, name }).then(done);

export function rename(name, done) {
  ask({ title: `Rename “${name}”`, value: name, verb: "Rename", act: edit("rename", [name], done) });
}

export function merge(classes, done) {
  const caution = classes.every(isNew) ? "" : " This works well only if they look alike, so test the model afterwards.";
  const text = `They become one class, with this name.${caution}`;
  ask({ title: `Merge ${named(classes)}`, text, value: classes[0], verb: "Merge", act: edit("merge", classes, done) });
}

export function remove(classes, done) {
  const text =
    "The model will no longer give that answer. Its photos go back to Sort, and the model forgets them. You can undo this.";
  ask({
    title: `Remove ${named(classes)}?`,
    text,
    verb: "Remove",
    isDangerous: true,
    act: edit("remove", classes, done),
  });
}
