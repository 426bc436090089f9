// Starts the page, keeps it in step with the run's folder, and says what is wrong.

import "./keys.js";
import "./mistakes.js";
import "./overview.js";
import "./view.js";
import { apply, forgetAlerts, restoreVanished } from "./actions.js";
import { byId, button, counted, text } from "./dom.js";
import { fail, on, poll, store } from "./store.js";

const POLL_MS = 1500;
let [silence, drawn] = ["", ""];

function drawAlerts() {
  const { fileProblem, saveProblem, updating, updateProblem, vanished = [], lost = [] } = store.run ?? {};
  const options = lost.map((name) => `--${name} DIR`).join(" ");
  const alerts = [
    [store.failure, ["Dismiss", () => fail("")]],
    [!store.failure && silence],
    [!store.failure && fileProblem && `No correction can be saved until this is mended: ${fileProblem}`],
    [updateProblem && `The run was not updated. ${updateProblem}`, ["Dismiss", forgetAlerts]],
    [saveProblem && `Your corrections are saved, but the new verdicts and model are not. ${saveProblem}`, ["Try again", apply]],
    [
      vanished.length &&
        `Something else took ${counted(vanished.length, "correction")} out of corrections.csv. ` +
          "A spreadsheet does so when it saves an older copy.",
      ["Restore", restoreVanished],
      ["Leave out", forgetAlerts],
    ],
    [options && `The run's images have moved. Say where they are: fopro review RUN ${options}`],
  ].filter(([message]) => message);
  // Drawing the same alert again would have a screen reader repeat it.
  if (drawn === (drawn = JSON.stringify([alerts, updating]))) return;
  byId("alerts").replaceChildren(
    ...alerts.map(([message, ...actions]) =>
      text("div", "notice problem", text("span", "", message), ...actions.map((action) => button(...action))),
    ),
    ...(updating ? [text("div", "notice", text("span", "busy", "Updating the run. New photos and training take longest."))] : []),
  );
}

async function watch() {
  if (!document.hidden || !store.run) silence = await poll().then(() => "", ({ message }) => message);
  drawAlerts();
  setTimeout(watch, store.run?.updating ? POLL_MS / 3 : POLL_MS);
}

// After a first click, something else may lie under the pointer. Only paging goes on.
addEventListener(
  "click",
  (event) => {
    if (event.detail < 2 || event.target.closest("#pager, #earlier, #later, input:not([type=checkbox]), select")) return;
    event.preventDefault();
    event.stopPropagation();
  },
  { capture: true },
);

for (const dialog of document.querySelectorAll("dialog")) {
  dialog.querySelector("[data-close]").onclick = () => dialog.close();
  dialog.addEventListener("click", ({ target, clientX: x, clientY: y }) => {
    const { left, right, top, bottom } = dialog.getBoundingClientRect();
    if (target === dialog && (x < left || x > right || y < top || y > bottom)) dialog.close();
  });
}
on("state", drawAlerts);
on("failure", drawAlerts);
watch();
