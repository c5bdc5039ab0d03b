// <padtf-liveness>: guides a user through a liveness session. docs/sessions.md has its attributes and events.
// It has no imports, because other sites load it. It only displays what the server decides.

const FRAME_INTERVAL_MS = 66; // at most 15 frames per second
const MAX_FRAME_SIZE = 640; // pixels in the longer dimension
const JPEG_QUALITY = 0.92;
const REQUEST_TIMEOUT_MS = 8000;
const RETRY_DELAY_MS = 300;
const RETRY_TIMEOUT_MS = 3000; // for a request that got no response
const BUSY_RETRY_DELAY_MS = 1000;
const BUSY_TIMEOUT_MS = 60_000;

export const DEFAULT_TEXTS = Object.freeze({
  label: "Liveness check",
  progress: "Progress",
  start: "Start",
  cancel: "Cancel",
  retry: "Try again",
  ready: "Show that you are really there",
  ready_hint: "You will be asked to turn your head a few times. Follow each instruction at once.",
  camera: "Waiting for the camera",
  camera_hint: "If your browser asks, allow it.",
  connecting: "Connecting…",
  connecting_hint: "Put your face in the oval.",
  busy: "Waiting for the server",
  busy_hint: "It is busy. The check starts as soon as it can.",
  // The server's instructions, and the hint once their pose is reached
  center: "Look straight ahead",
  turn_left: "Turn your head left",
  turn_right: "Turn your head right",
  hold: "Hold it there",
  // The server's guidance
  show_face: "Put your face in the oval",
  center_face: "Center your face in the oval",
  face_camera: "Face the camera",
  one_face: "Only one face, please",
  move_closer: "Move closer",
  move_back: "Move back",
  more_light: "Find more light",
  hold_still: "Hold still",
  turn_less: "Not so far",
  // Outcomes
  passed: "Check complete",
  passed_hint: "Thank you. The camera is off.",
  failed: "That did not work",
  failed_hint: "Face the light, and move only when you are asked to.",
  expired: "Time ran out",
  expired_hint: "Keep your face in the oval, in good light.",
  no_attempts_hint: "No attempts are left.",
  // Errors
  session_ended: "This check has expired",
  session_ended_hint: "Go back, and start a new one.",
  network: "The server does not respond",
  network_hint: "Check your connection, and try again.",
  rejected: "The check is not available",
  rejected_hint: "Please try again later.",
  camera_denied: "The camera is blocked",
  camera_denied_hint: "Allow the camera for this page, and try again.",
  camera_missing: "No camera was found",
  camera_missing_hint: "Connect one, or use another device.",
  camera_failed: "The camera is not available",
  camera_failed_hint: "Close other programs that use it, and try again.",
  camera_insecure: "The camera needs HTTPS",
  camera_insecure_hint: "Browsers give a camera only to secure pages.",
});

const CAMERA_ERROR_CODES = { NotAllowedError: "camera_denied", NotFoundError: "camera_missing" };
const FINAL_ERROR_CODES = ["session_ended", "camera_insecure"]; // A retry cannot succeed.

const TEMPLATE = `
  <div id="root" role="group">
    <div id="stage" part="stage" aria-hidden="true">
      <video playsinline muted disablepictureinpicture></video>
      <svg viewBox="0 0 100 100">
        <path id="shade" d="M0 0h100v100H0zM50 17a25 33 0 0 0 0 66a25 33 0 0 0 0-66z"/>
        <ellipse id="oval" cx="50" cy="50" rx="25" ry="33"/>
        <path class="symbol" data-for="turn_left" d="M20 50H6m7-8l-8 8l8 8"/>
        <path class="symbol" data-for="turn_right" d="M80 50h14m-7-8l8 8l-8 8"/>
        <path class="symbol" data-for="passed" d="M38 51l8 8l16-18"/>
        <path class="symbol" data-for="failed" d="M41 41l18 18m0-18L41 59"/>
        <path class="symbol" data-for="error" d="M50 38v15m0 9v.1"/>
        <path class="symbol" data-for="idle" d="M42 43v2m16-2v2M41 61q9 7 18 0"/>
      </svg>
    </div>
    <div id="message" tabindex="-1">
      <p id="title" part="title" aria-live="assertive" aria-atomic="true"></p>
      <p id="hint" part="hint" aria-live="polite" aria-atomic="true"></p>
    </div>
    <div id="progress" part="progress" role="progressbar"><div></div></div>
    <button type="button" part="button"></button>
    <slot></slot>
  </div>`;

