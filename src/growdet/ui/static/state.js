// All that the page knows. Change it, and call `redraw`.

export const state = {
  photos: [], // every name
  order: [], // as the gallery lists them
  orderedBy: "all",
  orderNote: "",
  visible: [], // in the gallery
  current: null, // in the editor
  cards: new Map(), // by photo: size, marks, suggestions and so on, as the server last gave them
  done: new Set(),
  classes: [],
  active: undefined, // the class of the next box; null asks for a name
  selected: null, // a shape's id
  focus: null, // the suggestion that A and X answer
  hideBoxes: false,
  chosenConfidence: null,
  server: { revision: -1, ready: null, confidence: 0.3 },
  unsaved: [], // edits, oldest first
  saveFault: "",
  syncFault: "",
};

const painters = [];
let due = false;

export const onRedraw = (paint) => painters.push(paint);

export function redraw() {
  if (due) return;
  due = true;
  queueMicrotask(() => {
    due = false;
    for (const paint of painters) paint();
  });
}

export const confidence = () => state.chosenConfidence ?? state.server.confidence;
export const classOf = (label) => state.classes.find((each) => each.id === label);
export const activeClass = () => (state.active === null ? undefined : (classOf(state.active) ?? state.classes[0]));

/** A photo's marks and whether it is done, with the edits that are still on their way. */
export function recordOf(photo) {
  const card = state.cards.get(photo);
  const marks = new Map(card?.marks.map((mark) => [mark.id, mark]));
  let done = state.done.has(photo);
  for (const edit of state.unsaved.filter((edit) => edit.photo === photo)) {
    for (const id of edit.remove) marks.delete(id);
    for (const mark of edit.put) marks.set(mark.id, mark);
    done = edit.done ?? done;
  }
  return { marks: [...marks.values()].filter((mark) => classOf(mark.label)), done };
}

export const area = ([x1, y1, x2, y2]) => Math.max(0, x2 - x1) * Math.max(0, y2 - y1);

function overlap(a, b) {
  const shared = area([Math.max(a[0], b[0]), Math.max(a[1], b[1]), Math.min(a[2], b[2]), Math.min(a[3], b[3])]);
  return shared / (area(a) + area(b) - shared);
}

/** What is drawn on a photo: confirmed boxes, and then suggestions, surest first. */
export function shapesOf(photo) {
  const { marks, done } = recordOf(photo);
  const confirmed = marks.filter((mark) => mark.state === "confirmed");
  if (done) return confirmed;
  // The server leaves out answered suggestions, but it has not yet heard the latest answers.
  const answered = (found) =>
    marks.some((mark) => (mark.state !== "rejected" || mark.label === found.label) && overlap(mark.box, found.box) > 0.5);
  const suggested = (state.cards.get(photo)?.suggestions ?? [])
    .filter((found) => found.score >= confidence() && classOf(found.label) && !answered(found))
    .map((found) => ({ ...found, id: `${found.label}@${found.box}`, state: "suggested" }));
  return [...confirmed, ...marks.filter((mark) => mark.state === "draft"), ...suggested];
}

export const isOpen = (shape) => shape.state !== "confirmed";
export const openShapes = () => shapesOf(state.current).filter(isOpen);
export const selectedShape = () => shapesOf(state.current).find((shape) => shape.id === state.selected);

/** It stays on one suggestion while scores change, so a key never answers another than the one in view. */
export function focusedShape() {
  const open = openShapes();
  const shape = [state.selected, state.focus].map((id) => open.find((each) => each.id === id)).find(Boolean) ?? open[0];
  state.focus = shape?.id;
  return shape;
}

export function editable() {
  const card = state.cards.get(state.current);
  return card && !card.fault ? card : undefined;
}
