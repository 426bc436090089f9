// The side bar: the estimate, the views and the classes. It is one stop for Tab.

import { byId, button, count, element, percent, text } from "./dom.js";
import { focusCurrent } from "./grid.js";
import { firstView, go, on, store } from "./store.js";

const VERDICTS = ["keep", "relabel", "outlier", "unreadable"];
const places = byId("places");
const links = () => [...places.querySelectorAll("button")];
const key = ({ page, kind, source, only, label, reason, group, words, like }) =>
  [page, kind, source, only, label, reason === "Bad query", group, words, like].join();

function link(name, view, size, ...more) {
  const onclick = () => {
    showMenu(false);
    node.blur(); // The files take the focus once they have come.
    go(view);
  };
  const node = button("", onclick, { tabIndex: -1, ariaCurrent: key(view) === key(store.view) });
  node.append(text("span", "", name), text("small", "", size && count(size)), ...more.filter(Boolean));
  return node;
}

function meter(counts) {
  const parts = VERDICTS.map((verdict) => text("i", verdict));
  parts.forEach((part, at) => (part.style.flex = counts[at]));
  return text("span", "meter", ...parts);
}

function draw() {
  const { names, counts, sources, badQueries, copies, changed, quality, newKinds, run } = store.run;
  const accuracy = quality.test ?? quality.estimate;
  const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
  const totals = VERDICTS.map((_, at) => sum(counts.map((own) => own[at])));
  const figure = (at, title) => text("span", VERDICTS[at], text("strong", "", count(totals[at])), title);
  byId("estimate").replaceChildren(
    element("p", { className: "run", title: run }, run.split(/[\\/]/).at(-1)),
    ...(sources.web ? [text("p", "totals", figure(0, "kept"), figure(1, "relabelled"), figure(2, "dropped")), meter(totals)] : []),
    accuracy
      ? text("p", "accuracy", text("strong", "", percent(accuracy.value, 1)), quality.test ? " test accuracy " : " estimated accuracy ",
          text("small", "", accuracy.interval.map((end) => percent(end)).join(" to ")))
      : "",
  );
  const focused = links().indexOf(document.activeElement);
  const parts = [
    link("Overview", { page: "overview" }),
    quality.hasMistakes && link("Mistakes", { page: "mistakes" }),
    sources.web && link("Worth a look", { source: "web", only: "asking" }),
    changed.size && link("Changed by your corrections", { only: "changed" }, changed.size),
    sources.web && link("All web files", { source: "web" }, sources.web),
    copies && link("Copies", { group: 0 }, copies),
    sources.real && link("Trusted photos", { source: "real" }, sources.real),
    sources.unlabelled && link("Worth labelling", { source: "unlabelled", only: "asking" }),
    sources.unlabelled && link("Unlabelled photos", { source: "unlabelled" }, sources.unlabelled),
    ...newKinds.map((size, kind) => link("A new kind of thing?", { source: "unlabelled", kind }, size)),
    badQueries.length && text("h3", "", "Bad queries"),
    ...badQueries.map(([label, size]) => link(names[label], { source: "web", label, reason: "Bad query" }, size)),
    text("h3", "", "Classes"),
    ...names.map((name, label) => link(name, { source: firstView().source, label }, sum(counts[label]), sources.web && meter(counts[label]))),
  ];
  places.replaceChildren(...parts.filter(Boolean));
  stop().tabIndex = 0;
  links()[focused]?.focus({ preventScroll: true });
}

const stop = () => places.querySelector("[aria-current=true]") ?? links()[0];

function showMenu(isOpen) {
  byId("menu").ariaExpanded = isOpen;
  document.body.classList.toggle("menu", isOpen);
}

export function focusSide() {
  showMenu(true);
  stop().focus();
}

places.onkeydown = (event) => {
  const all = links();
  const at = all.indexOf(event.target);
  const next = { ArrowDown: at + 1, ArrowUp: at - 1, Home: 0, End: all.length - 1 }[event.key];
  if (next === undefined && event.key !== "Escape") return;
  event.preventDefault();
  event.stopPropagation();
  if (next !== undefined) return all[next]?.focus();
  showMenu(false);
  focusCurrent();
};
byId("menu").onclick = () => showMenu(byId("menu").ariaExpanded !== "true");
on("view", () => showMenu(false));
on("state", draw);
on("shown", draw);
