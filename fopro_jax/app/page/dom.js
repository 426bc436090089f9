// Text reaches the page only as text.

export const byId = (id) => document.getElementById(id);
export const count = (number) => number.toLocaleString("en");
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const percent = (share, digits = 0) => `${(100 * share).toFixed(digits)}%`;

export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}

export const text = (tag, className, ...children) => element(tag, { className }, ...children);
export const button = (label, onclick, properties) =>
  element("button", { type: "button", onclick, ...properties }, label);

// Long names lose their middle, unless two of them would then look the same.
export function shorten(names) {
  const short = names.map((name) => {
    const letters = [...name];
    return letters.length > 36 ? [...letters.slice(0, 17), "…", ...letters.slice(-17)].join("") : name;
  });
  return short.map((name, at) => (short.indexOf(name) === short.lastIndexOf(name) ? name : names[at]));
}
