// Where the photo lies on the stage: zoom, pan, and the way between screen and photo pixels.

import { $ } from "./dom.js";
import { editable, redraw } from "./state.js";

const MARGIN = 16, MOST_ZOOM = 40;
const stage = $("#stage");
let zoom = 1, shift = [0, 0]; // 1 fits the stage; the shift is from its middle, in screen pixels

/** The photo's rectangle on the stage, and its scale. */
export function placement() {
  const { width, height } = editable() ?? { width: 1, height: 1 };
  const room = [stage.clientWidth, stage.clientHeight];
  const scale = zoom * Math.min((room[0] - 2 * MARGIN) / width, (room[1] - 2 * MARGIN) / height);
  const size = [width * scale, height * scale];
  shift = shift.map((value, axis) => {
    const slack = Math.max(0, (size[axis] - room[axis]) / 2 + MARGIN);
    return Math.max(-slack, Math.min(slack, value));
  });
  const [left, top] = shift.map((value, axis) => (room[axis] - size[axis]) / 2 + value);
  return { left, top, width: size[0], height: size[1], scale };
}

export function toPhoto({ clientX, clientY }) {
  const { left, top, scale } = placement(), frame = stage.getBoundingClientRect();
  return [(clientX - frame.left - left) / scale, (clientY - frame.top - top) / scale];
}

export function toScreen([x1, , , y2]) {
  const { left, top, scale } = placement(), frame = stage.getBoundingClientRect();
  return { left: frame.left + left + x1 * scale, bottom: frame.top + top + y2 * scale };
}

export function middle() {
  const frame = stage.getBoundingClientRect();
  return { clientX: frame.left + frame.width / 2, clientY: frame.top + frame.height / 2 };
}

export function pan(across, down) {
  shift = [shift[0] + across, shift[1] + down];
  redraw();
}

/** The point `around` stays where it is. */
export function zoomBy(factor, around = middle()) {
  const next = Math.max(1, Math.min(MOST_ZOOM, zoom * factor)), centre = middle();
  const offset = [around.clientX - centre.clientX, around.clientY - centre.clientY];
  shift = shift.map((value, axis) => offset[axis] + ((value - offset[axis]) * next) / zoom);
  zoom = next;
  redraw();
}

/** Bring a box to the middle, if a part of it is off the stage. */
export function reveal([x1, y1, x2, y2]) {
  const { left, top, scale } = placement(), [across, down] = [stage.clientWidth, stage.clientHeight];
  if (left + x1 * scale >= 0 && top + y1 * scale >= 0 && left + x2 * scale <= across && top + y2 * scale <= down) return;
  pan(across / 2 - left - ((x1 + x2) / 2) * scale, down / 2 - top - ((y1 + y2) / 2) * scale);
}

/** The same, but only if the middle of the box is off the stage. Says whether it was. */
export function bringIntoSight(box) {
  const { left, top, scale } = placement();
  const [x, y] = [left + ((box[0] + box[2]) / 2) * scale, top + ((box[1] + box[3]) / 2) * scale];
  const hidden = x < 0 || y < 0 || x > stage.clientWidth || y > stage.clientHeight;
  if (hidden) reveal(box);
  return hidden;
}

export const fit = () => zoomBy(0);

new ResizeObserver(redraw).observe(stage);
