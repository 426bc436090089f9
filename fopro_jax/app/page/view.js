// Which files are shown: the heading, the filters and the search.

import { update } from "./actions.js";
import { ask } from "./asker.js";
import { byId, count } from "./dom.js";
import { drawPage, focusCurrent } from "./grid.js";
import { call, emit, fail, firstView, go, homeView, loadFiles, on, store } from "./store.js";

const filters = byId("filters");
const TYPING_MS = 300;
const SOURCES = {
  web: ["Web files", "Each shows its folder, the chance that the folder is right, and the verdict."],
  real: ["Trusted photos", "Drop those that do not show their class. They judge the web files."],
  unlabelled: ["Unlabelled photos", "Each shows its likeliest class. One that you confirm or relabel becomes trusted."],
};
let [loading, typing] = [0, undefined];

function heading({ page, truth, answer, source, only, words, like, group, label, reason, verdict, kind }, fitting) {
  const { classes, badQueries } = store.run;
  const [name, searched] = [classes[label], source === "web" && verdict === "keep" ? "Kept web files" : (SOURCES[source]?.[0] ?? "Files")];
  const howMany = "The closest come first. Set how many, or Shift-click the last that belongs.";
  if (page === "overview") return ["How good the model is", ""];
  if (page) {
    const title = `${classes[truth] ?? "Test photos"} taken for ${classes[answer] ?? "another class"}`;
    return [title, "The surest mistakes come first, each beside the training images that pulled it there. Test photos never train."];
  }
  if (words && !fitting) return [`No ${searched.toLowerCase()} show “${words}”`, "Try other words or another source, or set how many of the closest to show."];
  if (words) return [`${searched} that show “${words}”`, `About ${count(fitting)} fit. ${howMany}`];
  if (like) return [`${searched} like ${store.files.get(Number(like)).path}`, howMany];
  if (kind) return ["A new kind of thing?", "These field photos are alike, and fit no class. Make a class of all, or of those that you select."];
  if (only === "changed") return ["Changed by your corrections", "Verdicts that changed when you last applied."];
  if (only === "asking" && source === "web") {
    return ["Worth a look", "Corrections of these would help most. Skip those that you are unsure of, then apply."];
  }
  if (only === "asking") return ["Worth labelling", SOURCES.unlabelled[1]];
  if (group) return [Number(group) ? "A group of copies" : "Copies", "Copies of a picture lie side by side, and count once."];
  if (reason === "Bad query" && name) {
    const other = classes[badQueries.find(([at]) => at === Number(label))?.[2]];
    return [`A bad query in ${name}`, other ? `Most files of this folder look like ${other}.` : "Many files of this folder that show something else."];
  }
  const [title, lede] = SOURCES[source] ?? ["All files", ""];
  return [name ? `${title}: ${name}` : title, lede];
}

// `store.view` follows only once the rows have come.
const askedView = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1) || homeView()));

async function show() {
  const ticket = ++loading;
  const at = history.state?.at ?? 0; // A late drawing of the last view may overwrite it.
  const view = askedView();
  setLoading(true);
  if (view.words) byId("lede").textContent = "Searching. New words take a few seconds.";
  try {
    const [{ rows, fitting }] = await Promise.all([view.page ? { rows: [] } : call("rows", view), view.like && loadFiles([Number(view.like)])]);
    if (ticket !== loading) return;
    Object.assign(store, { view, rows, selected: new Set(), at: Math.max(0, Math.min(at, rows.length - 1)) });
    document.body.classList.toggle("sheet", Boolean(view.page));
    byId("sheet").hidden = !view.page;
    byId("sheet").replaceChildren();
    [byId("title").textContent, byId("lede").textContent] = heading(view, fitting);
    const isSearch = Boolean(view.words || view.like);
    for (const field of filters.elements) {
      if (!(field === document.activeElement && typing)) field.value = view[field.name] ?? "";
    }
    filters.elements.source.hidden = !isSearch;
    Object.assign(byId("unwanted"), { hidden: !(view.words && fitting && view.source === "web"), textContent: "Leave out all such files" });
    byId("most").hidden = !isSearch;
    filters.elements.sort.hidden = isSearch || view.only === "asking";
    filters.elements.decided.hidden = view.only === "asking";
    byId("words").value = view.words ?? "";
    emit("shown");
    await drawPage();
    byId("scroller").scrollTop = 0;
    if (document.activeElement === document.body || store.at) focusCurrent({ preventScroll: !store.at });
  } catch (error) {
    fail(error.message);
    if (ticket !== loading) return;
    Object.assign(store, { rows: [], selected: new Set(), at: 0 }); // They were another view's.
    await drawPage();
  } finally {
    if (ticket === loading && !typing) setLoading(false);
  }
}

function setLoading(isLoading) {
  store.isLoading = byId("grid").ariaBusy = isLoading;
  emit("busy");
}

function filterBy({ name, value }) {
  typing = clearTimeout(typing);
  go({ ...askedView(), [name]: value });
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
// What is typed counts at once, so that the buttons never act on the files from before it.
filters.oninput = ({ target }) => {
  if (target.tagName === "SELECT") return filterBy(target);
  setLoading(true);
  clearTimeout(typing);
  typing = setTimeout(filterBy, TYPING_MS, target);
};
byId("unwanted").onclick = async () => {
  const { words } = store.view;
  const note = "The run is judged again with these words as --not. Add that option to your command too.";
  if (await ask(`Leave out files that show “${words}”?`, note, "Leave them out")) update({ unwanted: words });
};
filters.onsubmit = (event) => event.preventDefault();
byId("search").onsubmit = (event) => {
  event.preventDefault();
  byId("words").blur();
  const source = store.view.source ?? firstView().source;
  // Of web files, those that are still kept are the ones to look through.
  go({ source, words: byId("words").value.trim(), verdict: source === "web" ? "keep" : "" });
};
