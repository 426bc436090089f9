// The t-SNE map and the training curves, as SVG.

function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

// Steps of the golden angle keep any number of hues apart.
const colour = (index) => `oklch(${[0.56, 0.72, 0.64][index % 3]} 0.16 ${260 + 137.5 * index})`;

function drawMap() {
  const [width, height, margin] = [1270, 660, 40];
  const order = data.map.filter((mark) => mark[2] === "prototype").map((mark) => mark[3]);
  const svg = shape("svg", { viewBox: `0 0 ${width} ${height}`, role: "img" });
  const names = [];
  for (const [across, down, kind, label, row] of data.map) {
    const [x, y] = [margin + across * (width - 2 * margin), margin + down * (height - 2 * margin)];
    const [fill, name] = [colour(order.indexOf(label)), data.classes[label].name];
    const [tag, attributes] = {
      web: ["circle", { cx: x, cy: y, r: 3.2, fill, opacity: 0.65 }],
      outlier: ["path", { d: `M${x - 3} ${y - 3}l6 6m0 -6l-6 6`, stroke: "#7b8594" }],
      shot: ["path", { d: `M${x} ${y - 7}l6.5 11h-13z`, fill, style: "stroke: var(--ink)" }],
      prototype: ["circle", { cx: x, cy: y, r: 6, fill: "white", stroke: fill, "stroke-width": 4 }],
    }[kind];
    svg.append(shape(tag, attributes, shape("title", {}, data.files[row]?.path ?? name)));
    if (kind === "prototype") {
      const text = shape("text", { x, y: y - 13, "text-anchor": "middle" }, name.length > 30 ? `${name.slice(0, 14)}…${name.slice(-14)}` : name);
      text.onclick = () => showClass(label);
      names.push(text);
    }
  }
  svg.append(...names);
  byId("plot").append(svg);
}

function drawCurve(name, stages) {
  const [left, right, top, bottom] = [50, 296, 8, 112];
  const points = data.history.filter((point) => name in point);
  const values = points.map((point) => point[name]);
  const [low, high] = [Math.min(0, ...values), Math.max(...values, 1e-9)];
  const steps = data.history.at(-1).step;
  const x = (point) => left + ((right - left) * point.step) / steps;
  const y = (point) => bottom - ((bottom - top) * (point[name] - low)) / (high - low);
  const label = (x, y, text) => shape("text", { x, y, "text-anchor": "end" }, text);
  const lines = stages.map((stage, index) => {
    const own = points.filter((point) => point.stage === stage);
    return shape("path", {
      // The closing h0 makes a dot of a stage that logged once.
      d: own.length ? `M${own.map((point) => `${x(point)} ${y(point)}`).join("L")}h0` : "",
      style: `fill: none; stroke: ${colour(index)}; stroke-width: 2; stroke-linecap: round`,
    });
  });
  const svg = shape(
    "svg",
    { viewBox: "0 0 300 130", role: "img" },
    shape("path", { d: `M${left} ${top}V${bottom}H${right}`, fill: "none", stroke: "#c9cfd8" }),
    label(left - 5, top + 6, Number(high.toPrecision(2))),
    label(left - 5, bottom, Number(low.toPrecision(2))),
    label(right, bottom + 14, `step ${count(steps)}`),
    ...lines,
  );
  return element("div", {}, element("h3", {}, name.replaceAll("_", " ")), svg);
}

function drawCurves() {
  const stages = [...new Set(data.history.map((point) => point.stage))];
  const names = new Set(["loss", ...data.history.flatMap(Object.keys)]);
  names.delete("step");
  names.delete("stage");
  byId("stages").append(
    ...stages.map((stage, at) => element("span", { style: `color: ${colour(at)}` }, `━ ${stage}`)),
  );
  byId("charts").append(...[...names].map((name) => drawCurve(name, stages)));
}

drawMap();
if (data.history.length) drawCurves();
