// node test/screenshots.js FOLDER: every view of the demo, wide and narrow. `lists-wide.png` is the README's.

import { Server, launch } from "./harness.js";

const VIEWS = { lists: "", trend: "item=%23SolarEclipse", review: "view=review", warnings: "view=warnings", experiments: "view=experiments", health: "view=health" };
const SHAPES = { wide: { viewport: { width: 1_280, height: 720 } }, narrow: { viewport: { width: 375, height: 720 }, colorScheme: "dark" } };

const [server, browser] = [await new Server("--demo").start(), await launch()];
await new Promise((end) => setTimeout(end, 25_000));
for (const [shape, options] of Object.entries(SHAPES)) {
  const page = await browser.newPage({ locale: "en-GB", ...options });
  for (const [view, query] of Object.entries(VIEWS)) {
    await page.goto(`${server.url}/?${query}`);
    await page.waitForTimeout(3_000);
    await page.screenshot({ path: `${process.argv[2]}/${view}-${shape}.png`, fullPage: true });
  }
  await page.close();
}
await Promise.all([browser.close(), server.remove()]);
