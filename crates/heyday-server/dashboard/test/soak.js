// node test/soak.js [MINUTES]: the page's memory while it shows the demo, with a visit to a trend every five minutes.

import { Server, launch } from "./harness.js";

const [server, browser] = [await new Server("--demo").start(), await launch()];
const page = await browser.newPage();
const tools = await page.context().newCDPSession(page);
await tools.send("Performance.enable");
await page.goto(server.url);
console.log("minute\theap MB\tnodes\tlisteners");
for (let minute = 5; minute <= Number(process.argv[2] ?? 60); minute += 5) {
  await page.locator(".hot .name a").first().click();
  await page.locator("canvas").waitFor();
  await page.goBack();
  await page.waitForTimeout(300_000);
  await tools.send("HeapProfiler.collectGarbage");
  const figures = Object.fromEntries((await tools.send("Performance.getMetrics")).metrics.map(({ name, value }) => [name, value]));
  console.log([minute, (figures.JSHeapUsedSize / 1e6).toFixed(2), figures.Nodes, figures.JSEventListeners].join("\t"));
}
await Promise.all([browser.close(), server.remove()]);
