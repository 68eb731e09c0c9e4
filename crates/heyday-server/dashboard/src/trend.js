// One item's page.

import { RequestError, get, inPath, isLasting, keepFilled, repeat, showFailure } from "./api.js";
import { chart } from "./chart.js";
import { aside, bar, card, element, figures, fill, table, term } from "./dom.js";
import { LINKS } from "./feed.js";
import { duration, percent, range, secondsOf, sentence, short, span, time, whole } from "./format.js";
import { moderationButtons } from "./moderate.js";
import { isOld } from "./spark.js";
import { forget, reportAge } from "./status.js";
import { itemLink, urlWith } from "./url.js";

/** @typedef {import("./main.js").Setting} Setting */

/** @param {import("./dom.js").Child[][]} rows */
function plainList(rows) {
  return element("ul", { class: "plain" }, ...rows.map((parts) => element("li", {}, ...parts)));
}

/** @param {Item} item */
function headline(item) {
  const life = item.life_cycle;
  const [soonest, latest] = life?.time_to_peak_range_s ?? [0, 0];
  const ahead = life?.time_to_peak_s ? `in ${duration(life.time_to_peak_s)}` : "about now";
  return [
    element("p", {}, `${sentence(item.reason)}.`),
    figures([
      ["Count", range(item)],
      ["Usual", item.baseline !== undefined && short(item.baseline)],
      ["Against usual", item.velocity !== undefined && `${short(item.velocity)}×`],
      ["Share", percent(item.lower / (item.total || 1))],
      ["Rising", item.trending && `No. ${item.rank}, ${item.label}`],
      ["Phase", life?.phase],
      ["Began", life && time(life.started_at)],
      ["Highest so far", life && time(life.peak_at)],
      ["Likely peak", life?.time_to_peak_range_s && `${ahead} (${whole(soonest / 60)}–${whole(latest / 60)} min)`],
    ]),
  ];
}

/** @param {Item} item */
function related({ story }) {
  if (!story) return [aside("No other rising term goes with this one.")];
  return [plainList(story.related.map((name) => [itemLink({ item_id: name })])), aside(`${range(story)} posts have any of the story's terms.`)];
}

/** @param {Setting} setting */
function lifeCard({ picked: { stream, scope, at, window, item }, signal }) {
  const { root, note, body } = card("Life cycle");
  const hours = Math.max(isOld(at) ? 24 : 3, Math.ceil((3 * secondsOf(window)) / 3_600));
  const minutes = hours <= 6 ? 2 : 60;
  const [drawing, message] = [element("div", { role: "img", "aria-label": "The volume over time, against the usual volume" }), element("div")];
  body.replaceChildren(drawing, message);
  const draw = chart(drawing, !at, signal);
  const look = async () => {
    draw(await get(`v1/trends/${inPath(item)}/history`, { stream, scope, at, hours, resolution: `${minutes}m` }, signal));
    drawing.hidden = false;
    const isCutShort = at && Date.parse(at) % (minutes * 60_000) > 0;
    fill(note, `Each point is ${minutes} min${isCutShort ? ", and the last may be less" : ""}; rises are shaded`);
    fill(message);
  };
  repeat(10, signal, look, (error) => {
    drawing.hidden ||= error instanceof RequestError;
    showFailure(message, error);
  });
  return root;
}

/** @param {Setting} setting */
async function places({ picked: { stream, scope, window, at, item }, signal }) {
  /** @type {(Scope & Bounds)[]} */
  const all = await get("dashboard/places", { stream, window, at, item }, signal);
  const most = Math.max(...all.map(({ upper }) => upper));
  const row = (/** @type {Scope & Bounds} */ place) => [
    element("a", { href: urlWith({ scope: place.scope }) }, term(place.name)),
    bar(place, most),
    range(place),
  ];
  return [all.length ? table(["Place", "Against the first", "Count"], all.map(row)) : aside("It was counted in no place."), scope && aside("These are of the whole stream.")];
}

