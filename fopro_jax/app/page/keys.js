// The keyboard. The dialog `help` in index.html lists these keys.

import { apply, decide, redo, undo } from "./actions.js";
import { leaveFor, shownFile } from "./detail.js";
import { byId } from "./dom.js";
import { PAGE, columns, decideGroup, moveTo, select, toggle } from "./grid.js";
import { focusSide } from "./side.js";
import { emit, firstView, store } from "./store.js";
import { openTrial } from "./trial.js";

const CHOICES = { k: "keep", d: "drop", m: "move", a: "accept", backspace: "clear", delete: "clear" };

function choose(choice, isShifted) {
  const isLarge = byId("detail").open;
  if (!isLarge && (isShifted || store.selected.size)) return decideGroup(choice);
  const row = isLarge ? shownFile().row : store.rows[store.at];
  const advances = choice !== "clear" && row === store.rows[store.at];
  if (row !== undefined) decide([row], choice, () => advances && moveTo(store.at + 1));
}

function actionFor({ key, shiftKey, ctrlKey, metaKey, repeat, target }) {
  const [name, file, isLarge] = [key.toLowerCase(), shownFile(), byId("detail").open];
  if (name === "z") return shiftKey ? redo : undo;
  if (ctrlKey || metaKey) return name === "a" && !isLarge && (() => select(store.rows));
  // A key that is held down, or pressed before the files have come, would decide on files unseen.
  const isBlind = repeat || store.isLoading || !(isLarge || byId("grid").checkVisibility());
  if (name in CHOICES) return () => isBlind || choose(CHOICES[name], shiftKey);
  const step = (by) => () => moveTo(store.at + by, shiftKey && !isLarge);
  if (store.view.page && !isLarge && /^(arrow|page|home|end)/.test(name)) return null; // They scroll.
  const anywhere = {
    arrowleft: step(-1),
    arrowright: step(1),
    l: () => file && store.run.can.like && leaveFor({ source: file.source, like: file.row }),
    c: () => file?.group && leaveFor({ group: file.group }),
  };
  const inGrid = {
    arrowup: step(-columns()),
    arrowdown: step(columns()),
    pageup: step(-PAGE),
    pagedown: step(PAGE),
    home: step(-Infinity),
    end: step(Infinity),
    escape: () => select([]),
    "/": () => byId("words").select(),
    "?": () => byId("help").showModal(),
    w: () => leaveFor(firstView()),
    v: focusSide,
    r: apply,
    t: openTrial,
  };
  const onCard = { enter: () => emit("open"), " ": () => toggle(store.at) };
  return anywhere[name] ?? (!isLarge && (inGrid[name] ?? (target.matches("#grid > li") && onCard[name])));
}

addEventListener("keydown", (event) => {
  if (!store.run || event.altKey || document.querySelector("dialog[open]:not(#detail)")) return;
  if (event.target.matches("select, input:not([type=checkbox])")) {
    if (event.key === "Escape") moveTo(store.at);
    return;
  }
  const action = actionFor(event);
  if (!action) return;
  event.preventDefault();
  action();
});
byId("keys").onclick = () => byId("help").showModal();
