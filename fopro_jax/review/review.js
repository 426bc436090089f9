// The class list, the pictures and the user's corrections. Text reaches the page only as text.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const count = (number) => number.toLocaleString("en");

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}

// From a path to the class that the user gave it, or to "" if they dropped it.
const obeyed = new Map(data.corrected);
const choices = new Map(withStorage((storage) => JSON.parse(storage.getItem(data.id))) ?? obeyed);
const fileAt = new Map(
  Object.values(data.files).filter((file) => file.source === "web").map((file) => [file.path, file]),
);

function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    return null; // A notebook's frame has no storage. Choices then last until the page closes.
  }
}

function choose(changes) {
  for (const [path, label] of changes) {
    if (label === undefined) choices.delete(path);
    else choices.set(path, label);
  }
  withStorage((storage) => storage.setItem(data.id, JSON.stringify([...choices])));
  for (const figure of document.querySelectorAll("figure")) figure.refresh?.();
  showTally();
}

function showTally() {
  const paths = new Set([...obeyed.keys(), ...choices.keys()]);
  const fresh = [...paths].filter((path) => obeyed.get(path) !== choices.get(path)).length;
  byId("corrections").hidden = !paths.size;
  byId("tally").textContent =
    `${count(fresh)} new correction${fresh === 1 ? "" : "s"}` +
    (obeyed.size ? `, ${count(obeyed.size)} obeyed in this run` : "");
}

const verdictOf = (file, label) =>
  label === "" ? "outlier" : label === file?.given_label ? "keep" : "relabel";

// The counterpart of write_csv in data/tables.py.
function correctionsFile() {
  const rows = [["path", "verdict", "label"]];
  for (const [path, label] of choices) rows.push([path, verdictOf(fileAt.get(path), label), label]);
  for (const path of obeyed.keys()) if (!choices.has(path)) rows.push([path, "", ""]);
  const cell = (text) => `"${text.replace(/^(?='*[=+\-@\t\r])/, "'").replaceAll('"', '""')}"`;
  const text = "\ufeff" + rows.map((row) => row.map(cell).join(",") + "\r\n").join("");
  // A lone surrogate stands for a byte of a file name that is not UTF-8.
  const pieces = text
    .split(/([\udc80-\udcff])/u)
    .map((piece, at) => (at % 2 ? Uint8Array.of(piece.charCodeAt(0) - 0xdc00) : piece));
  return new Blob(pieces, { type: "text/csv" });
}

function classMenu(file) {
  const menu = element(
    "select",
    { ariaLabel: "Move to another class", title: "Move to another class" },
    element("option", { value: "" }),
  );
  // Thousands of classes on hundreds of cards would stall the page, so fill it on first use.
  menu.onfocus = menu.onpointerdown = () => {
    if (menu.length === 1) menu.append(...data.classes.map(({ name }) => new Option(name, name)));
  };
  menu.onchange = () => {
    choose([[file.path, menu.value || undefined]]);
    menu.value = "";
  };
  return menu;
}

function buttons(file, figure) {
  const button = (kind, text, label) => {
    const node = element("button", { className: kind }, text);
    node.onclick = () => {
      const isUndo = choices.get(file.path) === label();
      choose([[file.path, isUndo ? undefined : label()]]);
    };
    return [node, label];
  };
  const otherClass = () =>
    [choices.get(file.path), file.label, file.likeliest].find(
      (name) => name && name !== file.given_label,
    );
  const all = [
    button("keep", "Keep", () => file.given_label),
    button("outlier", "Drop", () => ""),
    button("relabel", "", otherClass),
  ];
  const [[keep], [drop], [move]] = all;
  const menu = classMenu(file);
  const row = element("span", { className: "relabel" }, menu);
  figure.refresh = () => {
    const choice = choices.get(file.path);
    figure.className = choice === undefined ? "" : `decided ${verdictOf(file, choice)}`;
    move.title = move.textContent = `→ ${otherClass()}`;
    menu.options[0].text = otherClass() ? "…" : "Move to…";
    if (!otherClass()) move.remove();
    else if (!move.parentNode) row.prepend(move);
    for (const [node, label] of all) {
      node.ariaPressed = choice === label();
      node.classList.toggle("suggested", file.label === label());
    }
  };
  figure.refresh();
  return element("div", { className: "choices" }, keep, drop, row);
}

function card(row, describe) {
  const file = data.files[row];
  const [kind, text, number] = describe(file);
  const title = [file.path, file.reason, file.held_out].filter(Boolean).join("\n");
  const figure = element(
    "figure",
    { title },
    element("img", { src: `data:image/jpeg;base64,${file.jpeg}`, alt: file.path }),
    text && element("figcaption", { className: kind }, element("span", {}, text), number),
  );
  if (file.source === "web") figure.append(buttons(file, figure));
  return figure;
}

