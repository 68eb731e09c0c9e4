// A row's small chart.

import { get, inPath } from "./api.js";
import { secondsOf } from "./format.js";

const SVG = "http://www.w3.org/2000/svg";

export function sparkline() {
  const [svg, area, line] = ["svg", "path", "path"].map((tag) => document.createElementNS(SVG, tag));
  Object.entries({ class: "spark", viewBox: "0 -3 100 106", preserveAspectRatio: "none", "aria-hidden": "true" }).forEach(
    ([name, value]) => svg.setAttribute(name, value),
  );
  area.classList.add("area");
  svg.append(area, line);
  return svg;
}

/**
 * It covers the window, and at least an hour.
 * @param {Element} svg
 * @param {string} item
 * @param {import("./main.js").Setting} setting
 */
export async function drawSparkline(svg, item, { picked: { stream, scope, at, window }, signal }) {
  const hours = Math.ceil(secondsOf(window) / 3_600);
  const resolution = hours <= 6 && !isOld(at) ? `${3 * hours}m` : `${Math.ceil(hours / 30)}h`;
  const reach = resolution.endsWith("h") ? Math.max(hours, 12) : hours;
  /** @type {Series} */
  const { data_points } = await get(`v1/trends/${inPath(item)}/history`, { stream, scope, at, hours: reach, resolution }, signal);
  // A step that is still filling would look like a fall.
  const counts = data_points.slice(0, at ? undefined : -1).map(({ lower }) => lower);
  if (counts.length < 2) return;
  const most = Math.max(1, ...counts);
  const points = counts.map((count, at) => `${(100 * at) / (counts.length - 1)},${100 - (100 * count) / most}`).join(" ");
  svg.children[0].setAttribute("d", `M0,100 ${points} 100,100z`);
  svg.children[1].setAttribute("d", `M${points}`);
}

/**
 * Whether the minutes before this time may be gone from the history.
 * @param {string} at
 */
export function isOld(at) {
  return Date.now() - Date.parse(at) > 17 * 3_600_000;
}
