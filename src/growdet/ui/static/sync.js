// Keeping the page and the server in step. An edit is shown at once, and called saved only when the server says so.

import { toast } from "./dom.js";
import { call, Refusal } from "./server.js";
import { redraw, state } from "./state.js";

const BUSY_POLL_MS = 400, IDLE_POLL_MS = 1200, RETRY_MS = 1000;

/** Replies can overtake each other, so an older record never replaces a newer one. */
function take(photo, card) {
  const held = state.cards.get(photo);
  if (held?.revision > card.revision) return;
  state.cards.set(photo, card);
  setDone(photo, card.done);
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
    const photos = [...new Set([state.current, ...state.visible])].filter(Boolean).slice(0, 300);
    const { cards, done, classes, ...server } = await call("state", { photos, since: state.server.revision });
    for (const [photo, value] of Object.entries(done)) {
      if (!(state.cards.get(photo)?.revision > server.revision)) setDone(photo, value);
    }
    for (const [photo, card] of Object.entries(cards)) take(photo, card);
    if (!stale) state.classes = classes; // a class may have been made since this reply was written
    Object.assign(state, { server, syncFault: "" });
  } catch (error) {
    state.syncFault = error.message;
  }
  asking = false;
  redraw();
  const { ready, training } = state.server;
  const busy = ready < state.photos.length || training?.state === "running";
  if (stale) refresh();
  else if (!document.hidden) timer = setTimeout(refresh, busy ? BUSY_POLL_MS : IDLE_POLL_MS);
}

export function save(edit) {
  state.unsaved.push(edit);
  redraw();
  if (state.unsaved.length === 1) drain();
}

async function drain() {
  while (state.unsaved.length) {
    const [edit] = state.unsaved;
    try {
      const record = await call("edit", edit);
      take(edit.photo, { ...state.cards.get(edit.photo), ...record });
    } catch (error) {
      if (!(error instanceof Refusal)) {
        state.saveFault = error.message;
        redraw();
        await new Promise((resume) => setTimeout(resume, RETRY_MS));
        continue;
      }
      toast(`Not saved: ${error.message}`);
    }
    state.unsaved.shift();
    state.saveFault = "";
    redraw();
  }
  refresh();
}

/** Ask for something that is no edit of a photo. Gives undefined, and says why, if it fails. */
export async function command(path, body = {}) {
  try {
    return (await call(path, body)) ?? {};
  } catch (error) {
    toast(error.message[0].toUpperCase() + error.message.slice(1));
  } finally {
    refresh();
  }
}

document.addEventListener("visibilitychange", () => document.hidden || refresh());
addEventListener("beforeunload", (event) => state.unsaved.length && event.preventDefault());
