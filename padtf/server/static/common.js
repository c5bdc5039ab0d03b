// Shared DOM and HTTP helpers. Text is always inserted as text, never as markup.

export const $ = (id) => document.getElementById(id);

export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

export function createElement(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children);
  return node;
}

/** Skips an unchanged text, which a screen reader would otherwise announce for every frame. */
export function setText(id, text) {
  if ($(id).textContent !== text) $(id).textContent = text;
}

/** Returns the response and its JSON, whatever its status. Without a JSON response, throws a message for the user. */
export async function fetchJson(path, options = {}) {
  const apiKey = $("api-key").value.replace(/[^!-~]/g, "");
  try {
    const response = await fetch(path, { ...options, headers: apiKey ? { Authorization: `Bearer ${apiKey}` } : {} });
    return { response, content: await response.json() };
  } catch {
    throw new Error("The server does not respond. Is padtf serve still running?");
  }
}

/** Returns the parsed response. On failure, throws an Error with a message for the user. */
export async function sendRequest(path, options = {}) {
  const { response, content } = await fetchJson(path, options);
  if (response.ok) return content;
  if (response.status === 401) throw new Error("This server needs its API key. Enter it at the top of the page.");
  const reason = String(content.reason ?? response.statusText).replace(/^the upload: /, "");
  throw new Error(`${reason.charAt(0).toUpperCase()}${reason.slice(1)}.`);
}
