// How one file looks, wherever it is shown.

import { decide } from "./actions.js";
import { button, element, text } from "./dom.js";
import { DROPPED, address, store } from "./store.js";

export function picture(file, size) {
  const image = element("img", { alt: file.path, loading: "lazy", draggable: false });
  image.onerror = () => image.replaceWith(text("span", "absent", "No picture"));
  image.src = address(`pictures/${file.row}/${size}`);
  return image;
}

// A field photo that the user has labelled is a trusted photo of that class.
export function classOf(file) {
  const answer = store.run.answers.get(file.row);
  return file.source === "unlabelled" && answer >= 0 ? answer : file.own;
}

const kindOf = (file, label) => (label === DROPPED ? "outlier" : label === file.own ? "keep" : "relabel");

// The user's answer if there is one, else the method's verdict.
export function standing(file, names = store.run.names) {
  const { answers, withdrawn } = store.run;
  if (file.verdict === "unreadable") return { kind: "unreadable", title: "Unreadable" };
  if (withdrawn.has(file.row)) return { kind: "unreadable", title: "Withdrawn" };
  const isDecided = answers.has(file.row);
  const label = isDecided ? answers.get(file.row) : file.proposed;
  const kind = kindOf(file, label);
  const titles = {
    keep: file.source === "unlabelled" ? ["Confirm", "Confirmed"] : ["Keep", "Kept"],
    outlier: ["Drop", "Dropped"],
    relabel: [`Relabel as ${names[label]}`, `Relabelled as ${names[label]}`],
  }[kind];
  return { kind, isDecided, title: isDecided ? `✓ ${titles[1]}` : `${titles[0]}?` };
}

export function earlierVerdict(file) {
  const label = store.run.changed.get(file.row);
  if (label === undefined) return "";
  if (label === DROPPED) return "was dropped";
  return label === file.own ? "was kept" : `was ${store.run.names[label]}`;
}

// A click on the answer that a file has withdraws it.
export function choiceButtons(file, tabIndex) {
  const labels = [file.source === "unlabelled" ? "Confirm" : "Keep", "Drop", "Relabel"];
  const buttons = [["keep", "keep"], ["drop", "outlier"], ["move", "relabel"]].map(([choice, className], at) => {
    const onclick = () => store.isLoading || decide([file.row], node.ariaPressed === "true" ? "clear" : choice);
    const node = button(labels[at], onclick, { className, tabIndex, disabled: file.verdict === "unreadable" });
    return node;
  });
  const node = text("div", "choices", ...buttons);
  node.paint = ({ kind, isDecided }) => {
    for (const one of buttons) one.ariaPressed = Boolean(isDecided) && one.className === kind;
  };
  return node;
}