const cards = (rows, describe) =>
  element("div", { className: "cards" }, ...rows.map((row) => card(row, describe)));

function part(title, note, rows, describe, action) {
  const heading = element("h3", {}, title, element("small", {}, note), action);
  return element("div", { hidden: !rows.length }, heading, cards(rows, describe));
}

const shown = (rows, total) => (rows.length < total ? `${rows.length} of ` : "") + count(total);

function trustedPart({ shots, shelf }) {
  const describe = (file) => ["outlier", file.verdict !== "keep" && `${file.likeliest}?`];
  return part("Trusted photos", shown(shelf.shots, shots), shelf.shots, describe);
}

// One row at first, so that the doubtful images stay in sight.
function keptPart({ counts, shelf: { kept } }, most = 8) {
  const step = Math.max((kept.length - 1) / (most - 1), 1);
  const rows = kept.slice(0, most).map((_, at) => kept[Math.round(at * step)]);
  const onclick = () => node.replaceWith(keptPart({ counts, shelf: { kept } }, kept.length));
  const node = part(
    "Kept",
    `${shown(rows, counts.keep)}, from the closest to the prototype to the farthest`,
    rows,
    (file) => ["", file.held_out ? "Held out" : "Closeness", file.closeness.toFixed(2)],
    rows.length < kept.length && element("button", { onclick }, `Show ${kept.length}`),
  );
  return node;
}

function doubtfulPart({ counts, shelf: { doubtful } }) {
  const files = doubtful.map((row) => data.files[row]);
  const undecided = () => files.filter((file) => !choices.has(file.path));
  const onclick = () => choose(undecided().map((file) => [file.path, file.label]));
  const verdicts = { keep: "Kept", relabel: "Relabelled", outlier: "Dropped" };
  const flagged = Math.max((counts.relabel ?? 0) + (counts.outlier ?? 0), files.length);
  return part(
    "Doubtful",
    `${shown(files, flagged)}, with the chance that the folder is right. ` +
      "Click the outlined verdict to accept it, or another to override it.",
    doubtful,
    (file) => [file.verdict, verdicts[file.verdict], `${Math.round(100 * file.score)}%`],
    element("button", { onclick }, "Accept the rest"),
  );
}

function showClass(index) {
  const summary = data.classes[index];
  classButtons.forEach((node, at) => (node.ariaCurrent = at === index));
  const absent = "To stay small, this page has no pictures of this class. See labels.csv.";
  byId("shelf").replaceChildren(
    element("h2", {}, summary.name),
    ...summary.troubles.map((text) =>
      element("p", { className: "warning" }, text[0].toUpperCase() + text.slice(1)),
    ),
    ...(summary.shelf
      ? [trustedPart(summary), keptPart(summary), doubtfulPart(summary)]
      : [element("p", { className: "note" }, absent)]),
  );
  if (byId("review").getBoundingClientRect().top < 0) byId("review").scrollIntoView();
}

const classButtons = data.classes.map(({ name, counts, accuracy, troubles }, index) =>
  element(
    "button",
    { title: name, onclick: () => showClass(index) },
    element("span", { className: troubles.length ? "name troubled" : "name" }, name),
    element("small", {}, accuracy !== null && `${Math.round(100 * accuracy)}%`),
    element(
      "span",
      { className: "bar" },
      ...["keep", "relabel", "outlier", "unreadable"].map((verdict) =>
        element("i", { className: verdict, style: `flex: ${counts[verdict] ?? 0}` }),
      ),
    ),
  ),
);

function showGroup([size, rows]) {
  const files = rows.map((row) => data.files[row]);
  const isHeldOut = files.some((file) => file.held_out);
  const title = files[0].leak ? `Copies test image ${files[0].leak}` : `${count(size)} copies`;
  return element(
    "div",
    {},
    element("h3", {}, title, isHeldOut && element("small", {}, "held out")),
    cards(rows, (file) => ["", file.given_label, file.source === "real" && "trusted"]),
  );
}

for (const node of classButtons) byId("classes").append(node);
byId("groups").append(...data.groups.map(showGroup));
byId("search").oninput = ({ target }) => {
  const wanted = target.value.toLowerCase();
  for (const node of classButtons) node.hidden = !node.title.toLowerCase().includes(wanted);
};
byId("download").onclick = () =>
  element("a", { href: URL.createObjectURL(correctionsFile()), download: "corrections.csv" }).click();
for (const link of document.querySelectorAll("[data-class]")) {
  link.onclick = () => showClass(Number(link.dataset.class));
}
showClass(data.first);
showTally();
