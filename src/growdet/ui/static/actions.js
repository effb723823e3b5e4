// What a user can do. Buttons, keys and the pointer all end here.

import { counted, toast } from "./dom.js";
import { call } from "./server.js";
import { activeClass, classOf, confidence, editable, focusedShape, isOpen, openShapes, recordOf, redraw, selectedShape, shapesOf, state } from "./state.js";
import { command, refresh, save } from "./sync.js";

export const steps = { done: [], undone: [] }; // each step can `apply` and `revert` itself

function remember(step) {
  steps.done.push(step);
  steps.undone = [];
}

function travel(from, to, way) {
  const step = from.pop();
  if (!step) return;
  to.push(step);
  if (step.photo) open(step.photo);
  step[way]();
  redraw();
}

export const undo = () => travel(steps.done, steps.undone, "revert");
export const redo = () => travel(steps.undone, steps.done, "apply");

function edit({ put = [], remove = [], done }, photo = state.current) {
  const before = recordOf(photo);
  const ids = [...put.map((mark) => mark.id), ...remove];
  const replaced = before.marks.filter((mark) => ids.includes(mark.id));
  const inverse = {
    photo,
    put: replaced,
    remove: ids.filter((id) => !replaced.some((mark) => mark.id === id)),
    done: done === undefined ? undefined : before.done,
  };
  const step = { photo, apply: () => save({ photo, put, remove, done }), revert: () => save(inverse) };
  remember(step);
  step.apply();
}

const newId = () => crypto.getRandomValues(new Uint32Array(2)).join("-");

/** A suggestion becomes a mark once it is answered. */
const markOf = ({ id, label, box, kind, state }, changes) =>
  ({ id: id && state !== "suggested" ? id : newId(), label, box, kind, state: "confirmed", ...changes });

/** Confirm a new box, or a shape with changes, and select it. */
export function confirm(shape, changes, photo) {
  const mark = markOf(shape, changes);
  state.selected = mark.id;
  edit({ put: [mark] }, photo);
}

function answer(shapes, verdict) {
  if (!shapes[0]) return;
  state.selected = null;
  edit({ put: shapes.map((shape) => markOf(shape, { state: verdict })) });
}

export const accept = () => answer([focusedShape()], "confirmed");
export const reject = () => answer([focusedShape()], "rejected");
export const acceptAll = () => answer(openShapes(), "confirmed");

export const rejections = () => recordOf(state.current).marks.filter((mark) => mark.state === "rejected");
export const unreject = () => edit({ remove: rejections().map((mark) => mark.id) });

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
  const shapes = shapesOf(state.current);
  const at = shapes.findIndex((shape) => shape.id === state.selected);
  select(shapes.at((at < 0 ? Math.min(by, 0) : at + by) % shapes.length)?.id);
}

export function setConfidence(value) {
  state.chosenConfidence = Math.min(0.95, Math.max(0.05, Math.round(value * 100) / 100));
  redraw();
}

/** The class of the next box. With null, the next box asks for a name. */
export function activate(label) {
  state.active = label;
  redraw();
}

/** The selected box, if there is one, takes the class too. */
export function useClass(label) {
  const shape = selectedShape();
  if (!classOf(label)) return;
  activate(label);
  if (shape && (shape.label !== label || isOpen(shape))) confirm(shape, { label });
}

/** The id of the class with this name, which is made if need be. */
export async function classNamed(name) {
  const reply = await command("classes", { name });
  if (reply) state.classes = reply.classes;
  return reply?.id;
}

async function changeClass(apply, revert) {
  const changed = await apply();
  if (changed) remember({ apply, revert });
  return changed;
}

export function renameClass({ id, name }, to) {
  const named = (name) => () => command(`classes/${id}/rename`, { name });
  changeClass(named(to), named(name));
}

export async function forgetClass({ id, name }) {
  if (await changeClass(() => command(`classes/${id}/forget`), () => command(`classes/${id}/restore`))) {
    toast(`Forgot “${name}” and its boxes. Undo brings them back.`);
  }
}

let orderings = 0;

export async function orderBy(by) {
  const turn = ++orderings, wanted = activeClass();
  Object.assign(state, { orderedBy: by, orderNote: by === "all" ? "" : "Looking…" });
  redraw();
  try {
    const query = new URLSearchParams({ conf: confidence(), ...(wanted && { label: wanted.id }) });
    const order = by === "all" ? state.photos : await call(by === "next" ? "next" : `matches?${query}`);
    if (turn !== orderings) return;
    const { ready } = state.server;
    const among = ready < state.photos.length ? ` of the ${ready ?? 0} read so far` : "";
    const notes = {
      all: "",
      next: order.length ? `The most useful photos${among} come first.` : `No photo${among} is left to label.`,
      matches: wanted ? `“${wanted.name}” is found in ${counted(order.length, "photo")}${among}.` : "Draw a box first.",
    };
    Object.assign(state, { order, orderNote: notes[by] });
    if (by !== "all") open(order[0]);
  } catch (error) {
    Object.assign(state, { order: state.photos, orderedBy: "all", orderNote: "" });
    toast(`Cannot order the photos: ${error.message}`);
  }
  redraw();
}
