// Whether what is shown is live. Each part of the page reports for itself, and the worst is shown.

import { RequestError } from "./api.js";
import { fill, find } from "./dom.js";
import { describe, feedOf } from "./feed.js";
import { duration, time } from "./format.js";

/** @typedef {{ state: "lost" | "stale" | "past" | "quiet" | "live", text: string, trouble?: string, since?: number }} Report */

const WORST_FIRST = ["lost", "stale", "past", "quiet", "live"];
const STALE_SECONDS = 15;
const QUIET_SECONDS = 300;

/** @type {Map<string, Report>} */
const reports = new Map();
let [skewMs, isEventClock, heardAt] = [0, false, 0];

/** The server's clock, since the reader's may be wrong. */
function now() {
  return Date.now() + skewMs;
}

/**
 * @param {string} part
 * @param {Report | null} report
 */
function set(part, report) {
  if (report) reports.set(part, report);
  else reports.delete(part);
  const [worst] = [...reports.values()].sort((a, b) => WORST_FIRST.indexOf(a.state) - WORST_FIRST.indexOf(b.state));
  find("#status").dataset.state = worst?.state;
  fill(find("#status"), worst?.text);
  fill(find("#trouble"), worst?.trouble);
  find("#trouble").hidden = !worst?.trouble;
}

/** @param {string} part */
export function forget(part) {
  set(part, null);
}

/**
 * @param {string} part
 * @param {unknown} error
 */
export function reportLost(part, error) {
  const since = reports.get(part)?.since ?? heardAt;
  const cause = error instanceof RequestError ? error.message : "The connection is lost";
  const trouble = `${cause}. ${since ? `What you see is from ${time(since)}. ` : ""}Trying again…`;
  set(part, { state: "lost", text: "Disconnected", trouble, since });
}

/**
 * @param {Overview} overview
 * @param {import("./url.js").Picked} picked
 */
export function reportOverview(overview, { stream, at }) {
  [skewMs, isEventClock, heardAt] = [Date.parse(overview.now) - Date.now(), overview.is_event_clock, Date.now()];
  const writtenAt = overview.streams.find(({ name }) => name === stream)?.written_at;
  const idle = writtenAt ? (now() - Date.parse(writtenAt)) / 1_000 : 0;
  const feed = feedOf(overview, stream);
  if (overview.files) set("server", { state: "past", text: "From files" });
  else if (at) set("server", { state: "past", text: "In the past" });
  else if (feed?.state === "down") set("server", { state: "lost", text: `${feed.service} is disconnected`, trouble: `${describe(feed, now())}. Trying again…` });
  else if (feed) set("server", { state: feed.state === "live" ? "live" : "stale", text: describe(feed, now()) });
  else if (idle > QUIET_SECONDS) set("server", { state: "quiet", text: `No events for ${duration(idle)}` });
  else set("server", { state: "live", text: "Live" });
}

/**
 * @param {string} part
 * @param {Frame} frame
 */
export function reportAge(part, { as_of, age_s }) {
  const age = age_s ?? (as_of ? (now() - Date.parse(as_of)) / 1_000 : Infinity);
  const trouble = age < Infinity ? `What you see is stale: it is ${duration(age)} old.` : "The server is still catching up.";
  const isStale = age > STALE_SECONDS && (!isEventClock || age_s !== undefined);
  set(part, isStale ? { state: "stale", text: "Stale", trouble } : null);
}
