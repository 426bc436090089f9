// Classifies the camera, or a chosen photo. `ort`, `runtime` and `model` come from the other scripts.
"use strict";

const byId = (id) => document.getElementById(id);
const [video, photo] = [byId("camera"), byId("photo")];
const LONGEST_SIDE = 1024; // The model resizes further. A canvas does this first step faster.
const frame = document.createElement("canvas");
let session, stream;
let turn = Promise.resolve(); // A session takes one picture at a time.

function decode(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return bytes;
}

function draw(canvas, source, width, height) {
  const scale = Math.min(1, LONGEST_SIDE / Math.max(width, height));
  [canvas.width, canvas.height] = [width, height].map((side) => Math.ceil(side * scale));
  const context = canvas.getContext("2d", { willReadFrequently: true });
  Object.assign(context, { fillStyle: "white", imageSmoothingQuality: "high" });
  context.fillRect(0, 0, canvas.width, canvas.height); // Training saw transparency as white.
  context.drawImage(source, 0, 0, canvas.width, canvas.height);
  return context.getImageData(0, 0, canvas.width, canvas.height);
}

function classify({ data, width, height }) {
  const rgb = new Uint8Array(3 * width * height);
  for (let from = 0, to = 0; to < rgb.length; from += 4, to += 3) {
    rgb[to] = data[from];
    rgb[to + 1] = data[from + 1];
    rgb[to + 2] = data[from + 2];
  }
  const images = new ort.Tensor("uint8", rgb, [1, height, width, 3]);
  const answer = turn.then(() => session.run({ images }));
  turn = answer.catch(() => {});
  return answer;
}

function show({ probabilities, unknown }) {
  const ranked = [...probabilities.data.entries()].sort((a, b) => b[1] - a[1]).slice(0, 3);
  const label = unknown.data[0] ? "unknown" : model.names[ranked[0][0]];
  if (byId("label").textContent !== label) byId("label").textContent = label;
  byId("label").className = unknown.data[0] ? "unknown" : "";
  const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
  byId("top").replaceChildren(
    ...ranked.map(([place, value]) => {
      const line = make("li");
      const [name, share] = [model.names[place], `${Math.round(100 * value)}%`];
      line.append(make("span", { textContent: name }), make("progress", { value }), make("span", { textContent: share }));
      return line;
    }),
  );
}

function reset(label) {
  stream?.getTracks().forEach((track) => track.stop());
  stream = null;
  video.hidden = photo.hidden = true;
  Object.assign(byId("label"), { textContent: label, className: "" });
  for (const id of ["top", "problem", "rate"]) byId(id).replaceChildren();
  byId("start").textContent = "Use the camera";
}

function fail(message) {
  reset("");
  byId("problem").textContent = message;
}

async function watch() {
  reset("Starting the camera…");
  if (!navigator.mediaDevices) return fail("A browser lends its camera only to a page on https or localhost.");
  byId("start").disabled = true;
  const own = await navigator.mediaDevices
    .getUserMedia({ video: { facingMode: "environment", width: { ideal: 640 } } })
    .finally(() => (byId("start").disabled = false));
  stream = video.srcObject = own;
  video.hidden = false;
  byId("start").textContent = "Stop the camera";
  await video.play();
  let [frames, since] = [0, performance.now()];
  while (stream === own) {
    const answer = await classify(draw(frame, video, video.videoWidth, video.videoHeight));
    if (stream !== own) break;
    show(answer);
    frames += 1;
    const elapsed = performance.now() - since;
    if (elapsed >= 1000) {
      byId("rate").textContent = `· ${Math.round((1000 * frames) / elapsed)} frames a second`;
      [frames, since] = [0, performance.now()];
    }
    await new Promise((resolve) => video.requestVideoFrameCallback(resolve));
  }
}

async function look(file) {
  reset("Looking…");
  const picture = await createImageBitmap(file);
  photo.hidden = false;
  show(await classify(draw(photo, picture, picture.width, picture.height)));
}

async function load() {
  const mjs = `data:text/javascript;base64,${runtime.glue}`;
  Object.assign(ort.env.wasm, { numThreads: 1, wasmBinary: decode(runtime.wasm), wasmPaths: { mjs, wasm: "unused" } });
  session = await ort.InferenceSession.create(decode(model.onnx));
  document.title = model.run || document.title;
  byId("start").disabled = byId("choose").disabled = false;
  reset("Ready");
}

byId("start").onclick = ({ detail }) => {
  if (detail > 1) return; // A double-click would start the camera and stop it.
  if (stream) reset("Ready");
  else watch().catch(({ message }) => fail(`The camera did not start: ${message}. Allow it, or choose a photo.`));
};
byId("choose").onclick = () => byId("file").click();
byId("file").onchange = ({ target }) => {
  const [file] = target.files;
  target.value = ""; // So that the same file can be chosen again.
  if (file) look(file).catch(() => fail("This browser cannot read that file. Try a JPEG or a PNG."));
};
load().catch(({ message }) => fail(`The model did not load: ${message}`));
