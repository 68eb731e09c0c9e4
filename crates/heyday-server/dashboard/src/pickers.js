// The form with the stream, the window, the place, the time and the search.

import { get, inPath } from "./api.js";
import { element, fill, find } from "./dom.js";
import { LINKS } from "./feed.js";
import { localTime, utcTime } from "./format.js";
import { UNEXPLORED, go, picked, urlWith } from "./url.js";

const WINDOWS = { "1m": "Minute", "5m": "5 minutes", "15m": "15 minutes", "1h": "Hour", "6h": "6 hours", "1d": "Day", "7d": "Week", "30d": "30 days" };
const PUBLISHED = ["1m", "1h", "1d"];

const form = /** @type {HTMLFormElement} */ (find("#pickers"));
const field = (/** @type {string} */ name) => /** @type {HTMLInputElement} */ (form.elements.namedItem(name));

/**
 * What the URL has is always among them.
 * @param {"stream" | "window" | "scope"} name
 * @param {[string, string][]} choices
 */
function offer(name, choices) {
  const value = picked()[name];
  const all = choices.some(([known]) => known === value) ? choices : [...choices, [value, value]];
  fill(field(name), ...all.map(([value, text]) => element("option", { value }, text)));
  field(name).value = value;
}

/** @param {Overview} overview */
export function offerStreamsAndWindows({ streams, has_counts }) {
  offer("window", Object.entries(WINDOWS).filter(([window]) => has_counts || PUBLISHED.includes(window)));
  offer("stream", streams.map(({ name }) => [name, name.replace(LINKS, ": links")]));
}

/** @param {AbortSignal} signal */
export async function offerScopes(signal) {
  /** @type {Scope[]} */
  const scopes = await get("dashboard/scopes", { stream: picked().stream }, signal).catch(() => []);
  scopes.sort((a, b) => Number(b.scope.startsWith("region=")) - Number(a.scope.startsWith("region=")) || a.name.localeCompare(b.name));
  const choices = scopes.map(({ scope, name }) => /** @type {[string, string]} */ ([scope, name]));
  if (!signal.aborted) offer("scope", [["", "Everywhere"], ...choices]);
}

/** @param {string[]} names Those that the view goes by. */
export function showPickers(names) {
  const local = localTime(picked().at);
  if (field("at").value !== local) field("at").value = local;
  field("now").hidden = !picked().at;
  form.hidden = !names.length;
  for (const part of /** @type {HTMLCollectionOf<HTMLElement>} */ (form.children)) {
    part.hidden = !names.some((name) => part.contains(field(name)));
  }
}

/**
 * People leave out the `#`.
 * @param {string} typed
 */
async function orHashtag(typed) {
  const [{ stream, window, scope, at }, tag] = [picked(), `#${typed.replaceAll(" ", "")}`];
  const isCounted = async (/** @type {string} */ item) => (await get(`v1/items/${inPath(item)}`, { stream, window, scope, at }, AbortSignal.timeout(3_000))).lower > 0;
  return !(await isCounted(typed)) && (await isCounted(tag)) ? tag : typed;
}

field("stream").addEventListener("change", () => go(urlWith({ stream: field("stream").value, scope: "", item: "", ...UNEXPLORED })));
field("window").addEventListener("change", () => go(urlWith({ window: field("window").value, since: "", until: "" })));
field("scope").addEventListener("change", () => go(urlWith({ scope: field("scope").value })));
field("now").addEventListener("click", () => {
  field("at").focus();
  go(urlWith({ at: "" }));
});
field("at").addEventListener("change", () => {
  const at = new Date(field("at").value);
  // A year that is still being typed is no time yet.
  if (at.getFullYear() >= 1970) go(urlWith({ at: utcTime(at.getTime()) }));
  else if (!field("at").value && !field("at").validity.badInput) go(urlWith({ at: "" }));
});
form.addEventListener("submit", async (event) => {
  event.preventDefault();
  const typed = field("find").value.trim();
  go(urlWith({ view: "", item: typed && (await orHashtag(typed).catch(() => typed)) }));
});
