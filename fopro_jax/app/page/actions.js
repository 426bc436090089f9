// Choices, their undoing, and applying them. The page shows a choice only once it is stored.

import { byId, button, counted, percent, text } from "./dom.js";
import { pickClass } from "./mover.js";
import { UNANSWERED, emit, fail, firstView, go, homeView, inTurn, on, post, store } from "./store.js";

const DONE = { keep: "Kept", drop: "Dropped", accept: "Accepted", clear: "Cleared" };
let [past, future, isApplying] = [[], [], false];

// Undo outlives a reload. Each tab has its own, for the files of one edition.
const historyKey = () => `${store.run.run} ${store.run.edition}`;
function keepHistory() {
  for (let most = past.length; most >= 0; most = most > 1 ? most >> 1 : most - 1) {
    try {
      return sessionStorage.setItem("history", JSON.stringify([historyKey(), past.slice(past.length - most), future]));
    } catch {} // It is too large, or this frame may store nothing.
  }
}
function restoreHistory() {
  [past, future] = [[], []];
  try {
    const [key, ...stacks] = JSON.parse(sessionStorage.getItem("history"));
    if (key === historyKey()) [past, future] = stacks;
  } catch {}
}

export const say = (message) => (byId("said").textContent = message);

// Resolves to whether the work was done.
async function write(work, failure = "Not saved.") {
  store.writing += 1;
  emit("busy");
  try {
    await inTurn(work);
    fail("");
    return true;
  } catch (error) {
    say("");
    fail(`${failure} ${error.message}`);
    return false;
  } finally {
    store.writing -= 1;
    keepHistory();
    showButtons();
    emit("busy");
  }
}

function record(title, steps) {
  const message = `${title} ${counted(steps.length, "file")}`;
  if (steps.length) {
    past.push({ message, steps });
    future.length = 0;
  }
  say(steps.length ? `${message}.` : "Nothing to change.");
}

// `choice` is keep, drop, move, accept or clear. `begun` runs once there is nothing left to ask.
// `undecided` spares the rows that another tab has answered meanwhile.
export async function decide(rows, choice, begun = () => {}, undecided = false) {
  if (!rows.length) return false;
  const { edition } = store.run;
  if (choice === "move") choice = await pickClass(`Relabel ${counted(rows.length, "file")} as`, { rows });
  if (choice === null) return false;
  if (choice.name) return update({ edition, name: choice.name, action: "add", rows });
  begun();
  return write(async () => {
    const { steps } = await post("decide", { edition, rows, choice, undecided });
    record(DONE[choice] ?? "Relabelled", steps);
  });
}

// For changes to the classes, the photos or the words. The server repeats the run's command.
export async function update(change) {
  const isBegun = await write(() => post("update", { edition: store.run.edition, ...change }), "Not changed.");
  if (isBegun) go(homeView());
  return isBegun;
}

export function restoreVanished() {
  const { edition, vanished } = store.run;
  const steps = vanished.map(([row, label]) => [row, UNANSWERED, label]);
  write(async () => record("Restored", (await post("decide", { edition, steps })).steps));
}

export const forgetAlerts = () => write(() => post("forget"));

function reverse(from, to, title) {
  return write(async () => {
    const action = from.at(-1);
    if (!action) return;
    const back = action.steps.map(([row, before, after]) => [row, after, before]);
    const { steps } = await post("decide", { edition: store.run.edition, steps: back });
    from.pop();
    to.push({ ...action, steps });
    const spared = back.length - steps.length;
    say(`${title}: ${action.message}.` + (spared ? ` ${counted(spared, "newer correction")} stayed.` : ""));
  });
}

export const undo = () => reverse(past, future, "Undone");
export const redo = () => reverse(future, past, "Redone");

export async function apply() {
  if (isApplying || !store.run.can.apply) return;
  const before = store.run.quality.estimate;
  isApplying = true;
  showButtons();
  const isApplied = await write(() => post("apply"), "Not applied.");
  isApplying = false;
  showButtons();
  if (!isApplied) return;
  const { changed, quality, updating } = store.run;
  if (updating) return go(homeView());
  const asking = firstView();
  if (!store.view.page) go(changed.size ? { only: "changed" } : asking);
  const now = quality.estimate;
  const estimate = now
    ? `Estimated accuracy: ${before ? `${percent(before.value, 1)} → ` : ""}${percent(now.value, 1)} (${now.interval.map((end) => percent(end)).join(" to ")}).`
    : "Trusted photos would give an estimate of accuracy.";
  const tested = quality.change && ` Test accuracy: ${quality.change}`;
  say("");
  byId("outcome").replaceChildren(
    text("span", "", text("strong", "", `Your corrections changed ${counted(changed.size, "other verdict")}.`), `${tested} ${estimate}`),
    ...(changed.size ? [button("Ask me more", () => go(asking))] : []),
  );
  byId("outcome").hidden = false;
}

function showButtons() {
  const { can, pending, saving, saveProblem, answers, encoderIsBehind, updating } = store.run;
  byId("retrain").hidden = !encoderIsBehind || updating;
  byId("undo").disabled = !past.length;
  byId("redo").disabled = !future.length;
  Object.assign(byId("apply"), {
    hidden: !can.apply,
    disabled: isApplying || updating || !(pending || saveProblem),
    textContent: isApplying ? "Applying…" : pending ? `Apply ${counted(pending, "correction")}` : "Apply",
  });
  byId("stored").className = saving ? "busy" : "";
  byId("stored").textContent = [
    answers.size && `${counted(answers.size, "correction")} saved.`,
    saving && !updating && "Storing the model…",
    answers.size && !(saving || pending || saveProblem) && "The run is up to date.",
    pending && !can.apply && "Run your command again to train on them.",
  ].filter(Boolean).join(" ");
}

on("state", showButtons);
on("view", () => (byId("outcome").hidden = true));
on("edition", (isUpdate) => {
  restoreHistory();
  if (isUpdate) say("The run has been updated.");
});
addEventListener("beforeunload", (event) => store.writing && event.preventDefault());
byId("undo").onclick = undo;
byId("redo").onclick = redo;
byId("apply").onclick = apply;
byId("again").onclick = () => update({});
