// Shows the step that the address names.

import "./banners.js";
import { counted, fill } from "./dom.js";
import { see } from "./see.js";
import { changes, follow, refresh, state } from "./server.js";
import { sort } from "./sort.js";
import { take } from "./take.js";
import { teach } from "./teach.js";

const STEPS = { teach, see, sort, take };

function navigate() {
  const name = Object.hasOwn(STEPS, location.hash.slice(1)) ? location.hash.slice(1) : "teach";
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#${name}` ? "step" : null;
  const { element, show, address = () => name } = STEPS[name]();
  fill(document.querySelector("main"), element);
  document.querySelector("main").ariaBusy = true;
  scrollTo(0, 0);
  follow({ show, address });
}

changes.addEventListener("overview", () => {
  const { model, names, old } = state.overview;
  const classes = [old && counted(old, "old class", "old classes"), names.length > old && `${names.length - old} new`];
  document.title = `${model} · mvcn`;
  document.querySelector("#model").textContent = model;
  document.querySelector("#summary").textContent = classes.filter(Boolean).join(" · ") || "No classes yet";
});
addEventListener("hashchange", navigate);
addEventListener("focus", () => refresh());
navigate();
