// Drilling down: any range, any filters, and a panel for each dimension beside the items.

import { RequestError, get, repeat, showFailure } from "./api.js";
import { aside, card, element, fill, problem, term } from "./dom.js";
import { explanation } from "./explain.js";
import { localTime, time, utcTime } from "./format.js";
import { ITEMS, panel } from "./panel.js";
import { timeline } from "./timeline.js";
import { go, urlWith } from "./url.js";

/** @typedef {import("./url.js").Picked} Picked */

/** Every stream has these, whether or not its events do. */
const USUAL_SCOPES = ["region", "category", "lang"];
const REQUEST_FIELDS = ["ip", "path", "agent", "status", "referer", "method"];
const [LIVE_SECONDS, PAST_SECONDS] = [10, 60];

/**
 * @param {string} label
 * @param {Record<string, string>} attributes
 */
function field(label, attributes) {
  return element("label", {}, label, element("input", attributes));
}

/**
 * @param {string} label
 * @param {"by" | "compare" | "explain"} name
 * @param {string} value
 * @param {Picked} picked
 */
function toggle(label, name, value, picked) {
  const isOn = picked[name] === value;
  return element("a", { class: isOn ? "chip on" : "chip", href: urlWith({ [name]: isOn ? "" : value }) }, isOn ? `✓ ${label}` : label);
}

/** @param {Picked} picked */
function controls(picked) {
  const form = element(
    "form",
    { class: "controls", "aria-label": "Range and filters" },
    field("From", { name: "since", type: "datetime-local", value: localTime(picked.since) }),
    field("To", { name: "until", type: "datetime-local", value: localTime(picked.until) }),
    field("Add a filter", { name: "where", placeholder: "status>=500", dir: "auto", autocomplete: "off", maxlength: "2048" }),
    element("button", {}, "Apply"),
  );
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    const typed = (/** @type {string} */ name) => String(new FormData(form).get(name)).trim();
    // A field has no seconds, so one that was left alone keeps what the URL has.
    const moment = (/** @type {"since" | "until"} */ name) => (typed(name) === localTime(picked[name]) ? picked[name] : typed(name) && utcTime(typed(name)));
    go(urlWith({ since: moment("since"), until: moment("until"), where: [...picked.where, typed("where")] }));
  });
  return form;
}

/**
 * @param {Picked} picked
 * @param {boolean} hasUsers
 */
function chips(picked, hasUsers) {
  /** @type {(text: string, changes: Partial<Picked>) => HTMLElement} */
  const removable = (text, changes) =>
    element("a", { class: "chip on", href: urlWith(changes) }, element("span", { class: "unseen" }, "Remove "), term(text), element("span", { "aria-hidden": "true" }, " ×"));
  return element(
    "div",
    { class: "buttons" },
    toggle("Explain", "explain", "on", picked),
    hasUsers && toggle("By users", "by", "users", picked),
    toggle("Previous period", "compare", "previous", picked),
    (picked.since || picked.until) && removable("Range", { since: "", until: "" }),
    ...picked.where.map((condition) => removable(condition, { where: picked.where.filter((other) => other !== condition) })),
  );
}

/**
 * The panels of some files. Their items are the files' names.
 * @param {string[]} dimensions
 * @param {Files} files
 */
function inOrder(dimensions, { names }) {
  const first = REQUEST_FIELDS.filter((name) => dimensions.includes(name));
  return [...new Set([...first, ...dimensions]), ...(names.length > 1 ? [ITEMS] : [])];
}

/** @param {import("./main.js").Setting} setting */
export function showExplore({ picked, overview: { files }, signal }) {
  const { stream, scope, window, where, by, compare, explain } = picked;
  const [since, until] = [picked.since || (files?.since ?? ""), picked.until || (files?.until ?? "")];
  const isAllOfFiles = files && !picked.since && !picked.until;
  const causes = explain && !isAllOfFiles ? explanation(signal) : undefined;
  const [over, grid, trouble] = [card("Total"), element("div", { class: "grid small" }), element("div")];
  /** @type {Map<string, ReturnType<typeof panel>>} */
  const panels = new Map();
  fill(over.body);
  const showSteps = timeline(over.body, Boolean(compare), (start, end) => go(urlWith({ since: utcTime(start), until: utcTime(end) })), signal);

  const addPanels = async () => {
    /** @type {{ name: string, dimensions: string[] }[]} */
    const streams = await get("v1/streams", {}, signal);
    const dimensions = streams.find(({ name }) => name === stream)?.dimensions ?? [];
    for (const name of files ? inOrder(dimensions, files) : [ITEMS, ...dimensions]) {
      if (panels.has(name)) continue;
      const made = panel(name, Boolean(files) || USUAL_SCOPES.includes(name), signal, files && "Files");
      panels.set(name, made);
      grid.append(made.root);
    }
  };
  const update = async () => {
    const selected = { stream, scope, where };
    /** @type {Totals} */
    const totals = await get("dashboard/totals", { ...selected, since, until, window: since ? "" : window }, signal);
    const { window_start: start, window_end: end } = totals;
    if (!start || !end) return fill(trouble, aside("This stream has no events yet."));
    // Every figure is of just the times that the chart has.
    const [range, before] = [{ since: start, until: end }, { since: utcTime(2 * Date.parse(start) - Date.parse(end)), until: start }];
    const previous = compare ? await get("dashboard/totals", { ...selected, ...before }, signal).catch((error) => error) : undefined;
    const hasPrevious = previous && !(previous instanceof Error);
    fill(trouble, previous instanceof RequestError && problem(`The previous period cannot be shown. ${previous.message}`));
    fill(over.note, `From ${time(start)} to ${time(end)}`);
    showSteps(totals, hasPrevious ? previous : undefined);
    await causes?.update({ ...selected, ...range });
    await addPanels();
    for (const { update } of panels.values()) {
      await update({ ...selected, ...range, by }, hasPrevious ? { ...selected, ...before, by } : undefined);
    }
  };
  repeat(until ? PAST_SECONDS : LIVE_SECONDS, signal, update, (error) => showFailure(trouble, error));
  const hint = aside("Choose a row to filter by it, or drag across the chart for a shorter range.");
  const explained = causes?.root ?? (explain ? aside("Drag across the chart to pick the range to explain.") : element("div"));
  const heading = files ? element("h1", {}, term(files.names.join(", "))) : element("h1", { class: "unseen" }, "Explore");
  return [heading, controls(picked), chips(picked, !files), trouble, over.root, explained, hint, grid];
}
