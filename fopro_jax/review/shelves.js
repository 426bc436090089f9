// The class list and the pictures. Text reaches the page only as text.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const count = (number) => number.toLocaleString("en");

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}

function card(row, describe, file = data.files[row]) {
  const [kind, text, number] = describe(file);
  const title = [file.path, file.reason, file.held_out].filter(Boolean).join("\n");
  return element(
    "figure",
    { title },
    element("img", { src: `data:image/jpeg;base64,${file.jpeg}`, alt: file.path }),
    text && element("figcaption", { className: kind }, element("span", {}, text), number),
    element("small", {}, file.path),
    file.reason && element("small", { className: "reason" }, file.reason),
  );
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
    `${shown(rows, counts.keep ?? 0)}, from the closest to the prototype to the farthest`,
    rows,
    (file) => ["", file.held_out ? "Held out" : "Closeness", file.closeness.toFixed(2)],
    rows.length < kept.length && element("button", { onclick }, `Show ${kept.length}`),
  );
  return node;
}

function doubtfulPart({ counts, shelf: { doubtful } }) {
  const verdicts = { keep: "Kept", relabel: "Relabelled", outlier: "Dropped" };
  const flagged = Math.max((counts.relabel ?? 0) + (counts.outlier ?? 0), doubtful.length);
  return part(
    "Doubtful",
    `${shown(doubtful, flagged)}, with the chance that the folder is right`,
    doubtful,
    (file) => [file.verdict, verdicts[file.verdict], `${Math.round(100 * file.score)}%`],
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
  const title = files[0].leak ? `Copies test photo ${files[0].leak}` : `${count(size)} copies`;
  return element(
    "div",
    {},
    element("h3", {}, title, isHeldOut && element("small", {}, "held out")),
    cards(rows, (file) => ["", file.given_label, file.source === "real" && "trusted"]),
  );
}

function showMistake(photo) {
  const pulls = cards(photo.pulls, (file) => ["", file.source === "web" ? "Web file" : "Trusted photo"]);
  pulls.prepend(card(null, () => ["outlier", "Test photo", `${Math.round(100 * photo.confidence)}%`], photo));
  return element("div", {}, element("h3", {}, `${photo.true_label} taken for ${photo.label}`), pulls);
}

byId("wrong").append(...data.mistakes.map(showMistake));
for (const node of classButtons) byId("classes").append(node);
byId("groups").append(...data.groups.map(showGroup));
byId("search").oninput = ({ target }) => {
  const wanted = target.value.toLowerCase();
  for (const node of classButtons) node.hidden = !node.title.toLowerCase().includes(wanted);
};
for (const link of document.querySelectorAll("[data-class]")) {
  link.onclick = () => showClass(Number(link.dataset.class));
}
showClass(data.first);
