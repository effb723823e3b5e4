// What a user can do. Buttons, keys and the pointer all end here.

import { toast } from "./dom.js";
import { newId, submit } from "./queue.js";
import { classOf, editable, focusedShape, isOpen, onRedraw, openShapes, recordOf, redraw, sameName, selectedShape, shownShapes, state } from "./state.js";
import { keep } from "./storage.js";
import { refresh } from "./sync.js";
import { bringIntoSight } from "./viewport.js";

// A step has a change, the opposite of that, and the id under which one of the two was last queued.
export const steps = { done: [], undone: [] };

function act(change, opposite) {
  steps.done.push({ change, opposite, last: submit(change) });
  steps.undone = [];
}

/** Undo or redo one step. The server reverts the step's last change, so a redo is the undo of an undo. */
function travel(from, to, shown) {
  const step = from.pop();
  if (!step) return;
  to.push(step);
  open(step.change.photo);
  step.last = submit({ type: "undo", earlier: step.last }, step[shown]);
}

export const undo = () => travel(steps.done, steps.undone, "opposite");
export const redo = () => travel(steps.undone, steps.done, "change");

/** `only` names the fields of `put` that change, so that another tab's change to the others stays. */
function edit({ put = [], only, remove = [], done }, photo = state.current) {
  const before = recordOf(photo);
  const ids = [...put.map((mark) => mark.id), ...remove];
  const replaced = before.marks.filter((mark) => ids.includes(mark.id));
  act({ type: "edit", photo, put, only, remove, done }, {
    photo,
    put: replaced,
    remove: ids.filter((id) => !replaced.some((mark) => mark.id === id)),
    done: done === undefined ? undefined : before.done,
  });
}

/** A suspect that is confirmed gives its class and place to the box that it mends. */
function change(shapes, changes, photo) {
  const mends = changes.state === "confirmed" && shapes.some((shape) => shape.replaces);
  const put = shapes.map(({ id, replaces, label, box, kind }) => ({ id: (mends && replaces?.id) || id, label, box, kind, ...changes }));
  edit({ put, only: mends ? ["label", "box"] : Object.keys(changes) }, photo);
}

/** Confirm a new box, or a shape with changes, and select it. */
export function confirm(shape, changes, photo) {
  state.selected = shape.id ?? newId();
  change([{ ...shape, id: state.selected }], { ...changes, state: "confirmed" }, photo);
}

function answer(shapes, verdict) {
  if (!shapes.length) return;
  state.selected = null;
  change(shapes, { state: verdict });
  if (shapes[0].fault && !openShapes().length) stepPhoto(1);
}

/** The suggestion that glows. If it is off the stage, it is shown and not yet answered. */
function glowing() {
  const shape = focusedShape();
  return shape && !bringIntoSight(shape.box) ? [shape] : [];
}

export const accept = () => answer(glowing(), "confirmed");
export const reject = () => answer(glowing(), "rejected");
export const acceptAll = () => answer(openShapes(), "confirmed");

export const rejections = () => recordOf(state.current).marks.filter((mark) => mark.state === "rejected");

/** The model suggests its own boxes again. Those of a model-labelled set exist only as marks. */
export function unreject() {
  const fromFile = (mark) => mark.id.startsWith("file-"), marks = rejections();
  edit({
    put: marks.filter(fromFile).map((mark) => ({ ...mark, state: "draft" })),
    only: ["state"],
    remove: marks.filter((mark) => !fromFile(mark)).map((mark) => mark.id),
  });
}

export function removeSelected() {
  const shape = selectedShape();
  if (shape && isOpen(shape)) reject();
  else if (shape) edit({ remove: [shape.id] });
}

export function toggleDone() {
  if (!editable()) return;
  const { done } = recordOf(state.current);
  edit({ done: !done });
  if (!done) stepPhoto(1);
}

export function open(photo) {
  if (!photo || photo === state.current) return;
  Object.assign(state, { current: photo, selected: null, focus: null });
  history.replaceState(null, "", `#${encodeURIComponent(photo)}`);
  redraw();
  queueMicrotask(refresh); // after the gallery has scrolled to it
}

export const stepPhoto = (by) => open(state.order[state.order.indexOf(state.current) + by]);

export function select(id) {
  state.selected = id;
  redraw();
}

export function stepShape(by) {
  const shapes = shownShapes();
  const at = shapes.findIndex((shape) => shape.id === state.selected);
  select(shapes.at((at < 0 ? Math.min(by, 0) : at + by) % shapes.length)?.id);
}

const keepChoices = () => keep("choices", { chosenConfidence: state.chosenConfidence, active: state.active });

export function setConfidence(value) {
  state.chosenConfidence = Math.min(0.95, Math.max(0.05, Math.round(value * 100) / 100));
  keepChoices();
  redraw();
}

/** The class of the next box. With null, the next box asks for a name. */
export function activate(label) {
  state.active = label;
  keepChoices();
  redraw();
}

/** The selected box or, with none, the suggestion that glows takes the class too. */
export function useClass(label) {
  if (!classOf(label)) return;
  const shape = selectedShape();
  activate(label);
  if (shape && (shape.label !== label || isOpen(shape))) confirm(shape, { label });
  else if (!shape && glowing().length) change(glowing(), { label, state: "confirmed" });
}

/** The id of the class with this name, which is made if need be. */
export const classNamed = (name) =>
  state.classes.find((each) => sameName(each.name, name))?.id ?? submit({ type: "add", name });

function isFree(name, label) {
  const twin = state.classes.find((each) => each.id !== label && sameName(each.name, name));
  if (twin) toast(`There is already a class “${twin.name}”.`);
  return !twin;
}

export function renameClass({ id: label, name }, to) {
  if (to && isFree(to, label)) act({ type: "rename", label, name: to }, { type: "rename", label, name });
}

export function forgetClass({ id: label, name }) {
  act({ type: "forget", label }, { type: "restore", label });
  toast(`Forgot “${name}” and its boxes. Restore, under the classes, brings them back.`);
}

export function restoreClass({ id: label, name }) {
  if (isFree(name, label)) act({ type: "restore", label }, { type: "forget", label });
}

// A new class's id comes later than the choice of it.
onRedraw(() => state.madeClasses.has(state.active) && activate(state.madeClasses.get(state.active)));
