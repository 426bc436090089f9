// Asks for a class. Arrows only choose; Enter or a click moves.

import { byId, counted, element } from "./dom.js";
import { store } from "./store.js";

const MOST_SHOWN = 200;
const [dialog, input, list] = ["mover", "wanted", "targets"].map(byId);

// Resolves to the class's index, or to null.
export function pickClass(rows) {
  const { classes } = store.run;
  const suggested = rows.length === 1 ? store.files.get(rows[0])?.likeliest : -1;
  let [options, current] = [[], 0];

  function point(at) {
    current = Math.max(0, Math.min(at, options.length - 1));
    options.forEach((option, place) => (option.ariaSelected = place === current));
    options[current]?.scrollIntoView({ block: "nearest" });
    input.setAttribute("aria-activedescendant", options[current]?.id ?? "");
  }

  byId("moving").textContent = `Relabel ${counted(rows.length, "file")} as`;
  input.value = "";
  dialog.showModal();
  return new Promise((resolve) => {
    const finish = (label) => {
      dialog.close();
      resolve(label);
    };
    input.oninput = () => {
      const wanted = input.value.trim().toLowerCase();
      const rank = (label) => (wanted ? classes[label].toLowerCase() === wanted : label === suggested);
      options = [...classes.keys()]
        .filter((label) => classes[label].toLowerCase().includes(wanted))
        .sort((a, b) => rank(b) - rank(a))
        .slice(0, MOST_SHOWN)
        .map((label) =>
          element("li", { id: `class-${label}`, role: "option", onclick: () => finish(label) }, classes[label]),
        );
      list.replaceChildren(...options);
      point(0);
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
