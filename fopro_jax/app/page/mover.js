// Asks for a class. Arrows only choose; Enter or a click moves.

import { byId, element } from "./dom.js";
import { store } from "./store.js";

const MOST_SHOWN = 200;
const [dialog, input, list] = ["mover", "wanted", "targets"].map(byId);

// As on the command line, case, spacing, underscores and Unicode form do not matter.
const keyOf = (name) => name.normalize("NFKC").toLowerCase().replace(/[\s_]+/g, "");

// Resolves to the class's index, or to null. With `rows`, also to the { name } of a new class.
export function pickClass(title, { rows, without }) {
  const { classes } = store.run;
  const keys = classes.map(keyOf);
  const votes = classes.map(() => 0);
  for (const row of rows ?? []) votes[store.files.get(row)?.likeliest] += 1;
  const suggested = rows ? votes.indexOf(Math.max(...votes)) : -1;
  let [options, current] = [[], 0];

  function point(at) {
    current = Math.max(0, Math.min(at, options.length - 1));
    options.forEach((option, place) => (option.ariaSelected = place === current));
    options[current]?.scrollIntoView({ block: "nearest" });
    input.setAttribute("aria-activedescendant", options[current]?.id ?? "");
  }

  byId("moving").textContent = title;
  input.value = "";
  dialog.showModal();
  return new Promise((resolve) => {
    const finish = (label) => {
      dialog.close();
      resolve(label);
    };
    input.oninput = () => {
      const wanted = keyOf(input.value);
      const rank = (label) => (wanted ? keys[label] === wanted : label === suggested);
      options = [...classes.keys()]
        .filter((label) => label !== without && keys[label].includes(wanted))
        .sort((a, b) => rank(b) - rank(a))
        .slice(0, MOST_SHOWN)
        .map((label) =>
          element("li", { id: `class-${label}`, role: "option", onclick: () => finish(label) }, classes[label]),
        );
      const found = options.length;
      if (rows && wanted && !keys.includes(wanted)) {
        const name = input.value.trim();
        options.push(element("li", { id: "class-new", role: "option", onclick: () => finish({ name }) }, `Make a new class “${name}”`));
      }
      list.replaceChildren(...options);
      // A slip of the finger and Enter must not make a class.
      if (found) point(0);
      else current = -1;
    };
    input.onkeydown = (event) => {
      const step = { ArrowDown: 1, ArrowUp: -1, Enter: 0 }[event.key];
      if (step === undefined) return;
      event.preventDefault();
      event.stopPropagation();
      if (step) point(current + step);
      else options[current]?.click();
    };
    dialog.onclose = () => dialog.open || resolve(null);
    input.oninput();
  });
}
