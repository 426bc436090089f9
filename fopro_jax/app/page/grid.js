// The files of the view, a page at a time, and the bar that acts on many of them.

import { decide } from "./actions.js";
import { byId, button, count, counted, element, percent, text } from "./dom.js";
import { choiceButtons, classOf, earlierVerdict, picture, standing } from "./file.js";
import { makeClass } from "./overview.js";
import { emit, fail, go, loadFiles, on, store } from "./store.js";

export const PAGE = 60;
const grid = byId("grid");
let [start, anchor, drawing] = [0, null, 0];

export const currentFile = () => store.files.get(store.rows[store.at]);
export const columns = () => getComputedStyle(grid).gridTemplateColumns.split(" ").length;

function card(row, place) {
  const file = store.files.get(row);
  const check = element("input", { type: "checkbox", tabIndex: -1, ariaLabel: `Select ${file.path}` });
  const [badge, why, choices] = [text("strong", "badge"), text("p", "why"), choiceButtons(file, -1)];
  const frame = text("div", "frame", picture(file, "small"));
  const name = element("span");
  const isFirstCopy = "group" in store.view && place > start && file.group !== store.files.get(store.rows[place - 1]).group;
  const node = element(
    "li",
    { tabIndex: -1, ariaLabel: file.path },
    frame,
    check,
    file.group && button("Copies", () => go({ group: file.group }), { className: "tag", tabIndex: -1 }),
    text("p", "name", name, file.reason !== "your correction" && text("small", "", percent(file.score))),
    text("p", "verdict", badge),
    why,
    choices,
  );
  check.onclick = (event) => (event.shiftKey ? selectUpTo(place) : toggle(place));
  frame.onclick = (event) => {
    if (event.shiftKey) selectUpTo(place);
    else if (event.ctrlKey || event.metaKey || store.selected.size) toggle(place);
    else emit("open");
  };
  node.addEventListener("focusin", () => point(place));
  node.paint = () => {
    const now = standing(file);
    check.checked = store.selected.has(row);
    node.className = [now.kind, now.isDecided && "decided", check.checked && "selected", isFirstCopy && "first"].filter(Boolean).join(" ");
    badge.textContent = now.title;
    Object.assign(name, { title: store.run.classes[classOf(file)], textContent: store.run.names[classOf(file)] });
    const reason = file.reason !== "your correction" && file.reason;
    why.title = why.textContent = [earlierVerdict(file), reason, file.heldOut].filter(Boolean).join("; ");
    choices.paint(now);
  };
  return node;
}

export async function drawPage() {
  const [ticket, first] = [++drawing, store.at - (store.at % PAGE)];
  const rows = store.rows.slice(first, first + PAGE);
  await loadFiles(rows);
  if (ticket !== drawing) return;
  const hadFocus = grid.contains(document.activeElement);
  if (first !== start) byId("scroller").scrollTop = 0;
  start = first;
  history.replaceState({ at: first }, ""); // For Back, and for a reload.
  grid.replaceChildren(...rows.map((row, at) => card(row, start + at)));
  const pages = Math.ceil(store.rows.length / PAGE);
  byId("empty").hidden = pages > 0;
  byId("pager").hidden = pages < 2;
  byId("pages").textContent = count(pages);
  Object.assign(byId("page"), { value: start / PAGE + 1, max: pages });
  byId("previous").disabled = !start;
  byId("next").disabled = start + PAGE >= store.rows.length;
  point(store.at);
  paint();
  if (hadFocus) focusCurrent({ preventScroll: true });
}

// The grid is one stop for Tab, however many files it has.
function point(place) {
  store.at = place;
  [...grid.children].forEach((node, at) => (node.tabIndex = start + at === place ? 0 : -1));
}

export const focusCurrent = (options) => grid.children[store.at - start]?.focus(options);

export async function moveTo(place, isSelecting = false) {
  anchor ??= store.at;
  point(Math.max(0, Math.min(place, store.rows.length - 1)));
  if (isSelecting) selectUpTo(store.at);
  else anchor = store.at;
  if (store.at < start || store.at >= start + PAGE) await drawPage().catch(({ message }) => fail(message));
  focusCurrent();
  emit("moved");
}

export function toggle(place) {
  anchor = place;
  if (!store.selected.delete(store.rows[place])) store.selected.add(store.rows[place]);
  paint();
}

function selectUpTo(place) {
  // A search is sorted by closeness, so there a first Shift-click marks where its hits end.
  anchor ??= store.view.words || store.view.like ? 0 : place;
  const [low, high] = [Math.min(anchor, place), Math.max(anchor, place)];
  for (const row of store.rows.slice(low, high + 1)) store.selected.add(row);
  paint();
}

export function select(rows) {
  store.selected = new Set(rows);
  paint();
}

// The selection, or else the view's undecided files: those that this choice would apply to.
function groupFor(choice) {
  const { answers, unreadable, withdrawn } = store.run;
  const isRest = !store.selected.size;
  return (isRest ? store.rows : [...store.selected]).filter((row) => {
    if (unreadable.has(row)) return false;
    // The guesses for a new kind of thing are all wrong, and not to be confirmed in bulk.
    if ((store.view.kind ? ["accept", "keep"] : ["class"]).includes(choice)) return false;
    if (choice === "clear") return !isRest && (answers.has(row) || store.writing > 0);
    if (choice === "accept") return !answers.has(row) && !withdrawn.has(row);
    return !(isRest && answers.has(row));
  });
}

// While a choice is being stored, it is not yet known which files are the rest. A selection is known.
const mustWait = () => store.isLoading || (store.writing > 0 && !store.selected.size);

export async function decideGroup(choice) {
  if (mustWait()) return;
  if (choice === "class") return makeClass(groupFor(choice));
  const [chosen, { rows }] = [[...store.selected], store];
  // The selection ends at once, so that the next keys mean the same however slow the server is.
  const isStored = await decide(groupFor(choice), choice, () => select([]), !chosen.length || choice === "accept");
  if (!isStored && rows === store.rows && !store.selected.size) select(chosen);
}

function paint() {
  for (const node of grid.children) node.paint();
  const [chosen, rest] = [store.selected.size, groupFor(store.view.kind ? "class" : "keep").length];
  byId("scope").textContent = chosen
    ? `${count(chosen)} selected`
    : `${count(rest)} undecided of ${counted(store.rows.length, "file")}`;
  for (const node of byId("group").querySelectorAll("[data-choice]")) {
    const { choice } = node.dataset;
    const size = groupFor(choice).length;
    node.textContent = `${node.textContent.replace(/ [\d,]+$/, "")} ${count(size)}`;
    node.hidden = !size;
    node.disabled = mustWait();
    // The count may change between the press and the release.
    node.onpointerdown = () => (node.pressed = node.disabled ? "" : node.textContent);
    node.onclick = ({ detail }) => (!detail || node.pressed === node.textContent) && decideGroup(choice);
  }
  byId("select").textContent = chosen ? "Select none" : "Select all";
}

on("state", paint);
on("view", () => (anchor = null));
on("busy", () => store.run && paint());
on("judgement", () => {
  store.files = new Map();
  drawPage().catch(({ message }) => fail(message));
});
byId("select").onclick = () => select(store.selected.size ? [] : store.rows);
byId("previous").onclick = () => moveTo(start - PAGE);
byId("next").onclick = () => moveTo(start + PAGE);
byId("page").onchange = ({ target }) => moveTo((Math.trunc(target.value) - 1) * PAGE);
