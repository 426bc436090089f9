// Which files are shown: the heading, the filters and the search.

import { byId } from "./dom.js";
import { drawPage, focusCurrent } from "./grid.js";
import { call, emit, fail, firstView, go, loadFiles, on, store } from "./store.js";

const filters = byId("filters");
const SOURCES = {
  web: ["Web files", "Each shows its folder, the chance that the folder is right, and the verdict."],
  real: ["Trusted photos", "Drop those that do not show their class. They judge the web files."],
  unlabelled: ["Unlabelled photos", "Each shows its likeliest class. One that you confirm or relabel becomes trusted."],
};
let loading = 0;

function heading({ source, only, words, like, group, label, reason }) {
  const name = store.run.classes[label];
  const howMany = "The closest come first. Set how many, or Shift-click the last that belongs.";
  if (words) return [`Files that show “${words}”`, howMany];
  if (like) return [`Files like ${store.files.get(Number(like)).path}`, howMany];
  if (only === "changed") return ["Changed by your corrections", "Verdicts that changed when you last applied."];
  if (only === "asking" && source === "web") {
    return ["Worth a look", "Corrections of these would help most. Skip those that you are unsure of, then apply."];
  }
  if (only === "asking") return ["Worth labelling", SOURCES.unlabelled[1]];
  if (group) return [Number(group) ? "A group of copies" : "Copies", "Copies of a picture lie side by side, and count once."];
  if (reason === "Bad query" && name) return [`A bad query in ${name}`, "Many files of this folder that show something else."];
  const [title, lede] = SOURCES[source] ?? ["All files", ""];
  return [name ? `${title}: ${name}` : title, lede];
}

async function show() {
  const ticket = ++loading;
  const view = Object.fromEntries(new URLSearchParams(location.hash.slice(1) || firstView()));
  byId("grid").ariaBusy = true;
  if (view.words) byId("lede").textContent = "Searching. New words take a few seconds.";
  try {
    const [{ rows }] = await Promise.all([call("rows", view), view.like && loadFiles([Number(view.like)])]);
    if (ticket !== loading) return;
    Object.assign(store, { view, rows, selected: new Set(), at: 0 });
    [byId("title").textContent, byId("lede").textContent] = heading(view);
    const isSearch = Boolean(view.words || view.like);
    for (const field of filters.elements) field.value = view[field.name] ?? "";
    byId("most").hidden = !isSearch;
    filters.elements.sort.hidden = isSearch || view.only === "asking";
    filters.elements.decided.hidden = view.only === "asking";
    byId("words").value = view.words ?? "";
    emit("shown");
    await drawPage();
    byId("scroller").scrollTop = 0;
    if (document.activeElement === document.body) focusCurrent({ preventScroll: true });
  } catch (error) {
    fail(error.message);
  } finally {
    if (ticket === loading) byId("grid").ariaBusy = false;
  }
}

on("edition", (isUpdate) => {
  const { names, reasons, can } = store.run;
  const { label, reason } = filters.elements;
  label.replaceChildren(new Option("Any class", ""), ...names.map((name, at) => new Option(name, at)));
  reason.replaceChildren(new Option("Any reason", ""), ...reasons.map((name) => new Option(name)));
  byId("search").hidden = !can.words;
  Object.assign(store, { files: new Map(), rows: [], selected: new Set() });
  byId("grid").replaceChildren();
  // The rows and classes in the address belong to the earlier files.
  if (isUpdate) history.replaceState(null, "", "#");
  show();
});
on("view", show);
addEventListener("popstate", () => emit("view"));
filters.onchange = ({ target }) => go({ ...store.view, [target.name]: target.value });
filters.onsubmit = (event) => event.preventDefault();
byId("search").onsubmit = (event) => {
  event.preventDefault();
  byId("words").blur();
  go({ source: store.view.source ?? firstView().source, words: byId("words").value.trim() });
};
