// The list of classes, and the confidence slider.

import { activate, forgetClass, open, renameClass, restoreClass, select, setConfidence } from "./actions.js";
import { $, element, fill, iconButton, setText, showPicture, singleClick, tinted } from "./dom.js";
import { pictureUrl } from "./server.js";
import { activeClass, confidence, onRedraw, redraw, state } from "./state.js";

const list = $("#classes"), rows = new Map();
let renaming = null; // a class id

export function startRenaming(label) {
  renaming = label;
  redraw();
}

export function newClass() {
  select(null);
  activate(null);
}

function nameInput(each) {
  const input = element("input", { value: each.name, maxLength: 100, ariaLabel: "New name" });
  input.onkeydown = (event) => {
    if (event.key === "Escape") input.value = each.name;
    if (["Enter", "Escape"].includes(event.key) && !event.isComposing) input.blur();
  };
  input.onblur = () => {
    if (input.value.trim() !== each.name) renameClass(each, input.value.trim());
    startRenaming(null);
  };
  queueMicrotask(() => input.select());
  return input;
}

function heading(each, place) {
  const choose = element("button", { className: "name", title: each.name, onclick: () => activate(each.id) }, each.name);
  return [
    element("span", { className: "swatch" }, place < 9 && String(place + 1)),
    renaming === each.id ? nameInput(each) : choose,
    iconButton("pen", `Rename ${each.name}`, () => startRenaming(each.id)),
    iconButton("bin", `Forget ${each.name}`, singleClick(() => forgetClass(each))),
    element("span", { className: "count", title: "Confirmed boxes" }, each.count.toLocaleString("en")),
  ];
}

const example = ({ photo, box }) =>
  showPicture(element("img", { alt: "", title: photo, loading: "lazy", onclick: () => open(photo) }), pictureUrl(photo, 96, box));

function forgottenRow(each) {
  const restore = { className: "link", ariaLabel: `Restore ${each.name}`, onclick: singleClick(() => restoreClass(each)) };
  const name = element("span", { className: "name", title: each.name }, each.name);
  return element("li", {}, name, element("span", { className: "count" }, String(each.count)), element("button", restore, "Restore"));
}

onRedraw(() => {
  const ids = state.classes.map((each) => each.id), active = activeClass();
  for (const { id, colour } of state.classes.filter((each) => !rows.has(each.id))) {
    const parts = ["heading", "examples"].map((className) => element("div", { className }));
    rows.set(id, tinted(element("li", {}, ...parts), colour));
  }
  fill(list, ids, () => ids.map((id) => rows.get(id)));
  state.classes.forEach((each, place) => {
    const row = rows.get(each.id);
    row.ariaCurrent = each === active;
    fill(row.firstChild, renaming === each.id || [each.name, each.count, place], () => heading(each, place));
    fill(row.lastChild, each.examples, () => each.examples.map(example));
  });
  fill($("#forgotten ul"), state.forgotten, () => state.forgotten.map(forgottenRow));
  $("#forgotten").hidden = !state.forgotten.length;
  $("#first-steps").hidden = ids.length > 0 || state.server.revision < 0;
  $("#new-class").hidden = !ids.length;
  $("#new-class").ariaPressed = !active;
  const slider = $("#confidence");
  slider.value = confidence();
  slider.style.setProperty("--share", `${(100 * (slider.value - slider.min)) / (slider.max - slider.min)}%`);
  setText($("#confidence-value"), `${Math.round(confidence() * 100)}%`);
});

$("#new-class").onclick = newClass;
$("#confidence").oninput = (event) => setConfidence(event.target.valueAsNumber);
