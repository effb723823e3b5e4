// The order of the gallery.

import { open } from "./actions.js";
import { counted, toast } from "./dom.js";
import { allSent } from "./queue.js";
import { call } from "./server.js";
import { activeClass, confidence, onRedraw, redraw, state } from "./state.js";

const SETTLE_MS = 250;
let turns = 0, asking = false, asked = {}, timer;

/** What Matches depends on. A new `question` is another list; new `evidence` changes the scores. */
function basis() {
  const { model, ready, revision } = state.server;
  return {
    question: JSON.stringify([activeClass()?.id, confidence(), model]),
    evidence: JSON.stringify([revision, ready, state.classes.length]),
  };
}

async function fetchOrder(by) {
  const wanted = activeClass(), { ready } = state.server;
  const among = ready < state.photos.length ? ` of the ${ready ?? 0} read so far` : "";
  if (by === "all") return [state.photos, ""];
  if (by === "next") {
    const order = await call("next");
    return [order, order.length ? `The most useful photos${among} come first.` : `No photo${among} is left to label.`];
  }
  if (by === "suspects") {
    const { suspects, tested } = await allSent().then(() => call("suspects"));
    const found = `${counted(suspects.length, "suspect")} in ${counted(tested, "tested photo")}.`;
    state.suspects = suspects;
    return [[...new Set(suspects.map((each) => each.photo))], suspects.length ? `${found} A fixes one, and X leaves it.` : found];
  }
  const stored = Number.isInteger(wanted?.id);
  const order = wanted && !stored ? [] : await call(`matches?${new URLSearchParams({ conf: confidence(), ...(stored && { label: wanted.id }) })}`);
  const what = wanted ? `“${wanted.name}” is` : "Suggestions are";
  return [order, state.classes.length ? `${what} found in ${counted(order.length, "photo")}${among}.` : "Draw a box first."];
}

/** The photos down to the one in the editor stay where they are, so that stepping on skips none. */
function mergedWithPassed(order) {
  const passed = state.order.slice(0, state.order.indexOf(state.current) + 1);
  return [...new Set([...passed, ...order])];
}

export async function orderBy(by) {
  const turn = ++turns;
  asked = basis();
  Object.assign(state, { orderedBy: by, orderNote: by === "all" ? "" : "Looking…" });
  redraw();
  try {
    const [order, orderNote] = await fetchOrder(by);
    if (turn !== turns) return;
    Object.assign(state, { order, orderNote });
    if (by !== "all") open(order[0]);
  } catch (error) {
    Object.assign(state, { order: state.photos, orderedBy: "all", orderNote: "" });
    toast(`Cannot order the photos: ${error.message}`);
  }
  redraw();
}

async function updateMatches() {
  const turn = turns, now = basis();
  asking = true;
  const [order, orderNote] = await fetchOrder("matches").catch(() => []); // the next redraw tries again
  asking = false;
  if (!order || turn !== turns || state.orderedBy !== "matches") return;
  const fresh = now.question === asked.question ? mergedWithPassed(order) : order;
  if (fresh.join("\n") !== state.order.join("\n")) state.order = fresh;
  state.orderNote = orderNote;
  asked = now;
  redraw();
}

let auditing = false;

onRedraw(() => {
  const { work, state: phase } = state.server.training ?? {};
  const ended = auditing && phase === "finished";
  auditing = work === "audit" && phase === "running";
  if (ended && state.orderedBy === "suspects") orderBy("suspects");
});

onRedraw(() => {
  const { question, evidence } = basis(), current = question === asked.question && evidence === asked.evidence;
  if (state.orderedBy !== "matches" || current || asking || timer) return;
  timer = setTimeout(() => {
    timer = undefined;
    updateMatches();
  }, SETTLE_MS);
});
