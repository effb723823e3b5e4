// Starts the page, and says whether the work is safe.

import { open } from "./actions.js";
import { $, counted, setText, toast } from "./dom.js";
import "./gallery.js";
import "./editor.js";
import "./classes.js";
import "./model.js";
import "./keys.js";
import { call, headers } from "./server.js";
import { onRedraw, state } from "./state.js";

onRedraw(() => {
  const { unsaved, saveFault, syncFault } = state;
  const status = saveFault ? "Not saved" : unsaved.length ? "Saving…" : "Saved";
  setText($("#saved"), status);
  $("#saved").className = saveFault ? "failed" : unsaved.length ? "pending" : "";
  const alarm = saveFault
    ? `${counted(unsaved.length, "edit")} not saved: ${saveFault}. Keep this tab open, and it tries again.`
    : syncFault && `Out of touch: ${syncFault}.`;
  setText($("#alarm"), alarm);
  $("#alarm").hidden = !alarm;
});

for (const dialog of document.querySelectorAll("dialog")) {
  dialog.onpointerdown = ({ clientX: x, clientY: y, target }) => {
    const { left, right, top, bottom } = dialog.getBoundingClientRect();
    if (target === dialog && (x < left || x > right || y < top || y > bottom)) dialog.close();
  };
  dialog.querySelector("[data-close]")?.addEventListener("click", () => dialog.close());
}

const { name, key, photos, faults } = await call("folder");
headers["Growdet-Folder"] = key;
Object.assign(state, { photos, order: photos });
document.title = `${name} · growdet`;
setText($("#folder"), name);
open(photos.find((photo) => `#${encodeURIComponent(photo)}` === location.hash) ?? photos[0]);
if (faults.length) toast(`Some labels were not loaded: ${faults[0]}`);
