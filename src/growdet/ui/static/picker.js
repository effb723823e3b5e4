// Asking which class a box is.

import { classNamed } from "./actions.js";
import { $, element, icon, tinted } from "./dom.js";
import { state } from "./state.js";

const MOST_ROWS = 9;
const dialog = $("#picker"), input = $("#picker-name"), list = $("#picker-list");
let rows = [], at = 0, settle;

function paint() {
  const typed = input.value.replaceAll(/\s/g, " ").trim(), folded = typed.toLowerCase();
  const same = state.classes.find((each) => each.name.toLowerCase() === folded);
  const alike = state.classes.filter((each) => each !== same && each.name.toLowerCase().includes(folded));
  // Enter takes the first row, and a name that is begun is more often meant than a new class beside it.
  const begun = alike.filter((each) => each.name.toLowerCase().startsWith(folded)).slice(0, MOST_ROWS - 1);
  const named = same ? [same, ...begun] : [...begun, ...(typed ? [{ name: typed }] : [])];
  rows = [...new Set([...named, ...alike])].slice(0, MOST_ROWS);
  at = Math.max(0, Math.min(at, rows.length - 1));
  const items = rows.map((row, index) => {
    const sign = row.colour ? tinted(element("span", { className: "swatch" }), row.colour) : icon("plus");
    const name = element("span", { className: "name" }, row.colour ? row.name : `New class “${row.name}”`);
    return element("li", { ariaSelected: index === at, onclick: () => choose(row) }, sign, name);
  });
  list.replaceChildren(...items);
}

function choose(row) {
  if (!row) return;
  settle(row.id ?? classNamed(row.name));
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
