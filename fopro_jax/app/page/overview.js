// The first screen: how good the model is, where it is weak, and what can be done about that.

import { update } from "./actions.js";
import { ask } from "./asker.js";
import { button, byId, count, counted, element, percent, text } from "./dom.js";
import { pickClass } from "./mover.js";
import { go, on, store } from "./store.js";

const MOST_CLASSES = 30;
let showsAll = false;

function tile(title, figure, absent, photos) {
  if (!figure) return text("div", "tile", text("span", "soft", title), text("p", "", absent));
  const { value, interval } = figure;
  return text(
    "div",
    "tile",
    text("span", "soft", title),
    text("strong", "", percent(value, 1)),
    text("span", "soft", `${interval.map((end) => percent(end)).join(" to ")}, on ${count(figure.photos)} ${photos}`),
  );
}

const section = (title, ...children) => element("section", { ariaLabel: title }, text("h3", "", title), ...children);
const line = (...children) => text("li", "", ...children);

export async function makeClass(rows = []) {
  const note = rows.length
    ? `${counted(rows.length, "file")} will be its examples.`
    : "The model learns it from its name. Relabel photos as it to do better.";
  const name = await ask("A new class", note, "Make the class", "");
  if (name) update({ name, action: "add", rows });
}

async function edit(label, action) {
  const { classes, counts } = store.run;
  const [name, files] = [classes[label], counted(counts[label].reduce((a, b) => a + b), "web file")];
  if (action === "rename") {
    const typed = await ask(`Rename ${name}`, "Its folder keeps its name.", "Rename", name);
    if (typed && typed !== name) update({ name, action, label: typed });
  } else if (action === "merge") {
    const into = await pickClass(`Merge ${name}, with its ${files}, into`, { without: label });
    if (into !== null) update({ name, action, label: classes[into] });
  } else if (await ask(`Remove ${name}?`, `Its ${files} and its photos leave the run. They stay on your disk.`, "Remove")) {
    update({ name, action });
  }
}

function classLine({ label, accuracy, confidence, photos, trusted }) {
  const { classes, names, quality } = store.run;
  const name = names[label];
  const figure =
    accuracy !== null
      ? `${percent(accuracy)}${photos ? ` of ${count(photos)}` : ""} right`
      : confidence !== null && `${percent(confidence)} sure`;
  const view = accuracy < 1 && accuracy !== null && quality.hasMistakes ? { page: "mistakes", truth: label } : { label };
  const action = (title) => button(title, () => edit(label, title.toLowerCase()), { ariaLabel: `${title} ${classes[label]}` });
  return line(
    button(name, () => go(view), { className: "quiet", title: classes[label] }),
    text("small", "", [figure, `${count(trusted)} trusted`].filter(Boolean).join(" · ")),
    text("span", "choices", ...["Rename", "Merge", "Remove"].map(action)),
  );
}

function editLine([name, [action, label]]) {
  const said = { add: "was added", remove: "was removed", rename: `is now ${label}`, merge: `is merged into ${label}` };
  const withdraw = () => update({ name, action: "" });
  return line(text("span", "", `${name} ${said[action]}`), button("Withdraw", withdraw, { ariaLabel: `Withdraw: ${name}` }));
}

function stateLine(state) {
  const figures = [["test", state.test_accuracy], ["estimate", state.estimated_accuracy]]
    .filter(([, value]) => value !== undefined)
    .map(([title, value]) => `${title} ${percent(value, 1)}`);
  const when = state.time ? new Date(state.time).toLocaleString("en", { month: "short", day: "numeric", hour: "numeric", minute: "2-digit" }) : "Earlier";
  return line(text("span", "", when), text("small", "", [...figures, counted(state.corrections ?? 0, "correction")].join(" · ")));
}

async function addFolder() {
  const note = "The path of a folder on the machine that runs this app. Its photos need no labels, and are only read.";
  const folder = await ask("Add field photos", note, "Add", "");
  if (folder) update({ folder });
}

function draw() {
  if (store.view.page !== "overview") return;
  const { quality, names, newKinds, edits, can } = store.run;
  const { test, estimate, teacher, change, classes, confusions, states, hasMistakes } = quality;
  const shown = showsAll ? classes : classes.slice(0, MOST_CLASSES);
  const confusion = ([truth, answer, size]) => {
    const title = `${names[truth]} taken for ${names[answer]}`;
    const open = () => go({ page: "mistakes", truth, answer });
    return line(hasMistakes ? button(title, open, { className: "quiet" }) : text("span", "", title), text("small", "", counted(size, "photo")));
  };
  const kind = (size, at) =>
    text(
      "div",
      "notice",
      text("span", "", `${count(size)} field photos are alike, and fit no class.`),
      button("Look at them", () => go({ source: "unlabelled", kind: at })),
    );
  const parts = [
    text(
      "div",
      "tiles",
      tile("Test accuracy", test, "Unmeasured. Train with --test photos to see the mistakes.", "test photos"),
      tile("Estimated accuracy", estimate, "Trusted photos would give an estimate.", "held-out trusted photos"),
      teacher && text("div", "tile", text("span", "soft", "Its teacher"), text("strong", "", percent(teacher, 1))),
    ),
    change && element("p", { id: "change", className: "notice" }, `Since the last state: ${change}`),
    ...newKinds.map(kind),
    text("p", "bar", can.predict && button("Add field photos", addFolder), can.words && button("Add a class", () => makeClass())),
    text(
      "div",
      "columns",
      section(
        "Classes, the weakest first",
        text("ul", "lines", ...shown.map(classLine)),
        shown.length < classes.length && button(`Show all ${count(classes.length)}`, () => draw((showsAll = true))),
      ),
      text(
        "div",
        "",
        confusions.length && section("Commonest mistakes", text("ul", "lines", ...confusions.map(confusion))),
        edits.length && section("Your changes to the classes", text("ul", "lines", ...edits.map(editLine))),
        states.length > 1 && section("History", text("ul", "lines", ...states.toReversed().map(stateLine))),
      ),
    ),
  ];
  byId("sheet").replaceChildren(...parts.filter(Boolean));
}

on("shown", draw);
on("judgement", draw);
