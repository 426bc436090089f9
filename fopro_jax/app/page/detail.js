// One file, large, beside the trusted photos of its class and its nearest neighbours.

import { byId, button, count, element, percent, text } from "./dom.js";
import { choiceButtons, classOf, earlierVerdict, picture, standing } from "./file.js";
import { currentFile, focusCurrent, moveTo } from "./grid.js";
import { call, fail, go, on, store } from "./store.js";

const dialog = byId("detail");
let [shown, paint] = [null, () => {}];

export const shownFile = () => (dialog.open ? shown : currentFile());

export function leaveFor(view) {
  dialog.close();
  go(view);
}

function strip(title, files, absent) {
  const tile = (file) => {
    const node = button(picture(file, "small"), () => show(file), { title: file.path });
    node.className = standing(file).kind;
    node.append(text("small", "", store.run.names[classOf(file)]));
    return node;
  };
  const body = files.length ? text("div", "strip", ...files.map(tile)) : text("p", "soft", absent);
  return [text("h3", "", title), body];
}

export async function show(file) {
  shown = file;
  store.files.set(file.row, file);
  const { classes, can } = store.run;
  const [badge, choices] = [text("strong", "badge"), choiceButtons(file, 0)];
  const verdict = text("p", "", badge);
  const facts = [
    ["Path", file.path],
    ["Reason", file.reason],
    [file.source === "web" ? "Folder is right" : "Class is right", file.reason !== "your correction" && percent(file.score)],
    ["Before", earlierVerdict(file)],
    ["Held out", file.heldOut],
    ["Copies test photo", file.leak],
  ].filter(([, value]) => value);
  byId("stage").replaceChildren(picture(file, "large"));
  byId("position").textContent =
    file.row === store.rows[store.at] ? `${count(store.at + 1)} of ${count(store.rows.length)}` : "";
  byId("about").replaceChildren(
    text("h2", "", classes[classOf(file)]),
    verdict,
    element("dl", {}, ...facts.flatMap(([name, value]) => [text("dt", "", name), text("dd", "", value)])),
    choices,
    text(
      "div",
      "choices",
      can.like && button("More like this", () => leaveFor({ source: file.source, like: file.row })),
      file.group && button("Its copies", () => leaveFor({ group: file.group })),
    ),
  );
  paint = () => {
    const now = standing(file, classes);
    [verdict.className, badge.textContent] = [now.isDecided ? `${now.kind} decided` : now.kind, now.title];
    choices.paint(now);
  };
  paint();
  byId("company").replaceChildren();
  if (!dialog.open) dialog.showModal();
  dialog.focus();
  const company = await call(`files/${file.row}/company`).catch(({ message }) => fail(message));
  if (shown !== file || !company) return;
  byId("company").replaceChildren(
    ...strip("Trusted photos of this class", company.trusted, "There are none."),
    ...(can.like ? strip("Nearest neighbours", company.nearest, "There are none.") : []),
  );
}

on("open", () => currentFile() && show(currentFile()));
on("moved", () => dialog.open && currentFile() && show(currentFile()));
on("state", () => dialog.open && paint());
on("edition", () => dialog.close());
on("failure", () =>
  Object.assign(dialog.querySelector(".problem"), { hidden: !store.failure, textContent: store.failure }),
);
dialog.onclose = () => focusCurrent();
byId("earlier").onclick = () => moveTo(store.at - 1);
byId("later").onclick = () => moveTo(store.at + 1);