// A constructed style sheet needs no exception in the page's Content-Security-Policy.
const STYLES = new CSSStyleSheet();
STYLES.replaceSync(`
  :host { display: block; max-width: 440px; margin-inline: auto; text-align: center; }
  :host([hidden]), [hidden] { display: none !important; }
  #root { --accent: var(--padtf-accent, #0a6cc7); display: grid; gap: 12px; justify-items: center; }
  #stage { position: relative; width: min(100%, 52vh); aspect-ratio: 1; overflow: hidden; border-radius: 14px; background: #1d2733; }
  video, svg { position: absolute; inset: 0; width: 100%; height: 100%; }
  video { object-fit: cover; transform: scaleX(-1); } /* Mirrored, so the user's left is the screen's left. */
  #shade { fill: #0b1118; fill-opacity: .6; fill-rule: evenodd; }
  #oval, .symbol { fill: none; stroke: var(--stroke, #fff); stroke-linecap: round; stroke-linejoin: round; }
  #oval { stroke-width: .8; }
  .symbol { stroke-width: 3.2; visibility: hidden; }
  .symbol.visible { visibility: visible; }
  [data-tone="good"] { --stroke: #5cb0ff; }
  [data-tone="good"] #oval { stroke-width: 2; }
  [data-tone="warning"] { --stroke: #f0be00; }
  [data-tone="warning"] #oval { stroke-dasharray: 2 2.6; }
  [data-tone="bad"] { --stroke: #ff8563; }
  #message { min-height: 5em; outline: none; } /* A minimum height keeps the button in place. */
  p { margin: 0; overflow-wrap: anywhere; }
  #title { font-size: 1.4em; font-weight: 700; line-height: 1.3; }
  #hint { margin-top: .2em; line-height: 1.4; }
  [data-tone="warning"] #hint { font-weight: 700; }
  #progress { width: min(100%, 52vh); height: 8px; overflow: hidden; border-radius: 4px; background: #8884; visibility: hidden; }
  #progress.visible { visibility: visible; }
  #progress div { width: 0; height: 100%; background: var(--accent); forced-color-adjust: none; transition: width .3s; }
  button {
    min-width: 11em; min-height: 44px; padding: 0 20px; border: 1px solid transparent; border-radius: 10px;
    background: var(--accent); color: #fff; font: inherit; font-weight: 600; cursor: pointer;
  }
  button.secondary { border-color: #888; background: none; color: inherit; }
  button:focus-visible { outline: 3px solid var(--accent); outline-offset: 2px; }
  @media (prefers-reduced-motion: reduce) { #progress div { transition: none; } }`);

/** An error whose `code` is a key of DEFAULT_TEXTS. */
class LivenessError extends Error {
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

export class PadtfLiveness extends HTMLElement {
  static observedAttributes = ["session-id", "token"];

  #texts = DEFAULT_TEXTS;
  #view = {};
  #controller = null; // of the attempt in progress

  constructor() {
    super();
    this.attachShadow({ mode: "open" }).innerHTML = TEMPLATE;
    this.shadowRoot.adoptedStyleSheets = [STYLES];
    this.#select("button").onclick = () => (this.#controller ? this.cancel() : this.start());
    if (Object.hasOwn(this, "texts")) { // It was assigned before this module had loaded.
      const { texts } = this;
      delete this.texts;
      this.texts = texts;
    }
    this.cancel();
  }

  attributeChangedCallback(name, oldValue, newValue) {
    if (oldValue !== newValue) this.cancel();
  }

