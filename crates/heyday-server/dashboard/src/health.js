// How the server is doing, from its metrics.

import { get, getText, keepFilled, repeat, showFailure } from "./api.js";
import { aside, bar, card, element, fill } from "./dom.js";
import { describe, describeGap } from "./feed.js";
import { duration, percent, size, time, whole } from "./format.js";

/** @typedef {{ all: (name: string, label?: string) => number[], sum: (name: string, label?: string) => number }} Metrics */
/** @typedef {(now: Metrics, rate: (name: string, label?: string) => number | undefined) => import("./dom.js").Child[]} Tile */

/** @param {string} text */
function parse(text) {
  const samples = [...text.matchAll(/^heyday_(\w+)(\{.*\})? (\S+)$/gm)];
  /** @type {Metrics["all"]} */
  const all = (name, label = "") => samples.filter((it) => it[1] === name && (it[2] ?? "").includes(label)).map((it) => Number(it[3]));
  return /** @type {Metrics} */ ({ all, sum: (name, label) => all(name, label).reduce((sum, value) => sum + value, 0) });
}

/**
 * @param {string} text
 * @param {boolean} isBad
 */
function big(text, isBad = false) {
  return element("p", { class: isBad ? "big bad" : "big" }, isBad && "⚠ ", text);
}

/**
 * @param {number} used
 * @param {number} most
 */
function meter(used, most) {
  return bar({ lower: used, upper: used }, most);
}

/** @type {Record<string, Tile>} */
const TILES = {
  Freshness({ all }, rate) {
    const mean = (/** @type {string} */ name) => (rate(`${name}_sum`) ?? 0) / (rate(`${name}_count`) || Infinity);
    const age = Math.max(mean("freshness_seconds"), mean("answer_age_seconds"), ...all("counting_lag_seconds"), ...all("publish_lag_seconds"));
    return [big(duration(age), age > 90), aside("How far the lists are behind the events.")];
  },
  Lag({ all, sum }) {
    if (!all("kafka_lag").length) return [big(duration(sum("counting_lag_seconds"))), aside("The oldest event that waits to be counted. No stream is fed by Kafka.")];
    return [big(`${whole(sum("kafka_lag"))} records`, sum("kafka_lag") > 100_000), aside("What waits in Kafka.")];
  },
  Events({ sum }, rate) {
    const [accepted, filtered, rejected] = ["accepted", "filtered", "rejected"].map((outcome) => whole(sum("events_total", `outcome="${outcome}"`)));
    const each = rate("events_total");
    return [big(each === undefined ? "…" : `${whole(each)} a second`), aside(`Since the start: ${accepted} accepted, ${filtered} filtered, ${rejected} rejected.`)];
  },
  Memory({ sum }) {
    const [used, most] = [sum("memory_bytes"), sum("memory_limit_bytes")];
    return [big(size(used), used > most), meter(used, most), aside(`Of ${size(most)}.`)];
  },
  Disk({ all, sum }) {
    if (!all("writable").length) return [aside("This process keeps nothing.")];
    const [used, free] = [sum("disk_bytes"), sum("disk_free_bytes")];
    const headline = sum("writable") ? big(size(used), free < 1e9) : big("Writes are failing", true);
    return [headline, meter(used, used + free), aside(`${size(free)} are free.`)];
  },
  "Last audit"({ all, sum }) {
    const broken = sum("audit_broken_bounds_total");
    if (!all("audit_hour_seconds").length) {
      return [big("None yet"), aside(all("unarchived_bytes").length ? "The first hour has yet to be recounted." : "With --archive, each hour's bounds are checked against a recount.")];
    }
    const [hour, error] = [Math.max(...all("audit_hour_seconds")), Math.max(...all("audit_rank_error_ratio"))];
    const facts = `The hour from ${time(1_000 * hour)}: ${whole(sum("audit_checked_bounds"))} bounds checked, rank error ${percent(error)}.`;
    return [big(broken ? `${whole(broken)} broken bounds` : "Every bound held", broken > 0 || error > 0.1), aside(facts)];
  },
};

/** @param {AbortSignal} signal */
function feedsCard(signal) {
  const { root, body } = card("Feeds");
  keepFilled(body, 2, signal, async () => {
    /** @type {Overview} */
    const { feeds = [], now } = await get("dashboard/overview", {}, signal);
    return feeds.flatMap((feed) => [big(feed.stream, feed.state === "down"), aside(`${describe(feed, Date.parse(now))}. `, describeGap(feed))]);
  });
  return root;
}

/** @param {import("./main.js").Setting} setting */
export function showHealth({ overview, signal }) {
  const tiles = Object.entries(TILES).map(([title, make]) => ({ ...card(title), make }));
  /** @type {{ metrics: Metrics, at: number }[]} */
  let recent = [];
  const look = async () => {
    const [metrics, at] = [parse(await getText("metrics", signal)), performance.now()];
    const [first] = (recent = [...recent.slice(-5), { metrics, at }]);
    /** @type {Parameters<Tile>[1]} */
    const rate = (name, label) =>
      first.at === at ? undefined : Math.max(0, (1_000 * (metrics.sum(name, label) - first.metrics.sum(name, label))) / (at - first.at));
    tiles.forEach(({ body, make }) => fill(body, ...make(metrics, rate)));
  };
  repeat(2, signal, look, (error) => tiles.forEach(({ body }) => showFailure(body, error)));
  const feeds = overview.feeds?.length ? [feedsCard(signal)] : [];
  return [element("h1", { class: "unseen" }, "Health"), element("div", { class: "grid small" }, ...feeds, ...tiles.map(({ root }) => root))];
}
