// Choices, their undoing, and applying them. The page shows a choice only once it is stored.

import { byId, button, counted, percent, text } from "./dom.js";
import { pickClass } from "./mover.js";
import { UNANSWERED, fail, firstView, go, inTurn, on, post, store } from "./store.js";

const DONE = { keep: "Kept", drop: "Dropped", accept: "Accepted", clear: "Cleared" };
const [past, future] = [[], []];
let [writing, isApplying] = [0, false];

export const say = (message) => (byId("said").textContent = message);

// Resolves to whether the work was done.
async function write(work, failure = "Not saved.") {
  writing += 1;
  try {
    await inTurn(work);
    fail("");
    return true;
  } catch (error) {
    say("");
    fail(`${failure} ${error.message}`);
    return false;
  } finally {
    writing -= 1;
    showButtons();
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
export async function decide(rows, choice, begun = () => {}) {
  if (!rows.length) return false;
  const { edition } = store.run;
  if (choice === "move") choice = await pickClass(rows);
  if (choice === null) return false;
  begun();
  return write(async () => {
    const { steps } = await post("decide", { edition, rows, choice });
    record(DONE[choice] ?? "Relabelled", steps);
  });
}

export function restoreVanished() {
  const { edition, vanished } = store.run;
  const steps = vanished.map(([row, label]) => [row, UNANSWERED, label]);
  write(async () => record("Restored", (await post("decide", { edition, steps })).steps));
}

export const forgetVanished = () => write(() => post("forget"));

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
  const before = store.run.accuracy;
  isApplying = true;
  showButtons();
  const isApplied = await write(() => post("apply"), "Not applied.");
  isApplying = false;
  showButtons();
  if (!isApplied) return;
  const { changed, accuracy, interval } = store.run;
  const asking = firstView();
  go(changed.size ? { only: "changed" } : asking);
  const estimate =
    accuracy === null
      ? "Trusted photos would give an estimate of accuracy."
      : `Estimated accuracy: ${before === null ? "" : `${percent(before, 1)} → `}${percent(accuracy, 1)} (${interval.map((end) => percent(end)).join(" to ")}).`;
  say("");
  byId("outcome").replaceChildren(
    text("span", "", text("strong", "", `Your corrections changed ${counted(changed.size, "other verdict")}.`), ` ${estimate}`),
    ...(changed.size ? [button("Ask me more", () => go(asking))] : []),
  );
  byId("outcome").hidden = false;
}

function showButtons() {
  const { can, pending, saving, saveProblem, answers, encoderIsBehind } = store.run;
  byId("retrain").hidden = !encoderIsBehind;
  byId("undo").disabled = !past.length;
  byId("redo").disabled = !future.length;
  Object.assign(byId("apply"), {
    hidden: !can.apply,
    disabled: isApplying || !(pending || saveProblem),
    textContent: isApplying ? "Applying…" : pending ? `Apply ${counted(pending, "correction")}` : "Apply",
  });
  byId("stored").className = saving ? "busy" : "";
  byId("stored").textContent = [
    answers.size && `${counted(answers.size, "correction")} saved.`,
    saving && "Storing the model…",
    answers.size && !(saving || pending || saveProblem) && "The run is up to date.",
    pending && !can.apply && "Run your command again to train on them.",
  ].filter(Boolean).join(" ");
}

on("state", showButtons);
on("view", () => (byId("outcome").hidden = true));
on("edition", (isUpdate) => {
  past.length = future.length = 0;
  if (isUpdate) say("The run has been updated.");
});
addEventListener("beforeunload", (event) => writing && event.preventDefault());
byId("undo").onclick = undo;
byId("redo").onclick = redo;
byId("apply").onclick = apply;
