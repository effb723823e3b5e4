// Training, and taking the results away.

import { $, counted, element, fill, setText, singleClick } from "./dom.js";
import { allSent } from "./queue.js";
import { call } from "./server.js";
import { confidence, isTraining, onRedraw, redraw, state } from "./state.js";
import { command } from "./sync.js";

const ENDINGS = { finished: "finished", cancelled: "cancelled", failed: "failed", lost: "was lost" };
let plan; // what a training would learn from, as the server last said

export async function openTrain() {
  if (isTraining()) return;
  plan = undefined;
  redraw();
  $("#train-dialog").showModal();
  await allSent();
  plan = await call("train").catch(() => undefined);
  redraw();
}

export function openDownload() {
  setText($("#download-note"), "");
  $("#download-dialog").showModal();
}

function chosenFormat() {
  const [format, polygons] = $("#format").value.split(" ");
  return { format, polygons: Boolean(polygons) };
}

function labelsText({ format, polygons }) {
  if (polygons) return "A data set in which a model outlines each box. That takes a few seconds a photo.";
  return format === state.folder.format ? "A copy of your data set, in which only your edits differ." : "A data set, with copies of its photos.";
}

async function download(button) {
  const order = { what: button.dataset.what, ...chosenFormat(), scope: $("#scope").value, conf: confidence() };
  button.disabled = true;
  setText($("#download-note"), "Preparing…");
  try {
    await allSent();
    const { url } = await call("downloads", order);
    element("a", { href: url, download: "" }).click();
    setText($("#download-note"), "");
  } catch (error) {
    setText($("#download-note"), `Cannot download: ${error.message}`);
  }
  button.disabled = false;
}

const clock = (seconds) => `${Math.floor(seconds / 60)}:${String(Math.floor(seconds % 60)).padStart(2, "0")} left`;

function paintTraining({ work, state: phase, stage, seconds, seconds_left: left, cancelling, outcome, notes }) {
  $("#training").className = $("#training-status").className = phase;
  setText($("#training-stage"), ENDINGS[phase] ? `${work[0].toUpperCase()}${work.slice(1)} ${ENDINGS[phase]}` : cancelling ? "cancelling" : stage);
  setText($("#training-left"), isTraining() ? clock(left) : "");
  setText($("#training-outcome"), outcome);
  setText($("#training-notes summary"), counted(notes.length, "warning"));
  fill($("#training-notes ul"), notes, () => notes.map((note) => element("li", {}, note)));
  $("#training-bar").value = isTraining() ? 1 - left / seconds : 0;
  $("#training-notes").hidden = !notes.length;
  $("#cancel-train").hidden = !isTraining() || cancelling;
}

function planText({ done, others, held_out: heldOut, pool_minutes: least }) {
  const apart = heldOut ? ` It never learns from the ${counted(heldOut, "photo")} for validation and test.` : "";
  if (!done) return `Give every object in a photo its box, and mark the photo done. Five to ten are a good start.${apart}`;
  const pooled = Number($("#minutes :checked").value) >= least;
  const pool = pooled ? `, and tries the other ${others.toLocaleString("en")} without labels.` : `. From ${Math.ceil(least)} minutes, it also tries the unlabelled ones.`;
  return `It learns from the ${counted(done, "photo")} marked done${least && others ? pool : "."}${apart}`;
}

function modelRow({ run, name, made, photos, by_itself: byItself }) {
  const when = made && new Date(made).toLocaleString([], { dateStyle: "short", timeStyle: "short" });
  const title = run ? `${byItself ? "Learnt from" : "Trained on"} ${counted(photos, "photo")}` : `The start: ${name}`;
  const putBack = { className: "link", disabled: isTraining(), onclick: singleClick(() => command("model", { run })) };
  const inUse = run === state.server.model;
  return element("li", {},
    element("span", { className: "name", title }, title, when && element("small", {}, when)),
    inUse ? element("span", { className: "count" }, "In use") : element("button", putBack, "Use"));
}

onRedraw(() => {
  const { training, trained, ready, models, model } = state.server;
  $("#training-status").hidden = !training;
  $("#training").hidden = !training?.outcome && !training?.notes.length;
  $("#training-bar").hidden = !isTraining();
  if (training) paintTraining(training);
  $("#models").hidden = models.length < 2;
  fill($("#models ul"), [models, model, isTraining()], () => models.map(modelRow));
  $("#report").hidden = !trained;
  $("#open-train").disabled = isTraining();
  $("#start-train").disabled = plan?.done === 0 || ready === null;
  setText($("#train-facts"), plan ? planText(plan) : "");
  setText($("#labels-facts"), labelsText(chosenFormat()));
});

$("#minutes").onchange = $("#format").onchange = redraw;
$("#open-train").onclick = openTrain;
$("#open-download").onclick = openDownload;
$("#cancel-train").onclick = () => command("train/cancel");
$("#start-train").onclick = async () => {
  $("#train-dialog").close();
  await allSent();
  command("train", { minutes: Number($("#minutes :checked").value) });
};
for (const button of document.querySelectorAll("[data-what]")) button.onclick = () => download(button);