/** @param {Setting} setting */
async function samples({ picked: { stream, scope, window, at, item }, signal }) {
  /** @type {string[]} */
  const ids = await get("dashboard/samples", { stream, scope, window, at, item }, signal);
  if (!ids.length) return [aside("Samples are of terms in the rising list, from posts that came with an id.")];
  return [plainList(ids.map((id) => ["Post ", term(id)])), aside("Each is from another user. heyday keeps ids, not texts.")];
}

/** @param {Setting} setting */
async function origin({ picked: { stream, scope, at, item }, signal }) {
  try {
    /** @type {Origin} */
    const { posts, first_place, evidence } = await get(`v1/trends/${inPath(item)}/origin`, { stream, scope, at }, signal);
    const rows = posts.map(({ id, ts, user_id }) => [`${time(ts)} · `, term(id ?? "without an id"), user_id && " by ", user_id && term(user_id)]);
    const place = first_place && element("p", {}, "It rose first in ", term(first_place.name), `, at ${time(first_place.rose_at)}.`);
    return [place, plainList(rows), aside(evidence)];
  } catch (error) {
    if (error instanceof RequestError && error.message.includes("no burst")) return [aside("No burst was found in the 24 hours before.")];
    throw error;
  }
}

/**
 * `heyday api` knows an item only from its lists.
 * @param {Setting} setting
 * @returns {Promise<Item>}
 */
async function lookUp({ picked: { stream, scope, window, at, item }, overview, signal }) {
  if (overview.has_counts) return get(`v1/items/${inPath(item)}`, { stream, scope, window, at }, signal);
  for (const by of ["rising", "count"]) {
    /** @type {List | undefined} */
    const list = await get("v1/trending", { stream, scope, window, at, by, k: 1_000 }, signal).catch((error) => {
      if (!isLasting(error)) throw error;
    });
    const row = list?.items.find(({ item_id, name }) => [item.toLowerCase(), item].includes(item_id) || name === item);
    if (list && row) return { .../** @type {Frame} */ (list), ...row, trending: by === "rising", reason: `it is No. ${row.rank} by ${by}` };
  }
  throw new RequestError(404, "it is in no published list; `heyday serve` can look up any item");
}

/** @param {Setting} setting */
export function showTrend(setting) {
  const { picked: { stream, window, at, item }, overview, signal } = setting;
  const [title, facts, story] = [element("h1", {}, term(item)), element("div"), card("Related terms")];
  const actions = element("div");
  const look = async () => {
    const found = await lookUp(setting);
    const name = term(found.name ?? found.item_id);
    const isLink = LINKS.test(stream) && /^https?:\/\//.test(found.item_id);
    fill(title, isLink ? element("a", { href: found.item_id, rel: "nofollow noopener noreferrer", target: "_blank" }, name) : name);
    fill(facts, ...headline(found), aside(span(found, window)));
    // An alias's page is that of what it counts as, and so must its buttons be.
    fill(actions, overview.is_admin && overview.has_counts && moderationButtons(stream, found.item_id, at ? undefined : found.held));
    fill(story.body, ...related(found));
    if (!at) reportAge("item", found);
  };
  repeat(2, signal, look, (error) => {
    showFailure(facts, error);
    if (error instanceof RequestError) [actions, story.body].forEach((part) => fill(part));
  });
  signal.addEventListener("abort", () => forget("item"));
  const head = element("section", { class: "card" }, title, facts, actions);
  const cards = Object.entries({ Places: places, Samples: samples, Origin: origin }).map(([name, make]) => {
    const { root, body } = card(name);
    if (overview.has_counts) keepFilled(body, 30, signal, () => make(setting));
    return root;
  });
  return [head, lifeCard(setting), ...(overview.has_counts ? [element("div", { class: "grid hot" }, story.root, ...cards)] : [])];
}
