// What the server last said, what this tab is looking at, and the calls between the two.

import { shorten } from "./dom.js";

export const [DROPPED, UNANSWERED] = [-1, -2];
const token = new URLSearchParams(location.search).get("token");

export const store = {
  run: null, // The server's state, with maps and sets for its lists.
  view: {},
  rows: [], // All of the view. They stay put as they are decided.
  files: new Map(), // By row, those that have been shown.
  selected: new Set(),
  at: 0, // The current file's place in `rows`.
  isLoading: true, // If so, `rows` are not yet those of the view that was asked for.
  writing: 0,
  failure: "",
};

const events = new EventTarget();
export const on = (name, listener) => events.addEventListener(name, ({ detail }) => listener(detail));
export const emit = (name, detail) => events.dispatchEvent(new CustomEvent(name, { detail }));

export function address(path, query = {}) {
  const parameters = new URLSearchParams(query);
  parameters.set("token", token);
  if (store.run) parameters.set("edition", store.run.edition);
  return `${path}?${parameters}`;
}

export async function call(path, query, options) {
  const response = await fetch(address(`api/${path}`, query), options).catch(() => {
    throw new Error("The server does not answer. If it has stopped, run `fopro review` again.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

// Writes and polls take turns, so that an older state never lands on a newer one.
let turn = Promise.resolve();
export function inTurn(work) {
  const result = turn.then(work);
  turn = result.catch(() => {});
  return result;
}

export async function post(path, body = {}) {
  const headers = { "Content-Type": "application/json" };
  const reply = await call(path, {}, { method: "POST", headers, body: JSON.stringify(body) });
  adopt(reply.state);
  return reply;
}

export const poll = () =>
  inTurn(async () => adopt(await call("state", { known: store.run?.version ?? "" })));

function adopt(state) {
  if (!state.version) return;
  const before = store.run;
  store.run = {
    ...state,
    names: shorten(state.classes),
    answers: new Map(state.answers),
    changed: new Map(state.changed),
    withdrawn: new Set(state.withdrawn),
    unreadable: new Set(state.unreadable),
  };
  if (before?.edition !== state.edition) emit("edition", before !== null);
  else if (before.judgement !== state.judgement) emit("judgement");
  emit("state");
}

export function fail(message) {
  store.failure = message;
  emit("failure");
}

export async function loadFiles(rows) {
  const missing = rows.filter((row) => !store.files.has(row)).map((row) => ["row", row]);
  if (!missing.length) return;
  const into = store.files; // A newer judgement replaces the map, and must not get these.
  for (const file of (await call("files", missing)).files) into.set(file.row, file);
  await loadFiles(rows);
}

export function firstView() {
  const source = ["web", "unlabelled"].find((name) => store.run.sources[name]);
  return source ? { source, only: "asking" } : { source: "real" };
}

export function homeView() {
  const { quality, can } = store.run;
  return quality.test || quality.estimate || can.predict ? { page: "overview" } : firstView();
}

// The view is in the address, so that Back and a reload work.
export function go(view) {
  const hash = `#${new URLSearchParams(Object.entries(view).filter(([, value]) => value !== ""))}`;
  if (hash !== location.hash) history.pushState(null, "", hash);
  emit("view");
}
