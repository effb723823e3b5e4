// The keys. One table both binds them and fills the help sheet.

import * as actions from "./actions.js";
import { newClass, startRenaming } from "./classes.js";
import { $, element } from "./dom.js";
import { boxInMiddle, cancelDrag, hand, nudge, relabel } from "./drawing.js";
import { openDownload, openTrain } from "./model.js";
import { orderBy } from "./orders.js";
import { activeClass, confidence, redraw, state } from "./state.js";
import { fit, zoomBy } from "./viewport.js";

const ARROWS = { arrowleft: [-1, 0], arrowright: [1, 0], arrowup: [0, -1], arrowdown: [0, 1] };
const arrows = (prefix, resize) =>
  Object.fromEntries(Object.entries(ARROWS).map(([key, by]) => [prefix + key, () => nudge(...by, resize)]));
const digits = Object.fromEntries([..."123456789"].map((key) => [key, () => actions.useClass(state.classes[key - 1]?.id)]));
const openKeys = () => $("#keys-dialog").showModal();

function toggleBoxes() {
  state.hideBoxes = !state.hideBoxes;
  redraw();
}

function letGo() {
  cancelDrag();
  actions.select(null);
}

const KEYS = [
  ["A", "Accept the suggestion", { a: actions.accept }],
  ["X", "Reject the suggestion", { x: actions.reject }],
  ["Shift A", "Accept all", { "shift+a": actions.acceptAll }],
  ["D", "Mark done, and go on", { d: actions.toggleDone }],
  ["← →", "Previous or next photo", { arrowleft: () => actions.stepPhoto(-1), arrowright: () => actions.stepPhoto(1) }],
  ["↑ ↓", "Previous or next box", { arrowup: () => actions.stepShape(-1), arrowdown: () => actions.stepShape(1) }],
  ["B", "New box", { b: boxInMiddle }],
  ["Shift Arrows", "Move the box, or pan", arrows("shift+", false)],
  ["Alt Shift Arrows", "Resize the box", arrows("alt+shift+", true)],
  ["Del", "Delete the box", { delete: actions.removeSelected, backspace: actions.removeSelected }],
  ["Esc", "Select nothing", { escape: letGo }],
  ["R", "Change the box's class", { r: relabel }],
  ["1…9", "Use that class", digits],
  ["C", "New class", { c: newClass }],
  ["F2", "Rename the class", { f2: () => startRenaming(activeClass()?.id) }],
  ["Ctrl Z", "Undo; with Shift, redo", { "ctrl+z": actions.undo, "ctrl+shift+z": actions.redo, "ctrl+y": actions.redo }],
  ["+ − 0", "Zoom in, out, to fit", { "+": () => zoomBy(1.5), "=": () => zoomBy(1.5), "-": () => zoomBy(1 / 1.5), 0: fit }],
  ["[ ]", "Lower or raise confidence", {
    "[": () => actions.setConfidence(confidence() - 0.05), "]": () => actions.setConfidence(confidence() + 0.05),
  }],
  ["H", "Hide or show the boxes", { h: toggleBoxes }],
  ["W", "What next", { w: () => orderBy("next") }],
  ["M", "Matches of the class", { m: () => orderBy("matches") }],
  ["L", "Label suspects", { l: () => orderBy("suspects") }],
  ["G", "All photos", { g: () => orderBy("all") }],
  ["T", "Train", { t: openTrain }],
  ["S", "Download", { s: openDownload }],
];
const BOUND = Object.assign({ "?": openKeys }, ...KEYS.map(([, , bound]) => bound));
const ONCE_A_PRESS = [..."dbhwml123456789"];

function chord(event) {
  const key = event.key.toLowerCase(), word = /^[a-z]/.test(key);
  // Keyboards differ in which symbols and digits need Shift or AltGr, so those count only with letters.
  const ctrl = (event.ctrlKey || event.metaKey) && !event.getModifierState("AltGraph");
  return [ctrl && "ctrl", word && event.altKey && "alt", word && event.shiftKey && "shift", key].filter(Boolean).join("+");
}

function setPanning(panning) {
  hand.panning = panning;
  redraw();
}

addEventListener("keydown", (event) => {
  const { target } = event, key = chord(event);
  const typing = target.matches("input") && ({ range: key.startsWith("arrow"), checkbox: key === " " }[target.type] ?? true);
  if (typing || $("dialog[open]")) return;
  if (key === " " && !target.matches("button, summary")) setPanning(true);
  else if (!BOUND[key]) return;
  else if (!(event.repeat && ONCE_A_PRESS.includes(key))) BOUND[key]();
  event.preventDefault();
});
addEventListener("keyup", (event) => event.key === " " && setPanning(false));
addEventListener("blur", () => setPanning(false));
// A control that was clicked gives the keys back; one reached with Tab keeps them.
addEventListener("click", (event) => event.detail && event.target.closest("button, [type=range]")?.blur());

$("#open-keys").onclick = openKeys;
$("#keys").append(...KEYS.map(([keys, meaning]) =>
  element("div", {}, element("dt", {}, meaning), element("dd", {}, ...keys.split(" ").map((key) => element("kbd", {}, key))))));
