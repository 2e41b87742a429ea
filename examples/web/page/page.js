// Trains the network between frames, and then classifies what the visitor draws.

import { CLASSES, SIDE, loadNetwork } from "./network.js";

// Training for longer at a time would make the page jerky.
const MILLISECONDS_PER_FRAME = 12;
// The digits were scanned at 32 by 32, and each pixel counts the ink in a square of 4 by 4.
const SCAN = 32;
const PEN = 4.5;
// They fill the scan's height, and are about this wide.
const WIDEST = 22;

const element = (id) => document.getElementById(id);

async function train(network) {
  const steps = network.start(crypto.getRandomValues(new Uint32Array(1))[0]);
  const curve = element("curve").getContext("2d");
  const { width, height } = curve.canvas;
  curve.strokeStyle = "#1f77b4";
  for (let step = 0; step < steps; ) {
    const deadline = performance.now() + MILLISECONDS_PER_FRAME;
    let loss;
    do {
      loss = network.step();
      curve.lineTo((++step / steps) * width, height * (1 - loss / Math.log(CLASSES)));
    } while (step < steps && performance.now() < deadline);
    curve.clearRect(0, 0, width, height);
    curve.stroke();
    element("status").textContent = `Step ${step} of ${steps}: the loss is ${loss.toFixed(3)}.`;
    await new Promise(requestAnimationFrame);
  }
  element("status").textContent = `Trained. The accuracy on digits it has not seen is ${network.accuracy().toFixed(3)}.`;
}

function paint(context, strokes, pen) {
  context.clearRect(0, 0, context.canvas.width, context.canvas.height);
  Object.assign(context, { lineWidth: pen, lineCap: "round", lineJoin: "round" });
  for (const stroke of strokes) {
    context.beginPath();
    [stroke[0], ...stroke].forEach(([x, y]) => context.lineTo(x, y));
    context.stroke();
  }
}

// Centres and scales the strokes as the training digits were.
function pixelsOf(strokes) {
  const extent = (axis) => {
    const values = strokes.flat().map((point) => point[axis]);
    const [least, most] = [Math.min(...values), Math.max(...values)];
    return { middle: (least + most) / 2, size: Math.max(most - least, 1) };
  };
  const [across, down] = [extent(0), extent(1)];
  const scaleDown = (SCAN - PEN) / down.size;
  const scaleAcross = Math.min(scaleDown, (WIDEST - PEN) / across.size);
  const place = ([x, y]) => [SCAN / 2 + (x - across.middle) * scaleAcross, SCAN / 2 + (y - down.middle) * scaleDown];
  const scan = new OffscreenCanvas(SCAN, SCAN).getContext("2d");
  paint(scan, strokes.map((stroke) => stroke.map(place)), PEN);

  const { data } = scan.getImageData(0, 0, SCAN, SCAN);
  const pixels = new Float32Array(SIDE * SIDE);
  const cell = (position) => Math.floor((position * SIDE) / SCAN);
  for (let at = 0; at < SCAN * SCAN; at++) {
    pixels[cell(Math.floor(at / SCAN)) * SIDE + cell(at % SCAN)] += data[4 * at + 3] / 255;
  }
  return pixels;
}

function listenToPad(network) {
  const pad = element("pad");
  const addMeter = () => element("probabilities").appendChild(document.createElement("li")).appendChild(document.createElement("meter"));
  const meters = Array.from({ length: CLASSES }, addMeter);
  let strokes = [];
  const update = () => {
    paint(pad.getContext("2d"), strokes, (PEN * pad.width) / SCAN / 2);
    const probabilities = strokes.length ? network.classify(pixelsOf(strokes)) : Array(CLASSES).fill(0);
    probabilities.forEach((probability, digit) => (meters[digit].value = probability));
    element("guess").value = strokes.length ? `That is a ${probabilities.indexOf(Math.max(...probabilities))}.` : "";
  };
  pad.onpointerdown = (event) => {
    pad.setPointerCapture(event.pointerId);
    strokes.push([[event.offsetX, event.offsetY]]);
    update();
  };
  pad.onpointermove = (event) => {
    if (!pad.hasPointerCapture(event.pointerId)) return;
    strokes.at(-1).push([event.offsetX, event.offsetY]);
    update();
  };
  element("clear").onclick = () => {
    strokes = [];
    update();
  };
}

try {
  const network = await loadNetwork(await (await fetch("tapegrad_web.wasm")).arrayBuffer());
  const trained = train(network);
  listenToPad(network);
  await trained;
} catch (error) {
  element("status").textContent = `Failed: ${error.message}`;
}
