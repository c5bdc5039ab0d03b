// The webcam, and the loop that sends its frames to the server sequentially.

import { $, sendRequest, sleep } from "./common.js";

const FRAME_INTERVAL_MS = 66; // at most 15 frames per second
const RETRY_DELAY_MS = 1000;
const MAX_VERDICT_AGE_MS = 3000; // An older verdict may be about someone who has left.
const REQUEST_TIMEOUT_MS = 15_000;

export const camera = { stream: null };

/** Starts the webcam. On failure, throws an error whose `name` identifies the cause. */
export async function startCamera(onEnded) {
  if (!navigator.mediaDevices) throw new DOMException("", "Insecure");
  const video = { facingMode: "user", width: { ideal: 640 }, height: { ideal: 480 } };
  const stream = await navigator.mediaDevices.getUserMedia({ video });
  stopCamera();
  camera.stream = $("video").srcObject = stream;
  stream.getVideoTracks()[0].onended = onEnded;
  await $("video").play();
}

export function stopCamera() {
  camera.stream?.getTracks().forEach((track) => track.stop());
  camera.stream = $("video").srcObject = null;
}

/** Streams frames as one attempt with a random ID. Returns a function that stops it. */
export function streamFrames(onResponse, onError) {
  const path = `live/${crypto.randomUUID()}`;
  const frameCanvas = document.createElement("canvas");
  let isActive = true;
  (async () => {
    while (isActive) {
      let frameInterval = sleep(FRAME_INTERVAL_MS);
      const size = ([frameCanvas.width, frameCanvas.height] = [$("video").videoWidth, $("video").videoHeight]);
      let isStale = false;
      const staleTimer = setTimeout(() => {
        isStale = true;
        if (isActive) onError(new Error("The server is too slow, or does not respond."));
      }, MAX_VERDICT_AGE_MS);
      try {
        if (frameCanvas.width) {
          frameCanvas.getContext("2d").drawImage($("video"), 0, 0);
          const body = await new Promise((resolve) => frameCanvas.toBlob(resolve, "image/jpeg", 0.95));
          const response = await sendRequest(path, { method: "POST", body, signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) });
          if (isActive && !isStale) onResponse(response, size);
        }
      } catch (error) {
        if (isActive) onError(error);
        frameInterval = sleep(RETRY_DELAY_MS);
      }
      clearTimeout(staleTimer);
      await frameInterval;
    }
  })();
  return () => { isActive = false; };
}
