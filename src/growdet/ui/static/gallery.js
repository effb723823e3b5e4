// The gallery. Only the tiles in sight exist, so its size does not matter.

import { open } from "./actions.js";
import { $, element, fill, icon, setText, showPicture, svg } from "./dom.js";
import { orderBy } from "./orders.js";
import { pictureUrl } from "./server.js";
import { classOf, isOpen, isTraining, onRedraw, recordOf, redraw, shapesOf, state } from "./state.js";
import { command, refresh } from "./sync.js";

const GAP = 8, LEAST_WIDTH = 104, THUMBNAIL_SIDE = 320;
const scroller = $("#scroller"), board = $("#tiles"), tiles = new Map();
let followed = {};

function makeTile(photo) {
  const picture = element("img", { alt: "", draggable: false });
  const tile = element("button", { className: "tile", title: photo, ariaLabel: photo }, picture, element("span"));
  tile.onclick = () => open(photo);
  tiles.set(photo, board.appendChild(tile));
  return tile;
}

function outline(shape) {
  const [x, y, right, bottom] = shape.box;
  const place = { x, y, width: right - x, height: bottom - y };
  return svg("rect", { ...place, stroke: classOf(shape.label).colour, class: isOpen(shape) ? "open" : "confirmed" });
}

function paintTile(tile, photo, rank) {
  const { fault, width, height } = state.cards.get(photo) ?? {};
  const shapes = width ? shapesOf(photo) : [], { done } = recordOf(photo);
  tile.ariaCurrent = photo === state.current;
  const flaw = !done && state.folder.flaws[photo], role = state.folder.roles[photo];
  showPicture(tile.firstChild, pictureUrl(photo, THUMBNAIL_SIDE));
  fill(tile.lastChild, [fault, width, height, shapes, done, rank, flaw, role], () => [
    flaw && element("span", { className: "badge flaw", title: flaw }, "!"),
    role && element("span", { className: "badge role" }, role),
    fault && element("span", { className: "fault" }, icon("broken"), fault),
    width && svg("svg", { viewBox: `0 0 ${width} ${height}`, class: "outlines" }, ...shapes.map(outline)),
    done && element("span", { className: "badge done", title: "Done" }, icon("check")),
    rank && element("span", { className: "badge rank" }, String(rank)),
  ]);
}

/** Scroll when the photo or the order changes, and never against the user. */
function follow(top, height) {
  if (followed.photo === state.current && followed.order === state.order) return;
  followed = { photo: state.current, order: state.order };
  scroller.scrollTop = Math.min(top, Math.max(scroller.scrollTop, top + height + GAP - scroller.clientHeight));
}

function paintTiles() {
  const room = board.clientWidth + GAP, columns = Math.max(1, Math.floor(room / (LEAST_WIDTH + GAP)));
  const width = room / columns - GAP, height = Math.round(width * 0.75), pitch = height + GAP;
  board.style.height = `${Math.ceil(state.order.length / columns) * pitch}px`;
  follow(Math.floor(state.order.indexOf(state.current) / columns) * pitch, height);

  const first = Math.max(0, Math.floor(scroller.scrollTop / pitch)) * columns;
  const visible = state.order.slice(first, Math.ceil((scroller.scrollTop + scroller.clientHeight) / pitch) * columns);
  for (const [photo, tile] of tiles) {
    if (visible.includes(photo)) continue;
    tile.firstChild.removeAttribute("src"); // ends its request
    tile.remove();
    tiles.delete(photo);
  }
  visible.forEach((photo, offset) => {
    const tile = tiles.get(photo) ?? makeTile(photo), index = first + offset;
    const [left, top] = [(index % columns) * (width + GAP), Math.floor(index / columns) * pitch];
    Object.assign(tile.style, { left: `${left}px`, top: `${top}px`, width: `${width}px`, height: `${height}px` });
    paintTile(tile, photo, state.orderedBy === "next" && state.order !== state.photos && index + 1);
  });
  const changed = visible.join("/") !== state.visible.join("/");
  state.visible = visible;
  if (changed) refresh();
}

onRedraw(() => {
  const total = state.photos.length, { ready } = state.server, number = (count) => count.toLocaleString("en");
  for (const button of $("#orders").children) button.ariaPressed = button.dataset.order === state.orderedBy;
  setText($("#order-note"), state.orderNote);
  $("#order-note").hidden = !state.orderNote;
  $("#audit").hidden = state.orderedBy !== "suspects" || isTraining();
  setText($("#done-count"), `${number(state.done.size)} of ${number(total)} done`);
  setText($("#reading"), ready === null ? "Loading the model" : ready < total ? `${number(ready)} read` : "");
  $("#done-bar").value = state.done.size / (total || 1);
  paintTiles();
});

for (const button of $("#orders").children) button.onclick = () => orderBy(button.dataset.order);
$("#audit").onclick = () => command("audit");
scroller.addEventListener("scroll", redraw, { passive: true });
new ResizeObserver(redraw).observe(scroller);
