// The model's answer for a photo that is dropped anywhere on the page.

import { byId, element, percent, text } from "./dom.js";
import { call, on, store } from "./store.js";

const MAX_BYTES = 32 * 2 ** 20; // As the server's, which would refuse it only after the upload.
const [dialog, result] = [byId("trial"), byId("prediction")];
let trying = 0;

export const openTrial = () => store.run.can.predict && !dialog.open && dialog.showModal();

function describe({ label, top }) {
  const line = ([name, chance]) =>
    element("li", {}, text("span", "", name), text("small", "", percent(chance)), element("progress", { value: chance }));
  return [text("h2", "", label ?? "Unknown: none of the classes"), element("ol", {}, ...top.map(line))];
}

async function predict(file) {
  if (!file || !store.run.can.predict) return;
  openTrial();
  const ticket = ++trying;
  const image = element("img", { src: URL.createObjectURL(file), alt: file.name });
  image.onload = () => URL.revokeObjectURL(image.src);
  image.onerror = () => image.remove(); // The model reads formats that browsers do not.
  const answer = text("div", "", text("p", "busy", "Looking. The first photo takes longest."));
  result.replaceChildren(image, answer);
  try {
    if (file.size > MAX_BYTES) throw new Error("The limit is 32 MiB. Choose a smaller file.");
    const found = await call("predict", {}, { method: "POST", body: file });
    if (ticket === trying) answer.replaceChildren(...describe(found));
  } catch (error) {
    answer.replaceChildren(text("p", "problem", error.message));
  }
}

on("state", () => (byId("try").hidden = !store.run.can.predict));
byId("try").onclick = openTrial;
byId("upload").onchange = ({ target }) => {
  predict(target.files[0]);
  target.value = ""; // So that the same file can be tried again.
};
addEventListener("paste", ({ clipboardData }) => predict(clipboardData.files[0]));
addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", (event) => {
  event.preventDefault();
  predict(event.dataTransfer.files[0]);
});