  disconnectedCallback() {
    if (this.#controller) this.cancel();
  }

  get texts() {
    return this.#texts;
  }

  /** Replaces any of DEFAULT_TEXTS. They are inserted as text, never as markup. */
  set texts(overrides) {
    this.#texts = Object.freeze({ ...DEFAULT_TEXTS, ...overrides });
    this.#render(this.#view);
  }

  /** Turns the camera on and runs one attempt. Its outcome is a `padtf-end` or a `padtf-error` event. */
  async start() {
    if (this.#controller) return;
    const { signal } = (this.#controller = new AbortController());
    try {
      const state = await this.#runAttempt(signal);
      this.#stopAttempt();
      this.#showOutcome(state);
    } catch (error) {
      if (signal.aborted) return;
      this.#stopAttempt();
      this.#showError(error);
    }
  }

  /** Turns the camera off and returns to the initial view. An attempt that has sent a frame still counts. */
  cancel() {
    this.#stopAttempt();
    this.#render({ title: "ready", symbol: "idle", action: "start" });
  }

  #stopAttempt() {
    this.#controller?.abort();
    this.#controller = this.#select("video").srcObject = null;
  }

  async #runAttempt(signal) {
    if (!this.getAttribute("session-id") || !this.getAttribute("token")) {
      throw new LivenessError("rejected", "the attributes session-id and token are required");
    }
    this.#render({ title: "camera", symbol: "idle", action: "cancel" });
    const track = await this.#startCamera(signal); // First, so that a blocked camera costs no attempt.
    this.#render({ title: "connecting", action: "cancel" });
    this.#select("#root").scrollIntoView({ block: "nearest" });
    const canvas = document.createElement("canvas");
    let state = await this.#sendWithRetries("attempts", () => undefined, signal);
    while (state.status === "running") {
      this.#showRunningState(state);
      const frameInterval = sleep(FRAME_INTERVAL_MS);
      state = await this.#sendWithRetries("frames", () => this.#captureFrame(track, canvas), signal);
      await frameInterval;
      signal.throwIfAborted();
    }
    return state;
  }

  async #startCamera(signal) {
    if (!navigator.mediaDevices) throw new LivenessError("camera_insecure", "the page is not a secure context");
    try {
      const video = { facingMode: "user", width: { ideal: 640 }, height: { ideal: 480 } };
      const stream = await navigator.mediaDevices.getUserMedia({ video });
      const [track] = stream.getVideoTracks();
      if (signal.aborted) track.stop(); // cancelled during the permission prompt
      signal.throwIfAborted();
      signal.addEventListener("abort", () => track.stop());
      await Object.assign(this.#select("video"), { srcObject: stream, muted: true }).play();
      signal.throwIfAborted();
      return track;
    } catch (error) {
      throw new LivenessError(CAMERA_ERROR_CODES[error.name] ?? "camera_failed", String(error));
    }
  }

  /** Returns the whole, unmirrored frame as a JPEG: the model also needs what surrounds the face. */
  async #captureFrame(track, canvas) {
    const video = this.#select("video");
    const scale = Math.min(1, MAX_FRAME_SIZE / Math.max(video.videoWidth, video.videoHeight));
    [canvas.width, canvas.height] = [Math.round(scale * video.videoWidth), Math.round(scale * video.videoHeight)];
    if (track.readyState === "ended" || !canvas.width) throw new LivenessError("camera_failed", "the camera has stopped");
    canvas.getContext("2d").drawImage(video, 0, 0, canvas.width, canvas.height);
    return new Promise((resolve) => canvas.toBlob(resolve, "image/jpeg", JPEG_QUALITY));
  }

  /** Returns the session's state. Each retry calls `createBody` again, so that no stale frame is sent. */
  async #sendWithRetries(route, createBody, signal) {
    const startTime = performance.now();
    while (true) {
      const { status, content } = await this.#sendRequest(route, await createBody(), signal);
      signal.throwIfAborted();
      if (status === 200) return content;
      if (status === 404 || status === 410) throw new LivenessError("session_ended", content.reason);
      const isTransient = [0, 408, 409].includes(status) || status >= 500;
      if (!isTransient) throw new LivenessError("rejected", content.reason);
      const isQueued = status === 503 && route === "attempts";
      if (performance.now() - startTime > (isQueued ? BUSY_TIMEOUT_MS : RETRY_TIMEOUT_MS)) {
        throw new LivenessError(status === 503 ? "rejected" : "network", content.reason);
      }
      if (isQueued) this.#render({ title: "busy", action: "cancel" });
      await sleep(isQueued ? BUSY_RETRY_DELAY_MS : RETRY_DELAY_MS);
      signal.throwIfAborted();
    }
  }

