// The one way to change anything. A change is shown at once, kept by the browser, and sent in its turn until the
// server has stored it. The server applies an id only once, so any tab may send a change, any number of times.

import { toast } from "./dom.js";
import { call, Refusal } from "./server.js";
import { redraw, state, updateClasses } from "./state.js";
import { drop, keep, kept } from "./storage.js";
import { refresh, takeClasses, takeRecord } from "./sync.js";

const RETRY_MS = 1000, PATIENCE_MS = 30_000;
const waiting = [];
let sending = false, lastOrder = 0;

export const newId = () => crypto.getRandomValues(new Uint32Array(3)).join("-");
const nameOf = (entry) => `change/${entry.id}`;

/** Queue a change, and give its id. `shown` is how it looks meanwhile, which for an undo is another change. */
export function submit(change, shown = change) {
  lastOrder = Math.max(Date.now(), lastOrder + 1);
  const entry = { id: newId(), order: lastOrder, change, shown };
  keep(nameOf(entry), entry);
  state.unsaved.push(entry);
  send();
  return entry.id;
}

/** Take over what was left by a tab that closed or reloaded. */
export function resume() {
  const entries = kept("change/").sort((a, b) => a.order - b.order);
  lastOrder = entries.at(-1)?.order ?? 0;
  state.unsaved = entries.filter((entry) => !entry.refusal);
  state.refused = entries.filter((entry) => entry.refusal);
  send();
}

/** Resolves when nothing is waiting, so that a download or a training has every edit. */
export const allSent = () => (state.unsaved.length ? new Promise((wake) => waiting.push(wake)) : Promise.resolve());

export function dismissRefusals() {
  for (const entry of state.refused.splice(0)) drop(nameOf(entry));
  redraw();
}

async function deliver({ id, change, shown }) {
  if (shown.done && state.refused.some((entry) => entry.shown.photo === shown.photo)) {
    throw new Refusal("a photo that lacks an edit cannot be marked done");
  }
  const { records, classes, label, note } = await call("change", { ...change, id }, AbortSignal.timeout(PATIENCE_MS));
  for (const [photo, record] of Object.entries(records)) takeRecord(photo, { ...state.cards.get(photo), ...record });
  if (change.type === "add") state.madeClasses.set(id, label);
  takeClasses(classes);
  if (note) toast(note);
}

function showQueue() {
  updateClasses();
  redraw();
}

async function send() {
  showQueue();
  if (sending || !state.unsaved.length) return;
  sending = true;
  while (state.unsaved.length) {
    const [entry] = state.unsaved;
    try {
      await deliver(entry);
      drop(nameOf(entry));
    } catch (error) {
      if (!(error instanceof Refusal)) {
        state.saveFault = error.message;
        redraw();
        await new Promise((wake) => setTimeout(wake, RETRY_MS));
        continue;
      }
      state.refused.push(Object.assign(entry, { refusal: error.message }));
      keep(nameOf(entry), entry);
    }
    state.unsaved.shift();
    state.saveFault = "";
    showQueue();
  }
  sending = false;
  for (const wake of waiting.splice(0)) wake();
  refresh();
}

addEventListener("beforeunload", (event) => state.unsaved.length && event.preventDefault());
