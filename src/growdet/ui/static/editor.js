// The photo being labelled, its boxes, and the bars above and below it.

import * as actions from "./actions.js";
import { $, counted, element, fill, iconButton, setText, showPicture, singleClick, tinted } from "./dom.js";
import { hand, relabel } from "./drawing.js";
import { pictureUrl } from "./server.js";
import { activeClass, classOf, editable, focusedShape, isOpen, onRedraw, openShapes, recordOf, redraw, shownShapes, state } from "./state.js";
import { fit, placement, reveal, zoomBy } from "./viewport.js";

const HANDLES = ["move", "nw", "n", "ne", "e", "se", "s", "sw", "w"];
const ROLES = { val: "Validation", test: "Test" };
const FAULTS = { missing: "Missing", wrong_class: "Wrong class", loose: "Loose" };
const CROWDED = 24; // with more boxes than this, only the one in hand shows its name
const TAG_ROOM = 26, SMALL_SIDE = 44; // screen pixels
const photo = $("#photo");
let shown, revealed;

function tag(shape) {
  const score = shape.score === undefined ? FAULTS[shape.fault] : `${Math.round(shape.score * 100)}%`;
  const tools = isOpen(shape)
    ? shape.focused && [iconButton("check", "Accept (A)", actions.accept), iconButton("cross", "Reject (X)", actions.reject)]
    : shape.selected && [iconButton("pen", "Change class (R)", relabel), iconButton("bin", "Delete (Del)", actions.removeSelected)];
  const name = element("span", { className: "name" }, shape.name);
  return element("div", { className: "tag" }, name, score && element("small", {}, score), ...(tools || []));
}

function boxElement(shape, { width, height }) {
  const [x1, y1, x2, y2] = shape.box, share = (part, whole) => `${(100 * part) / whole}%`;
  const box = tinted(element("div", { className: `box ${shape.state}` }, shape.name && tag(shape)), shape.colour);
  for (const flag of ["selected", "focused", "atTop", "atRight", "small"]) box.classList.toggle(flag, Boolean(shape[flag]));
  Object.assign(box.style, {
    left: share(x1, width), top: share(y1, height), width: share(x2 - x1, width), height: share(y2 - y1, height),
  });
  for (const handle of shape.selected ? HANDLES : []) box.appendChild(element("i")).dataset.handle = handle;
  return box;
}

function paintBoxes(card, { left, top, scale }) {
  const focused = focusedShape(), { sketch } = hand;
  const shapes = shownShapes().map((shape, _, all) => {
    const box = sketch?.id === shape.id ? sketch.box : shape.box, { name, colour } = classOf(shape.label);
    const flags = { selected: shape.id === state.selected, focused: shape.id === focused?.id };
    return {
      ...shape, ...flags, box, colour,
      name: flags.selected || flags.focused || all.length <= CROWDED ? name : "",
      atTop: top + box[1] * scale < TAG_ROOM,
      atRight: left + box[0] * scale > $("#stage").clientWidth - 160,
      small: Math.min(box[2] - box[0], box[3] - box[1]) * scale < SMALL_SIDE,
    };
  });
  if (sketch && !sketch.id) shapes.push({ box: sketch.box, state: "sketch", colour: activeClass()?.colour ?? "#fff" });
  fill($("#boxes"), [shapes, card.width, card.height], () => shapes.map((shape) => boxElement(shape, card)));
  const inHand = shapes.find((shape) => shape.selected) ?? (state.selected ? undefined : focused);
  if (inHand && inHand.id !== revealed) reveal(inHand.box);
  revealed = inHand?.id;
}

function doubt({ fault, label }) {
  const name = `“${classOf(label).name}”`;
  return { missing: `Is a ${name} missing here?`, wrong_class: `Is this a ${name}?`, loose: "Does the dashed box fit better?" }[fault];
}

function hint(card, done, open) {
  if (!card) return state.cards.get(state.current)?.fault ? "" : "Loading this photo…";
  if (state.hideBoxes) return "Boxes are hidden: press H";
  if (done) return open ? doubt(focusedShape()) : "Fully labelled";
  if (!activeClass()) return "Drag a box around an object, and name it";
  if (open) return counted(open, "suggestion");
  return card.suggestions ? `Drag to box a “${activeClass().name}”` : "Reading this photo…";
}

function paintBars(card, scale) {
  const { done } = recordOf(state.current), open = card ? openShapes().length : 0;
  const at = state.order.indexOf(state.current), rejected = actions.rejections().length;
  setText($("#photo-name"), state.current ?? "");
  const role = ROLES[state.folder.roles[state.current]], flaw = state.folder.flaws[state.current];
  Object.assign($("#role"), { textContent: role ?? "", hidden: !role });
  setText($("#flaw"), flaw ? `Some labels of this photo cannot be read: ${flaw}` : "");
  $("#flaw").hidden = !flaw || done;
  setText($("#zoom-fit"), card ? `${Math.round(scale * 100)}%` : "");
  setText($("#hint"), hint(card, done, open));
  setText($("#unreject"), `Restore ${rejected} rejected`);
  setText($("#done span"), done ? "Done" : "Mark done");
  setText($("#accept span"), done ? "Fix" : "Accept");
  setText($("#reject span"), done ? "Leave" : "Reject");
  $("#unreject").hidden = !rejected || done;
  Object.assign($("#done"), { ariaPressed: done, disabled: !card });
  for (const button of document.querySelectorAll(".review")) button.hidden = !open;
  $("#previous").disabled = at <= 0;
  $("#next").disabled = at >= state.order.length - 1;
  $("#undo").disabled = !actions.steps.done.length;
  $("#redo").disabled = !actions.steps.undone.length;
}

onRedraw(() => {
  if (state.current && shown !== state.current) {
    shown = state.current;
    state.loaded = null; // the last photo must never lie under this one's boxes
    photo.alt = shown;
    fit();
  }
  if (shown) showPicture(photo, pictureUrl(shown));
  const card = editable(), fault = state.cards.get(state.current)?.fault, place = placement();
  $("#fault").hidden = !fault;
  setText($("#fault p"), fault ?? "");
  $("#canvas").hidden = !card;
  $("#stage").classList.toggle("panning", hand.panning);
  if (card) {
    for (const side of ["left", "top", "width", "height"]) $("#canvas").style[side] = `${place[side]}px`;
    paintBoxes(card, place);
  } else {
    fill($("#boxes"), null, () => []);
  }
  paintBars(card, place.scale);
});

photo.addEventListener("load", () => {
  if (photo.complete) state.loaded = shown;
  redraw();
});

const buttons = {
  previous: () => actions.stepPhoto(-1),
  next: () => actions.stepPhoto(1),
  undo: actions.undo,
  redo: actions.redo,
  "zoom-out": () => zoomBy(1 / 1.5),
  "zoom-fit": fit,
  "zoom-in": () => zoomBy(1.5),
  unreject: actions.unreject,
  reject: actions.reject,
  accept: actions.accept,
  "accept-all": actions.acceptAll,
};
for (const [id, act] of Object.entries(buttons)) $(`#${id}`).onclick = () => act();
$("#done").onclick = singleClick(actions.toggleDone);