  /** The status is 0 if there is no JSON response, such as after a timeout or from a proxy's error page. */
  async #sendRequest(route, body, signal) {
    const serverUrl = new URL(this.getAttribute("server")?.replace(/\/?$/, "/") ?? new URL(".", import.meta.url), document.baseURI);
    try {
      const response = await fetch(new URL(`sessions/${encodeURIComponent(this.getAttribute("session-id"))}/${route}`, serverUrl), {
        method: "POST",
        headers: { Authorization: `Bearer ${this.getAttribute("token")}` },
        body,
        signal: AbortSignal.any([signal, AbortSignal.timeout(REQUEST_TIMEOUT_MS)]),
      });
      return { status: response.status, content: await response.json() };
    } catch (error) {
      return { status: 0, content: { reason: String(error) } };
    }
  }

  #showRunningState({ instruction, guidance, progress, is_holding: isHolding }) {
    const [hint, tone] = guidance ? [guidance, "warning"] : isHolding ? ["hold", "good"] : ["", ""];
    const view = { title: instruction, hint, tone, symbol: instruction, progress, action: "cancel" };
    if (JSON.stringify(view) === JSON.stringify(this.#view)) return;
    this.#render(view);
    this.#dispatch("padtf-update", { instruction, guidance, progress, isHolding });
  }

  #showOutcome({ status, remaining_attempts: remainingAttempts }) {
    if (status === "passed") this.#render({ title: status, tone: "good", symbol: "passed", progress: 1 });
    else if (remainingAttempts) this.#render({ title: status, tone: "bad", symbol: "failed", action: "retry" });
    else this.#render({ title: status, hint: "no_attempts_hint", tone: "bad", symbol: "failed" });
    this.#dispatch("padtf-end", { status, remainingAttempts });
  }

  #showError(error) {
    const code = error instanceof LivenessError ? error.code : "rejected";
    this.#render({ title: code, tone: "bad", symbol: "error", action: FINAL_ERROR_CODES.includes(code) ? "" : "retry" });
    this.#dispatch("padtf-error", { code, message: error.message });
  }

  /** `title`, `hint` and `action` are keys of the texts. */
  #render(view) {
    const { title, hint = `${title}_hint`, tone = "", symbol, progress, action = "" } = (this.#view = view);
    const [root, progressBar, button] = ["#root", "#progress", "button"].map((selector) => this.#select(selector));
    root.dataset.tone = tone;
    root.setAttribute("aria-label", this.#texts.label);
    this.#setText("#title", title);
    this.#setText("#hint", hint);
    this.#setText("button", action);
    for (const path of root.querySelectorAll(".symbol")) path.classList.toggle("visible", path.dataset.for === symbol);
    progressBar.classList.toggle("visible", progress !== undefined);
    progressBar.setAttribute("aria-label", this.#texts.progress);
    progressBar.setAttribute("aria-valuenow", Math.round(100 * (progress ?? 0)));
    progressBar.firstChild.style.width = `${100 * (progress ?? 0)}%`;
    if (!action && this.shadowRoot.activeElement === button) this.#select("#message").focus({ preventScroll: true });
    button.hidden = !action;
    button.classList.toggle("secondary", action === "cancel");
  }

  /** Skips an unchanged text, which a screen reader would otherwise announce again. */
  #setText(selector, key) {
    const [element, text] = [this.#select(selector), this.#texts[key] ?? ""];
    if (element.textContent !== text) element.textContent = text;
  }

  #select(selector) {
    return this.shadowRoot.querySelector(selector);
  }

  #dispatch(type, detail) {
    this.dispatchEvent(new CustomEvent(type, { detail, bubbles: true, composed: true }));
  }
}

if (!customElements.get("padtf-liveness")) customElements.define("padtf-liveness", PadtfLiveness);
