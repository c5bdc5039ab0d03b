// Guides the user through recording a labelled clip, and uploads it.

import { camera } from "./camera.js";
import { $, sendRequest, createElement, setText, sleep } from "./common.js";
import { showInstruction } from "./render.js";

const COUNTDOWN_SECONDS = 3; // time to pick up the photo or the phone
const STEP_SECONDS = 2;
const ENCODER_START_TIMEOUT_MS = 2000;
const LABEL_TIMEOUT_MS = 10_000;
const SAVE_TIMEOUT_MS = 60_000;
const VIDEO_BITS_PER_SECOND = 8e6; // The default bit rate blurs the texture that distinguishes a print from skin.
const BONA_FIDE_INSTRUCTIONS = {
  advice: "One face in view. Change the place or the light between clips.",
  steps: ["Look at the camera", "Turn your head a little", "Lean closer, then back"],
};
const ATTACK_INSTRUCTIONS = {
  advice: "Keep your own face out of view. Use the same places and light as for the live clips.",
  steps: ["Hold it still, edges in view", "Tilt it a little", "Bring it close, to fill the frame"],
};
const CLIP_SECONDS = STEP_SECONDS * BONA_FIDE_INSTRUCTIONS.steps.length;

let activeRecording = null; // the recording or the upload in progress
let unsavedClip = null; // kept until it is saved, discarded or replaced
let lastClip = null;

const getInstructions = () => ($("species").value ? ATTACK_INSTRUCTIONS : BONA_FIDE_INSTRUCTIONS);

/** Attaches the form's handlers. `onBusyChange` receives true when a recording starts, and false when it ends. */
export function setUpRecording(onBusyChange) {
  $("species").onchange = refreshRecording;
  const runExclusively = async (action) => {
    activeRecording = { cancelled: false };
    onBusyChange(true);
    await runWithStatus(action);
    activeRecording = null;
    showInstruction();
    refreshRecording();
    onBusyChange(false);
    $("recording-status").scrollIntoView({ block: "nearest" }); // On a phone it is below the picture.
  };
  $("recording").onsubmit = (event) => {
    event.preventDefault();
    if (activeRecording) cancelRecording();
    else runExclusively(recordClip);
  };
  $("save").onclick = () => runExclusively(saveClip);
  $("discard").onclick = () => runWithStatus(async () => {
    unsavedClip = null;
    return "The clip was discarded.";
  });
  $("delete").onclick = () => runWithStatus(async () => {
    showSummary(await sendRequest(`clips/${lastClip.path}`, { method: "DELETE" }));
    return "The clip was deleted.";
  });
  window.addEventListener("beforeunload", (event) => { if (unsavedClip) event.preventDefault(); });
  loadSummary();
}

export const loadSummary = () => runWithStatus(async () => showSummary(await sendRequest("clips")));

export function cancelRecording() {
  if (activeRecording) activeRecording.cancelled = true;
}

export function refreshRecording() {
  setText("advice", getInstructions().advice);
  setText("record", activeRecording ? "Cancel" : `3. Record ${CLIP_SECONDS} seconds`);
  $("record").disabled = !camera.stream || Boolean(activeRecording?.saving);
  $("labels").disabled = Boolean(activeRecording);
  $("delete").hidden = !lastClip || Boolean(activeRecording || unsavedClip);
  $("save").hidden = $("discard").hidden = !unsavedClip || Boolean(activeRecording);
}

async function runWithStatus(action) {
  setText("recording-status", "");
  const [status, text] = await action().then((message) => ["bona-fide", message ?? ""], (error) => ["attack", error.message]);
  $("recording-status").dataset.status = status;
  setText("recording-status", text);
  refreshRecording();
}

async function recordClip() {
  const species = $("species").value;
  const group = camera.stream.getVideoTracks()[0].label.slice(-100);
  const labels = new URLSearchParams({ subject: $("subject").value, label: species ? "attack" : "bona_fide", species, group });
  await sendRequest(`labels?${labels}`, { signal: AbortSignal.timeout(LABEL_TIMEOUT_MS) }); // Fail before recording.
  $("stage").scrollIntoView({ block: "nearest" });
  for (let remaining = COUNTDOWN_SECONDS; remaining > 0; remaining--) await showTimedInstruction(`Get ready: ${remaining}`, 1);
  const chunks = [];
  const recorder = new MediaRecorder(camera.stream, { videoBitsPerSecond: VIDEO_BITS_PER_SECOND });
  recorder.ondataavailable = (event) => chunks.push(event.data);
  const stopped = new Promise((resolve) => { recorder.onstop = resolve; });
  recorder.start();
  try {
    // On a busy machine the encoder starts late, which would shorten the clip.
    await Promise.race([new Promise((resolve) => { recorder.onstart = resolve; }), sleep(ENCODER_START_TIMEOUT_MS)]);
    for (const step of getInstructions().steps) await showTimedInstruction(`● ${step}`, STEP_SECONDS, true);
  } finally {
    recorder.stop();
  }
  await stopped;
  unsavedClip = { labels, video: new Blob(chunks) };
  return saveClip();
}

async function saveClip() {
  activeRecording.saving = true;
  refreshRecording();
  showInstruction("Saving…");
  const options = { method: "POST", body: unsavedClip.video, signal: AbortSignal.timeout(SAVE_TIMEOUT_MS) };
  try {
    showSummary(await sendRequest(`clips?${unsavedClip.labels}&seconds=${CLIP_SECONDS}`, options));
  } catch (error) {
    throw new Error(`Not saved. ${error.message}`);
  }
  unsavedClip = null;
  return `Saved: ${lastClip.subject}, ${lastClip.species ? `attack (${lastClip.species})` : "live"}.`;
}

async function showTimedInstruction(instruction, seconds, isRecording = false) {
  showInstruction(instruction, isRecording);
  for (const deadline = performance.now() + 1000 * seconds; performance.now() < deadline; ) {
    await sleep(50);
    if (activeRecording.cancelled) throw new Error("Cancelled. Nothing was saved.");
  }
}

function showSummary(summary) {
  lastClip = summary.last;
  const createCountCell = (clips) => createElement("td", clips ? "" : "missing", clips);
  const createRow = (person) => createElement("tr", "", createElement("td", "", person.subject), createCountCell(person.bona_fide), createCountCell(person.attack));
  $("subject-rows").replaceChildren(...summary.people.map(createRow));
  $("known-subjects").replaceChildren(...summary.people.map((person) => new Option(person.subject)));
  setText("subject-count", summary.people.length === 1 ? "1 person" : `${summary.people.length} people`);
}
