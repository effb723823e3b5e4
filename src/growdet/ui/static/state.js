// All that the page knows. Change it, and call `redraw`.

export const state = {
  photos: [], // every name
  order: [], // as the gallery lists them
  orderedBy: "all",
  orderNote: "",
  suspects: [], // likely mistakes in done photos, each as the box that the model would have there
  visible: [], // in the gallery
  current: null, // in the editor
  cards: new Map(), // by photo: size, marks, suggestions and so on, as the server last gave them
  done: new Set(),
  folder: { roles: {}, flaws: {} },
  loaded: null, // the photo whose picture has arrived in the editor
  storedClasses: [], // as the server last gave them
  madeClasses: new Map(), // the ids that the server gave to classes, by the changes that made them
  classes: [], // with the unsaved changes
  forgotten: [],
  active: undefined, // the class of the next box; null asks for a name
  selected: null, // a shape's id
  focus: null, // the suggestion that A and X answer
  hideBoxes: false,
  chosenConfidence: null,
  server: { revision: -1, ready: null, confidence: 0.25, models: [] },
  unsaved: [], // the queue's entries, oldest first
  refused: [], // those that the server said no to, until the user has seen that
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

export const isTraining = () => state.server.training?.state === "running";
export const confidence = () => state.chosenConfidence ?? state.server.confidence;

/** A class that is new goes by the id of the change that made it, until the server has given it its own. */
const idOf = (label) => state.madeClasses.get(label) ?? label;
export const classOf = (label) => state.classes.find((each) => each.id === idOf(label));
export const activeClass = () => (state.active === null ? undefined : (classOf(state.active) ?? state.classes[0]));

const folded = (name) => name.toLowerCase().replaceAll(/\s/g, "");
export const sameName = (a, b) => folded(a) === folded(b);

/** Lay the unsaved changes over the stored classes. */
export function updateClasses() {
  const all = state.storedClasses.map((each) => ({ ...each }));
  for (const { id, shown: { type, label, name } } of state.unsaved) {
    const changed = { rename: { name }, forget: { forgotten: true }, restore: { forgotten: false } }[type];
    if (changed) Object.assign(all.find((each) => each.id === idOf(label)) ?? {}, changed);
    if (type !== "add") continue;
    const stored = all.find((each) => !each.forgotten && sameName(each.name, name));
    if (stored) state.madeClasses.set(id, stored.id);
    else all.push({ id, name, colour: "#cbd5e1", count: 0, examples: [] });
  }
  state.classes = all.filter((each) => !each.forgotten);
  state.forgotten = all.filter((each) => each.forgotten);
}

/** A photo's marks and whether it is done, with the edits that are still on their way. */
function everyMark(photo) {
  const marks = new Map(state.cards.get(photo)?.marks.map((mark) => [mark.id, mark]));
  let done = state.done.has(photo);
  for (const { shown: edit } of state.unsaved.filter(({ shown }) => shown.photo === photo)) {
    for (const id of edit.remove) marks.delete(id);
    for (const mark of edit.put) marks.set(mark.id, { ...mark, label: idOf(mark.label) });
    done = edit.done ?? done;
  }
  return { marks, done };
}

/** The same, without the marks of forgotten classes. */
export function recordOf(photo) {
  const { marks, done } = everyMark(photo);
  return { marks: [...marks.values()].filter((mark) => classOf(mark.label)), done };
}

/** Every tab gives a suggestion the same id, so one that is accepted in two is stored once. */
function suggestionId({ label, box }, taken) {
  let id = `${label}@${box}`;
  while (taken.has(id)) id += "+";
  return id;
}

export const area = ([x1, y1, x2, y2]) => Math.max(0, x2 - x1) * Math.max(0, y2 - y1);

function overlap(a, b) {
  const shared = area([Math.max(a[0], b[0]), Math.max(a[1], b[1]), Math.min(a[2], b[2]), Math.min(a[3], b[3])]);
  return shared / (area(a) + area(b) - shared);
}

/** Whether a mark accepts or rejects this box. */
const answers = (mark, { label, box }) => (mark.state !== "rejected" || mark.label === label) && overlap(mark.box, box) > 0.5;

/** The suspects that are not yet answered. One that corrects a box holds the old box in `replaces`. */
function suspectsOf(photo, marks) {
  const settles = (mark, fix) => answers(mark, fix) && (mark.state === "rejected" || !fix.replaces);
  const stands = ({ replaces: was }) => !was || marks.some(({ id, label, box }) => id === was.id && label === was.label && `${box}` === `${was.box}`);
  const taken = everyMark(photo).marks;
  return state.suspects
    .filter((fix) => fix.photo === photo && classOf(fix.label) && stands(fix) && !marks.some((mark) => settles(mark, fix)))
    .map(({ label, box, replaces, kind }) => ({ id: suggestionId({ label, box }, taken), label, box, replaces, fault: kind, state: "suspect" }));
}

/** What is drawn on a photo: confirmed boxes, and then suggestions, surest first. */
export function shapesOf(photo) {
  const { marks, done } = recordOf(photo);
  const confirmed = marks.filter((mark) => mark.state === "confirmed");
  if (done) return state.orderedBy === "suspects" ? [...confirmed, ...suspectsOf(photo, marks)] : confirmed;
  // The server leaves out answered suggestions, but it has not yet heard the latest answers.
  const answered = (found) => marks.some((mark) => answers(mark, found));
  const taken = everyMark(photo).marks;
  const suggested = (state.cards.get(photo)?.suggestions ?? [])
    .filter((found) => found.score >= confidence() && classOf(found.label) && !answered(found))
    .map((found) => ({ ...found, id: suggestionId(found, taken), state: "suggested" }));
  return [...confirmed, ...marks.filter((mark) => mark.state === "draft"), ...suggested];
}

export const isOpen = (shape) => shape.state !== "confirmed";

/** What the editor shows. Keys and buttons act on nothing else. */
export const shownShapes = () => (editable() && !state.hideBoxes ? shapesOf(state.current) : []);
export const openShapes = () => shownShapes().filter(isOpen);
export const selectedShape = () => shownShapes().find((shape) => shape.id === state.selected);

/** It stays on one suggestion while scores change, so a key never answers another than the one in view. */
export function focusedShape() {
  const open = openShapes();
  const shape = [state.selected, state.focus].map((id) => open.find((each) => each.id === id)).find(Boolean) ?? open[0];
  state.focus = shape?.id;
  return shape;
}

/** The card of the photo in the editor, once the user can see the photo. */
export function editable() {
  const card = state.cards.get(state.current);
  return card?.width && state.loaded === state.current ? card : undefined;
}
