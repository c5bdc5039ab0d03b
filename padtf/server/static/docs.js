// Renders openapi.json, and the form that calls POST /predict.

import { $, fetchJson, sendRequest, createElement, setText } from "./common.js";

const { info, paths, components } = await sendRequest("openapi.json");

function addCard(title, text, entries) {
  const createRow = ([name, { description, enum: values }]) =>
    createElement("tr", "", createElement("td", "", name), createElement("td", "", values ? `${values.join(", ")}. ${description}` : description));
  const table = createElement("table", "", ...Object.entries(entries).map(createRow));
  $("api").append(createElement("section", "card", createElement("h2", "", title), createElement("p", "", text), table));
}

setText("description", info.description);
setText("curl", `curl -F file=@selfie.jpg ${new URL("predict", location)}`);
for (const [path, methods] of Object.entries(paths)) {
  for (const [method, { summary, description, responses }] of Object.entries(methods)) {
    addCard(`${method.toUpperCase()} ${path}`, `${summary}. ${description}`, responses);
  }
}
for (const [name, { description, properties }] of Object.entries(components.schemas)) addCard(name, description, properties);

let controller = new AbortController();

$("file").onchange = async ({ target }) => {
  if (!target.files.length) return;
  controller.abort(); // Otherwise a slow response would overwrite this one.
  const { signal } = (controller = new AbortController());
  const body = new FormData();
  body.append("file", target.files[0]);
  target.value = ""; // so that the same file can be sent again
  $("response").hidden = false;
  setText("response", "…");
  const text = await fetchJson("predict", { method: "POST", body, signal }).then(
    ({ response, content }) => `HTTP ${response.status}\n${JSON.stringify(content, null, 2)}`,
    (error) => error.message,
  );
  if (!signal.aborted) setText("response", text);
};
$("api-key-field").hidden = !(await sendRequest("health")).authentication;
