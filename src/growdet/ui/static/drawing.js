// Making and changing boxes, with the pointer or the keys.

import { activate, confirm, select } from "./actions.js";
import { $ } from "./dom.js";
import { pickClass } from "./picker.js";
import { activeClass, area, editable, focusedShape, redraw, selectedShape, shownShapes, state } from "./state.js";
import { middle, pan, placement, toPhoto, toScreen, zoomBy } from "./viewport.js";

const CLICK_PIXELS = 4, NUDGE_PIXELS = 4; // on screen
const EDGES = { w: 0, n: 1, e: 2, s: 3 };
const stage = $("#stage"), pointers = new Map();

export const hand = { sketch: null, panning: false }; // the box under the pointer: { id?, box }
let drag = null;

const within = (value, most) => Math.max(0, Math.min(most, value));
const contains = ([x1, y1, x2, y2], [x, y]) => x >= x1 && x <= x2 && y >= y1 && y <= y2;
const bigEnough = (box) => Math.min(box[2] - box[0], box[3] - box[1]) * placement().scale >= 2;

/** Corners in order, inside the photo. */
function tidy(box) {
  const { width, height } = editable();
  const [x1, y1, x2, y2] = box.map((edge, index) => within(edge, index % 2 ? height : width));
  return [Math.min(x1, x2), Math.min(y1, y2), Math.max(x1, x2), Math.max(y1, y2)];
}

function moved([x1, y1, x2, y2], across, down) {
  const { width, height } = editable();
  const [x, y] = [within(x1 + across, width - (x2 - x1)), within(y1 + down, height - (y2 - y1))];
  return [x, y, x + x2 - x1, y + y2 - y1];
}

function resized(box, handle, by) {
  const edges = [...handle].map((side) => EDGES[side]);
  return tidy(box.map((edge, index) => (edges.includes(index) ? edge + by[index % 2] : edge)));
}

async function create(box) {
  const photo = state.current;
  hand.sketch = { box };
  redraw();
  const label = activeClass()?.id ?? (await pickClass(toScreen(box)));
  hand.sketch = null;
  redraw();
  if (label === undefined) return;
  activate(label);
  confirm({ label, box }, {}, photo);
}

export async function relabel() {
  const shape = selectedShape() ?? focusedShape(), photo = state.current;
  const label = shape && (await pickClass(toScreen(shape.box)));
  if (label === undefined) return;
  activate(label);
  confirm(shape, { label }, photo);
}

export function boxInMiddle() {
  if (!editable()) return;
  const [x, y] = toPhoto(middle()), half = 48 / placement().scale;
  create(tidy([x - half, y - half, x + half, y + half]));
}

export function nudge(across, down, resize) {
  const shape = selectedShape(), step = NUDGE_PIXELS / placement().scale;
  if (!shape) return pan(-across * 60, -down * 60);
  const by = [across * step, down * step], box = resize ? resized(shape.box, "se", by) : moved(shape.box, ...by);
  if (bigEnough(box)) confirm(shape, { box });
}

/** Two fingers pan and zoom. */
function pinch(event) {
  const before = pointers.get(event.pointerId), other = [...pointers.values()].find((each) => each !== before);
  const gap = (one) => Math.hypot(one.clientX - other.clientX, one.clientY - other.clientY) || 1;
  zoomBy(gap(event) / gap(before), other);
  pan((event.clientX - before.clientX) / 2, (event.clientY - before.clientY) / 2);
}

export function cancelDrag() {
  drag = hand.sketch = null;
  redraw();
}

stage.onpointerdown = (event) => {
  if (!editable() || event.target.closest("button")) return;
  stage.setPointerCapture(event.pointerId);
  pointers.set(event.pointerId, event);
  if (pointers.size > 1) return cancelDrag();
  const from = toPhoto(event), shape = selectedShape(), { handle } = event.target.dataset;
  const held = handle ? shape : undefined; // anywhere else, even inside the box, a drag draws
  drag = { photo: state.current, from, handle, shape: held, panning: hand.panning || event.button !== 0 };
};

stage.onpointermove = (event) => {
  const before = pointers.get(event.pointerId);
  if (!before) return;
  if (pointers.size > 1) pinch(event);
  pointers.set(event.pointerId, event);
  if (drag?.photo !== state.current) return cancelDrag();
  if (drag.panning) return pan(event.clientX - before.clientX, event.clientY - before.clientY);
  const { from, shape, handle } = drag, to = toPhoto(event), by = [to[0] - from[0], to[1] - from[1]];
  if (!hand.sketch && Math.hypot(...by) * placement().scale < CLICK_PIXELS) return;
  const box = !shape ? tidy([...from, ...to]) : handle === "move" ? moved(shape.box, ...by) : resized(shape.box, handle, by);
  hand.sketch = { id: shape?.id, box };
  redraw();
};

stage.onpointerup = stage.onpointercancel = (event) => {
  pointers.delete(event.pointerId);
  const ended = drag, box = hand.sketch?.box;
  cancelDrag();
  if (ended?.photo !== state.current || ended.panning || event.type === "pointercancel") return;
  if (!box) {
    const under = shownShapes().filter((shape) => contains(shape.box, ended.from));
    if (!ended.handle || ended.handle === "move") select(under.sort((a, b) => area(a.box) - area(b.box))[0]?.id);
  } else if (bigEnough(box)) {
    if (ended.shape) confirm(ended.shape, { box });
    else create(box);
  }
};

stage.oncontextmenu = (event) => event.preventDefault();
stage.onwheel = (event) => {
  event.preventDefault();
  const pixels = event.deltaY * (event.deltaMode ? 30 : 1); // a touchpad's pinch comes with Ctrl, in small steps
  zoomBy(Math.exp(-Math.max(-40, Math.min(40, pixels)) * (event.ctrlKey ? 0.01 : 0.005)), event);
};
