// Asking which class a box is.

import { classNamed } from "./actions.js";
import { $, element, icon, tinted } from "./dom.js";
import { state } from "./state.js";

const dialog = $("#picker"), input = $("#picker-name"), list = $("#picker-list");
let rows = [], at = 0, settle;

function paint() {
  const typed = input.value.trim(), folded = typed.toLowerCase();
  const same = state.classes.find((each) => each.name.toLowerCase() === folded);
  const alike = state.classes.filter((each) => each !== same && each.name.toLowerCase().includes(folded));
  rows = [...(typed ? [same ?? { name: typed }] : []), ...alike].slice(0, 9);
  at = Math.max(0, Math.min(at, rows.length - 1));
  const items = rows.map((row, index) => {
    const sign = row.colour ? tinted(element("span", { className: "swatch" }), row.colour) : icon("plus");
    const name = element("span", { className: "name" }, row.colour ? row.name : `New class “${row.name}”`);
    return element("li", { ariaSelected: index === at, onclick: () => choose(row) }, sign, name);
  });
  list.replaceChildren(...items);
}

async function choose(row) {
  const label = row && (row.id ?? (await classNamed(row.name)));
  if (label === undefined) return; // it stays open, so the box is not lost
  settle(label);
  dialog.close();
}

/** Opens below `place`, a rectangle on screen. Gives a class id, or undefined if the user backs out. */
export function pickClass(place) {
  input.value = "";
  at = 0;
  paint();
  dialog.showModal();
  dialog.style.left = `${Math.max(8, Math.min(place.left, innerWidth - dialog.offsetWidth - 8))}px`;
  dialog.style.top = `${Math.max(8, Math.min(place.bottom + 8, innerHeight - dialog.offsetHeight - 56))}px`;
  return new Promise((resolve) => (settle = resolve));
}

dialog.onclose = () => dialog.open || settle();
input.oninput = () => {
  at = 0;
  paint();
};
input.onkeydown = (event) => {
  const by = { ArrowDown: 1, ArrowUp: -1, Enter: 0 }[event.key];
  if (by === undefined || event.isComposing) return;
  event.preventDefault();
  at += by;
  paint();
  if (!by) choose(rows[at]);
};
