// Mistaken test photos, each beside the training images that pulled it to the wrong class.

import { show } from "./detail.js";
import { button, byId, count, element, percent, text } from "./dom.js";
import { choiceButtons, picture, standing } from "./file.js";
import { call, fail, on, store } from "./store.js";

let [painters, drawing] = [[], 0];

function pullCard(file) {
  const [badge, choices] = [text("strong", "badge"), choiceButtons(file, 0)];
  const open = button(picture(file, "small"), () => show(file), { className: "frame", title: file.path });
  const node = element("li", { ariaLabel: file.path }, open, text("p", "name", file.source === "web" ? "Web file" : "Trusted photo"), text("p", "why", badge), choices);
  painters.push(() => {
    const now = standing(file);
    [node.className, badge.textContent] = [now.isDecided ? `${now.kind} decided` : now.kind, now.title];
    choices.paint(now);
  });
  return node;
}

function mistakeRow({ path, content, truth, answer, confidence, files }) {
  const { names } = store.run;
  const photo = element(
    "li",
    { className: "tested", title: path },
    text("div", "frame", picture({ path, row: `test/${content}` }, "small")),
    text("p", "name", `Test photo of ${names[truth]}`),
    text("p", "why", `Taken for ${names[answer]}, ${percent(confidence)} sure`),
  );
  return element("ul", { className: "cards", ariaLabel: `Mistake: ${path}` }, photo, ...files.map(pullCard));
}

async function draw() {
  const ticket = ++drawing;
  painters = [];
  if (store.view.page !== "mistakes") return;
  const { mistakes, total } = await call("mistakes", store.view);
  if (ticket !== drawing) return;
  const rest = total > mistakes.length ? `test_predictions.csv lists ${count(total - mistakes.length)} more.` : "";
  byId("sheet").replaceChildren(...mistakes.map(mistakeRow), text("p", "soft", total ? rest : "There are none."));
  paint();
}

const paint = () => painters.forEach((painter) => painter());
for (const name of ["shown", "judgement"]) on(name, () => draw().catch(({ message }) => fail(message)));
on("state", paint);
