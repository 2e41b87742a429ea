// Opens the built page in headless Chromium, lets it train, and draws digits on it. Then it times the steps of the SIMD
// module and of the scalar one. `scripts/check-platforms web` builds both, and runs this.

import assert from "node:assert/strict";
import { readFile, stat } from "node:fs/promises";
import { createServer } from "node:http";
import { createRequire } from "node:module";
import { basename, extname, resolve } from "node:path";

const { chromium } = createRequire(resolve("target/web-tools/index.js"))("playwright-core");

const MOST_BYTES = 3e6;
const TYPES = { ".html": "text/html", ".js": "text/javascript", ".wasm": "application/wasm" };
const ring = Array.from({ length: 25 }, (_, i) => [128 + 55 * Math.sin(i * 0.262), 128 - 90 * Math.cos(i * 0.262)]);
const DRAWINGS = {
  0: [ring],
  2: [[[70, 70], [100, 35], [150, 40], [165, 85], [130, 150], [70, 220], [190, 220]]],
  3: [[[70, 50], [130, 30], [165, 65], [120, 120], [180, 160], [165, 215], [70, 220]]],
  7: [[[70, 40], [185, 40], [115, 220]], [[90, 130], [195, 130]]],
};

const server = createServer(async (request, response) => {
  const folder = request.url.startsWith("/scalar/") ? "target/web-page-scalar" : "target/web-page";
  const name = basename(request.url) || "index.html";
  response.writeHead(200, { "content-type": TYPES[extname(name)] }).end(await readFile(resolve(folder, name)));
}).listen(0, "127.0.0.1");
const browser = await chromium.launch({ executablePath: process.env.CHROMIUM });
try {
  const page = await browser.newPage();
  await page.goto(`http://127.0.0.1:${server.address().port}/`);
  const status = await page.getByText(/^(Trained|Failed)/).textContent({ timeout: 120_000 });
  console.log(status);
  assert(Number(status.match(/is (\d\.\d+)\.$/)?.[1]) >= 0.97);

  const pad = await page.locator("#pad").boundingBox();
  for (const [digit, strokes] of Object.entries(DRAWINGS)) {
    await page.getByRole("button", { name: "Clear" }).click();
    for (const [first, ...others] of strokes) {
      await page.mouse.move(pad.x + first[0], pad.y + first[1]);
      await page.mouse.down();
      for (const [x, y] of others) await page.mouse.move(pad.x + x, pad.y + y);
      await page.mouse.up();
    }
    assert.equal(await page.locator("#guess").textContent(), `That is a ${digit}.`);
  }
  await page.screenshot({ path: "target/web-tools/page.png", fullPage: true });

  const { size } = await stat("target/web-page/tapegrad_web.wasm");
  console.log(`The module has ${size} bytes.`);
  assert(size < MOST_BYTES);

  const [simd, scalar] = await page.evaluate(async () => {
    const { loadNetwork } = await import("/network.js");
    const load = async (folder) => loadNetwork(await (await fetch(`${folder}/tapegrad_web.wasm`)).arrayBuffer());
    const networks = [await load(""), await load("/scalar")];
    const time = (network) => {
      network.start(0);
      const start = performance.now();
      for (let step = 0; step < 50; step++) network.step();
      return (performance.now() - start) / 50;
    };
    const rounds = Array.from({ length: 7 }, () => networks.map(time));
    return networks.map((_, index) => Math.min(...rounds.map((round) => round[index])));
  });
  console.log(`A step takes ${simd.toFixed(2)} ms with SIMD, and ${(scalar / simd).toFixed(2)} times as long without.`);
} finally {
  await browser.close();
  server.close();
}
