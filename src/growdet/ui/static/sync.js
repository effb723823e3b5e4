// Keeping up with the server: the photos, their suggestions, and what other tabs have changed.

import { toast } from "./dom.js";
import { call } from "./server.js";
import { isTraining, redraw, state, updateClasses } from "./state.js";

const BUSY_POLL_MS = 400, IDLE_POLL_MS = 1200;
let saves = 0;

/** Replies can overtake each other, so an older record never replaces a newer one. */
export function takeRecord(photo, card) {
  const held = state.cards.get(photo);
  if (held?.revision > card.revision) return;
  state.cards.set(photo, card);
  setDone(photo, card.done);
}

/** From the reply to a change, which is newer than any poll under way. */
export function takeClasses(classes) {
  saves += 1;
  state.storedClasses = classes;
}

export async function loadFolder() {
  const { photos, ...folder } = await call("folder");
  Object.assign(state, { folder, photos }, state.orderedBy === "all" && { order: photos });
  state.server.revision = -1; // new photos may have come with labels
}

const setDone = (photo, done) => state.done[done ? "add" : "delete"](photo);

let asking = false, stale = false, timer;

/** Fetch what is on screen again, now or straight after the request under way. */
export async function refresh() {
  stale = asking;
  if (asking) return;
  asking = true;
  clearTimeout(timer);
  try {
    const ahead = state.visible.slice(state.visible.indexOf(state.current) + 1); // these are read first
    const photos = [...new Set([state.current, ...ahead, ...state.visible])].filter(Boolean).slice(0, 300);
    const savesBefore = saves;
    const { cards, done, classes, ...server } = await call("state", { photos, since: state.server.revision });
    for (const [photo, value] of Object.entries(done)) {
      if (!(state.cards.get(photo)?.revision > server.revision)) setDone(photo, value);
    }
    for (const [photo, card] of Object.entries(cards)) takeRecord(photo, card);
    if (saves === savesBefore) state.storedClasses = classes;
    Object.assign(state, { server, syncFault: "" });
    updateClasses();
    if (server.photos !== state.photos.length) {
      await loadFolder();
      stale = true;
    }
  } catch (error) {
    state.syncFault = error.message;
  }
  asking = false;
  redraw();
  const { ready, learning } = state.server;
  const busy = ready < state.photos.length || isTraining() || learning?.running;
  if (stale) refresh();
  else if (!document.hidden) timer = setTimeout(refresh, busy ? BUSY_POLL_MS : IDLE_POLL_MS);
}

/** Ask for something that changes no label. Says why if it fails. */
export async function command(path, body = {}) {
  try {
    await call(path, body);
  } catch (error) {
    toast(error.message[0].toUpperCase() + error.message.slice(1));
  } finally {
    refresh();
  }
}

document.addEventListener("visibilitychange", () => document.hidden || refresh());
