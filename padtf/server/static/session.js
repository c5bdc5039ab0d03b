// The Session tab. It stands in for an application's backend: it creates a demo session, and shows its result.

import { $, sendRequest, createElement, setText } from "./common.js";
import "./liveness.js";
import { getAttemptMessage } from "./messages.js";

let controller = new AbortController(); // of the current session's requests

export function closeSession() {
  controller.abort();
  $("liveness").cancel();
}

export async function openSession() {
  closeSession();
  const { signal } = (controller = new AbortController());
  $("liveness").removeAttribute("session-id");
  showAttempts([]);
  try {
    const { id, token } = await sendRequest("demo/sessions", { method: "POST", signal });
    $("liveness").setAttribute("token", token);
    $("liveness").setAttribute("session-id", id);
  } catch (error) {
    if (!signal.aborted) setText("session-status", error.message);
  }
}

async function refreshAttempts() {
  const { signal } = controller;
  try {
    showAttempts((await sendRequest(`demo/sessions/${$("liveness").getAttribute("session-id")}`, { signal })).attempts);
  } catch (error) {
    if (!signal.aborted) setText("session-status", error.message);
  }
}

function showAttempts(attempts) {
  const createItem = (attempt) => {
    const scores = attempt.scores.length ? `scores ${attempt.scores.map((score) => score.toFixed(2)).join(" ")}` : "";
    const code = [attempt.status, attempt.reason, scores].filter(Boolean).join(" · ");
    return createElement("li", "", createElement("p", "", getAttemptMessage(attempt)), createElement("p", "code", code));
  };
  $("attempts").replaceChildren(...attempts.map(createItem));
  setText("session-status", "");
}

$("liveness").addEventListener("padtf-end", refreshAttempts);
$("new-session").onclick = openSession;
