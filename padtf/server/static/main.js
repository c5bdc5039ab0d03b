// The page's four modes: camera, session, file and record.

import { camera, startCamera, stopCamera, streamFrames } from "./camera.js";
import { $, sendRequest, setText } from "./common.js";
import { preserveFocus } from "./focus.js";
import { cancelRecording, loadSummary, refreshRecording, setUpRecording } from "./record.js";
import { drawResult, showInstruction, showMessage, showNotice, showResult, showScore } from "./render.js";
import { getCameraErrorMessage, getResultMessage } from "./messages.js";
import { closeSession, openSession } from "./session.js";

const tabs = Object.fromEntries([...document.querySelectorAll("nav button")].map((tab) => [tab.dataset.mode, tab]));
const usesPageCamera = () => mode === "camera" || mode === "record"; // The component opens the camera itself.
const chooseFile = () => $("file-input").click();

let serverInfo = {};
let mode = "camera";
let cancelRequest = () => {}; // stops the current stream, or aborts a file's request
let redrawResult = () => {};

function setMode(nextMode) {
  mode = document.body.dataset.mode = nextMode;
  for (const [name, tab] of Object.entries(tabs)) tab.setAttribute("aria-pressed", name === mode);
  cancelRecording();
  if (!usesPageCamera()) stopCamera();
  resetMode();
}

/** Cancels the current request, and resets the page to the initial state of `mode`. */
function resetMode() {
  cancelRequest();
  redrawResult = () => {};
  showInstruction();
  showNotice();
  refreshRecording();
  Object.assign($("restart"), { hidden: !camera.stream, textContent: "Start again", onclick: resetMode });
  $("stop").hidden = !camera.stream;
  if (mode === "session") {
    cancelRequest = closeSession;
    openSession();
  } else if (mode === "file") {
    showMessage("No file yet", "The verdict will appear here.");
    const formatHint = serverInfo.stereo ? "This is a stereo model: it needs both cameras' pictures side by side." : "JPEG, PNG, HEIC, MP4, MOV, WebM and more.";
    showNotice("Drop a photo or a video here", formatHint, "Choose a file", chooseFile);
  } else if (!camera.stream) {
    showMessage("The camera is off", "The verdict will appear here.");
    const introduction = mode === "record"
      ? ["Record your own clips", "Short clips of live people and of attacks let you adapt a model to your camera."]
      : ["Try it on your camera", "Show your face. Then try to fool it with a photo on your phone."];
    showNotice(...introduction, "Turn the camera on", enableCamera);
  } else {
    showMessage("Checking…", "Face the camera.");
    if (!document.hidden) cancelRequest = streamFrames(mode === "record" ? showFraming : showStreamResult, showFailure);
  }
}

async function enableCamera() {
  showNotice("Waiting for the camera", "If your browser asks, allow it.");
  try {
    await startCamera(() => handleCameraError("Ended"));
  } catch (error) {
    return handleCameraError(error.name);
  }
  if (!usesPageCamera()) stopCamera(); // The mode changed during the permission prompt.
  else resetMode();
}

function handleCameraError(name) {
  stopCamera();
  if (!usesPageCamera()) return;
  setMode(mode);
  showNotice(...getCameraErrorMessage(name), "Try again", enableCamera);
}

function showStreamResult({ steady: result }, size) {
  showResult(result);
  drawResult(result, size);
}

/** Shows the box without a verdict, which would bias users towards clips that are already classified correctly. */
function showFraming({ frame }, size) {
  showInstruction(frame.score === null ? getResultMessage(frame)[0] : "Ready to record");
  drawResult({ ...frame, verdict: "", map: null }, size);
}

function showFailure(error) {
  showMessage("No verdict", error.message, "undecided");
  showInstruction(mode === "record" ? error.message : "");
}

/** A dropped directory is a File that cannot be read, which `fetch` would report as a network error. */
async function requireReadableFile(file, isDirectory) {
  if (isDirectory) throw new Error("That is a folder. Choose one photo or video in it.");
  await file.slice(0, 1).arrayBuffer().catch(() => { throw new Error("The browser cannot read that file."); });
}

async function inspectFile(file, isDirectory = false) {
  setMode("file");
  const controller = new AbortController(); // aborting closes the connection, which stops the server's work
  cancelRequest = () => controller.abort();
  showNotice("Judging…", file.name);
  showMessage("Judging…", file.name);
  try {
    await requireReadableFile(file, isDirectory);
    const result = await sendRequest("inspect", { method: "POST", body: file, signal: controller.signal });
    const image = Object.assign(new Image(), { src: result.preview });
    await image.decode();
    if (controller.signal.aborted) return;
    showNotice();
    showResult(result, file.name);
    redrawResult = () => drawResult(result, result.size, image);
    redrawResult();
    Object.assign($("restart"), { hidden: false, textContent: "Choose another file", onclick: chooseFile });
  } catch (error) {
    if (controller.signal.aborted) return;
    showFailure(error);
    showNotice("That file was not judged", file.name, "Choose another file", chooseFile);
  }
}

for (const [name, tab] of Object.entries(tabs)) tab.onclick = () => { if (name !== mode) setMode(name); };
preserveFocus(["notice-action", "record", "restart", "new-session"].map($), $("stage"));
$("use-camera").onclick = () => setMode("camera");
$("api-key").onchange = () => {
  if (serverInfo.recording) loadSummary();
  if (mode === "session") resetMode();
};
$("stop").onclick = () => { stopCamera(); resetMode(); };
$("show-map").onchange = () => redrawResult();
$("file-input").onchange = ({ target }) => {
  if (target.files.length) inspectFile(target.files[0]);
  target.value = "";
};
for (const name of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(name, (event) => {
    event.preventDefault();
    document.body.classList.toggle("dragging", name === "dragover");
    const item = name === "drop" && [...event.dataTransfer.items].find(({ kind }) => kind === "file");
    if (item) inspectFile(item.getAsFile(), item.webkitGetAsEntry()?.isDirectory);
  });
}
// A hidden page sends no frames, so the subject may have changed: start a new attempt.
document.addEventListener("visibilitychange", () => { if (camera.stream) setMode(mode); });

resetMode();
try {
  serverInfo = await sendRequest("health");
  showScore({ score: null, threshold: serverInfo.thresholds.video, cues: {} });
  Object.assign($("warning"), { hidden: !serverInfo.warning, textContent: serverInfo.warning });
  $("api-key-field").hidden = !serverInfo.authentication;
  if (serverInfo.stereo) {
    tabs.camera.hidden = tabs.session.hidden = true;
    setMode("file");
  }
  if (serverInfo.recording) {
    tabs.record.hidden = false;
    setText("privacy", "Pictures go only to this server, which stores nothing but the clips that you record.");
    setUpRecording((isRecording) => {
      if (!isRecording) return mode === "record" && camera.stream && resetMode();
      cancelRequest(); // Leave the CPU to the video encoder.
      showMessage("", "");
      refreshRecording();
    });
  }
} catch (error) {
  showFailure(error);
}
