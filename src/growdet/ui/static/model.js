// Training, and taking the results away.

import { $, counted, element, fill, setText } from "./dom.js";
import { call } from "./server.js";
import { confidence, onRedraw, state } from "./state.js";
import { command } from "./sync.js";

const HEADINGS = { finished: "Training finished", cancelled: "Training cancelled", failed: "Training failed" };
const running = () => state.server.training?.state === "running";

export const openTrain = () => running() || $("#train-dialog").showModal();

export function openDownload() {
  setText($("#download-note"), "");
  $("#download-dialog").showModal();
}

async function download(button) {
  const order = { what: button.dataset.what, format: $("#format").value, scope: $("#scope").value, conf: confidence() };
  button.disabled = true;
  setText($("#download-note"), "Preparing…");
  try {
    const { url } = await call("downloads", order);
    element("a", { href: url, download: "" }).click();
    setText($("#download-note"), "");
  } catch (error) {
    setText($("#download-note"), `Cannot download: ${error.message}`);
  }
  button.disabled = false;
}

const clock = (seconds) => `${Math.floor(seconds / 60)}:${String(Math.floor(seconds % 60)).padStart(2, "0")} left`;

function paintTraining({ state: phase, stage, done, seconds_left: left, cancelling, outcome, notes }) {
  $("#training").className = phase;
  setText($("#training-stage"), HEADINGS[phase] ?? (cancelling ? "cancelling" : stage));
  setText($("#training-left"), running() && left !== null ? clock(left) : "");
  setText($("#training-outcome"), outcome);
  setText($("#training-notes summary"), counted(notes.length, "warning"));
  fill($("#training-notes ul"), notes, () => notes.map((note) => element("li", {}, note)));
  Object.assign($("#training-bar"), { value: done, hidden: !running() });
  $("#training-notes").hidden = !notes.length;
  $("#cancel-train").hidden = !running() || cancelling;
}

onRedraw(() => {
  const { training, trained, ready } = state.server, done = state.done.size;
  $("#training").hidden = !training;
  if (training) paintTraining(training);
  $("#report").hidden = !trained;
  $("#open-train").disabled = running();
  $("#start-train").disabled = !done || ready === null;
  const facts = `It learns from the ${counted(done, "photo")} marked done, and uses the other ` +
    `${(state.photos.length - done).toLocaleString("en")} without labels.`;
  setText($("#train-facts"), done ? facts : "Give every object in a photo its box, and mark the photo done. Five to ten are a good start.");
});

$("#open-train").onclick = openTrain;
$("#open-download").onclick = openDownload;
$("#cancel-train").onclick = () => command("train/cancel");
$("#start-train").onclick = () => {
  $("#train-dialog").close();
  command("train", { minutes: Number($("#minutes :checked").value) });
};
for (const button of document.querySelectorAll("[data-what]")) button.onclick = () => download(button);
