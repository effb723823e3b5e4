// Starts the page, and says whether the work is safe.

import { open } from "./actions.js";
import { $, counted, setText, toast } from "./dom.js";
import "./gallery.js";
import "./editor.js";
import "./classes.js";
import "./accuracy.js";
import "./model.js";
import "./keys.js";
import { dismissRefusals, resume } from "./queue.js";
import { headers } from "./server.js";
import { onRedraw, state } from "./state.js";
import { kept, useFolder } from "./storage.js";
import { loadFolder } from "./sync.js";

function alarm({ unsaved, refused, saveFault, syncFault }) {
  if (saveFault) return `${counted(unsaved.length, "edit")} not saved: ${saveFault}. This page keeps trying.`;
  if (!refused.length) return syncFault && `Out of touch: ${syncFault}.`;
  const reasons = new Set(refused.map(({ shown, refusal }) => (shown.photo ? `${shown.photo}: ${refusal}` : refusal)));
  return `${counted(refused.length, "edit")} refused and not saved: ${[...reasons].slice(0, 3).join("; ")}.`;
}

onRedraw(() => {
  const failed = state.saveFault || state.refused.length, pending = state.unsaved.length, text = alarm(state);
  setText($("#saved"), failed ? "Not saved" : pending ? "Saving…" : "Saved");
  $("#saved").className = failed ? "failed" : pending ? "pending" : "";
  setText($("#alarm span"), text);
  $("#alarm").hidden = !text;
  $("#dismiss").hidden = Boolean(state.saveFault) || !state.refused.length;
});

$("#dismiss").onclick = dismissRefusals;

for (const dialog of document.querySelectorAll("dialog")) {
  dialog.onpointerdown = ({ clientX: x, clientY: y, target }) => {
    const { left, right, top, bottom } = dialog.getBoundingClientRect();
    if (target === dialog && (x < left || x > right || y < top || y > bottom)) dialog.close();
  };
  dialog.querySelector("[data-close]")?.addEventListener("click", () => dialog.close());
}

await loadFolder();
const { name, key, faults, format } = state.folder;
headers["Growdet-Folder"] = key;
useFolder(key);
Object.assign(state, ...kept("choices"));
resume();
document.title = `${name} · growdet`;
setText($("#folder"), name);
if (format) $("#format").value = format;
open(state.photos.find((photo) => `#${encodeURIComponent(photo)}` === location.hash) ?? state.photos[0]);
if (faults.count) toast(`${counted(faults.count, "fault")} in the label files. The first: ${faults.first}`);
