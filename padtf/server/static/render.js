// Renders results. Every verdict is computed by the server.

import { $, createElement, setText } from "./common.js";
import { getStatus, getResultMessage } from "./messages.js";

const COLORS = { "bona-fide": [0, 130, 230], attack: [230, 60, 20], undecided: [240, 190, 0] };
const MAP_OPACITY = 100; // of 255
const cueNames = new Set(); // Rows persist, so that the buttons below them do not move.

/** Shows a message over the image, with a button if `action` is set. An empty `title` hides it. */
export function showNotice(title = "", text = "", action = "", onclick = null) {
  $("notice").hidden = !title;
  setText("notice-title", title);
  setText("notice-text", text);
  Object.assign($("notice-action"), { textContent: action, hidden: !action, onclick });
}

export function showInstruction(text = "", isRecording = false) {
  setText("instruction", text);
  $("instruction").hidden = !text;
  $("instruction").classList.toggle("recording", isRecording);
}

/** Shows a message and clears the previous result, so that no stale verdict remains visible. */
export function showMessage(title, text, status = "") {
  showCard(title, text, status, "");
  showScore({ score: null, cues: {} });
  $("canvas").width += 0; // clears it
}

export function showResult(result, fileName = "") {
  const position = result.frame_time === null ? "" : `frame ${result.frame_index} at ${result.frame_time.toFixed(2)} s`;
  const code = [fileName, result.verdict, result.reason, position].filter(Boolean).join(" · ");
  showCard(...getResultMessage(result, Boolean(fileName)), getStatus(result), code);
  showScore(result);
}

function showCard(title, text, status, code) {
  $("verdict").dataset.status = $("meter").dataset.status = status;
  setText("verdict-title", title);
  setText("verdict-text", text);
  setText("verdict-code", code);
}

export function showScore({ score, threshold, cues }) {
  let digits = 2; // increased until score and threshold differ
  while (digits < 8 && score !== null && score !== threshold && score.toFixed(digits) === threshold.toFixed(digits)) digits++;
  setText("score", score === null ? "–" : score.toFixed(digits));
  $("meter").style.setProperty("--score", score ?? 0);
  if (threshold) {
    $("meter").style.setProperty("--threshold", threshold);
    setText("threshold", `live from ${threshold.toFixed(digits)}`);
  }
  Object.keys(cues).forEach((name) => cueNames.add(name));
  $("cues").replaceChildren(...[...cueNames].flatMap((name) => {
    const meter = createElement("div", "meter", createElement("i", ""));
    meter.style.setProperty("--score", cues[name] ?? 0);
    return [createElement("span", "", `${name.replaceAll("_", " ")} cue`), meter, createElement("span", "", cues[name]?.toFixed(2) ?? "–")];
  }));
}

/** Draws the score map and the boxes for a frame of [width, height], over `image` if it is set. */
export function drawResult(result, [width, height], image = null) {
  const scale = image ? image.width / width : 1;
  const canvas = Object.assign($("canvas"), { width: Math.round(width * scale), height: Math.round(height * scale) });
  $("stage").style.setProperty("--aspect-ratio", width / height);
  const context = canvas.getContext("2d");
  if (image) context.drawImage(image, 0, 0);
  context.scale(scale, scale);
  if (result.map && $("show-map").checked) drawMap(context, result.map);
  context.strokeStyle = `rgb(${COLORS[getStatus(result)]})`;
  context.lineWidth = Math.max(width, height) / 180;
  for (const [x1, y1, x2, y2] of result.boxes.length ? result.boxes : [result.box].filter(Boolean)) {
    context.beginPath();
    context.roundRect(x1, y1, x2 - x1, y2 - y1, 3 * context.lineWidth);
    context.stroke();
  }
}

function drawMap(context, { cells: scoreMap, placement: [[a, c, x], [b, d, y]] }) {
  const interpolateColor = (score) => COLORS["bona-fide"].map((level, i) => (score * level + (255 - score) * COLORS.attack[i]) / 255);
  const pixels = Uint8ClampedArray.from(scoreMap.flat().flatMap((score) => [...interpolateColor(score), MAP_OPACITY]));
  const layer = Object.assign(document.createElement("canvas"), { width: scoreMap[0].length, height: scoreMap.length });
  layer.getContext("2d").putImageData(new ImageData(pixels, layer.width), 0, 0);
  context.save();
  context.transform(a, b, c, d, x, y);
  context.drawImage(layer, 0, 0, 1, 1);
  context.restore();
}
