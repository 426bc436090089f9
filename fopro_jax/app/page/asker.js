// Asks for a line of text, or for a yes.

import { byId } from "./dom.js";

const [dialog, input] = ["asker", "typed"].map(byId);

// Resolves to the text, or to true if no `value` is given to start from. To null if it is cancelled.
export function ask(title, note, verb, value) {
  byId("asking").textContent = title;
  byId("note").textContent = note;
  byId("confirm").textContent = verb;
  Object.assign(input, { value: value ?? "", hidden: value === undefined, required: value !== undefined });
  dialog.showModal();
  input.select();
  return new Promise((resolve) => {
    input.form.onsubmit = (event) => {
      event.preventDefault();
      resolve(input.hidden || input.value.trim());
      dialog.close();
    };
    dialog.onclose = () => dialog.open || resolve(null);
  });
}
