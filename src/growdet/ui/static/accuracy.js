// How good the model is, how that has grown with the labels, and what would help most.

import { $, counted, element, fill, setText, svg } from "./dom.js";
import { onRedraw, state } from "./state.js";
import { command } from "./sync.js";

let shownOn; // what the server last said, so that an older reply does not undo a click

const points = (share) => Math.round(100 * share);
const range = ([low, high]) => `${points(low)} to ${points(high)}`;

/** AP50 from 0 to 100, with its range, over the number of done photos. */
function chart(growth) {
  const first = growth[0], last = growth.at(-1);
  const line = (value) => growth.map((each) => `${each.photos - first.photos},${1 - value(each)}`);
  const band = [...line((each) => each.ap50_range[0]), ...line((each) => each.ap50_range[1]).reverse()];
  const label = `AP50 went from ${points(first.ap50)} at ${first.photos} photos to ${points(last.ap50)} at ${last.photos}`;
  const frame = { viewBox: `0 -0.05 ${last.photos - first.photos} 1.1`, preserveAspectRatio: "none", role: "img", "aria-label": label };
  const end = ({ ap50, photos }) => element("span", {}, `${points(ap50)} at ${counted(photos, "photo")}`);
  return [
    svg("svg", frame, svg("polygon", { points: band.join(" ") }), svg("polyline", { points: line((each) => each.ap50).join(" ") })),
    element("p", { className: "line ends" }, end(first), end(last)),
  ];
}

function paintEstimate({ estimate, growth, advice: [finding, action] }) {
  const { ap, ap_range: apRange, ap50, ap50_range: ap50Range, precision, recall, images, source } = estimate;
  const tested = counted(images, source === "validation" ? "validation photo" : "unseen photo");
  setText($("#ap50"), String(points(ap50)));
  setText($("#ap50-range"), `likely ${range(ap50Range)}`);
  setText($("#estimate-facts"),
    `In ${tested} it found ${points(recall)}% of the objects, and ${points(precision)}% of its boxes were right. AP ${points(ap)} (${range(apRange)}).`);
  fill($("#growth"), growth, () => (growth.length > 1 ? chart(growth) : []));
  setText($("#advice b"), finding ?? "");
  setText($("#advice span"), action ?? "");
}

onRedraw(() => {
  const { learning } = state.server;
  $("#accuracy").hidden = !learning || !state.classes.length;
  if (!learning) return;
  const { on, running, trains, fault, estimate } = learning;
  setText($("#learning-state"), running ? (trains ? "Learning…" : "Testing…") : "");
  setText($("#learning-fault"), fault && `It could not learn: ${fault}`);
  $("#learning-fault").hidden = !fault;
  $("#estimate").hidden = !estimate;
  $("#no-estimate").hidden = Boolean(estimate);
  if (on !== shownOn) $("#learns").checked = shownOn = on;
  if (estimate) paintEstimate(learning);
});

$("#learns").onchange = (event) => command("learning", { on: event.target.checked });
