// What there is to say of a live feed, such as Bluesky's.

import { duration, time } from "./format.js";

/** A stream's links are listed as a stream of their own, whose name ends so. */
export const LINKS = /@links$/;

/**
 * @param {Overview} overview
 * @param {string} stream
 */
export function feedOf({ feeds }, stream) {
  return feeds?.find((feed) => feed.stream === stream.replace(LINKS, ""));
}

/**
 * @param {Feed} feed
 * @param {number} now
 */
export function describe({ service, state, cause, read_until }, now) {
  const behind = read_until ? duration((now - Date.parse(read_until)) / 1_000) : "";
  return {
    connecting: `Connecting to ${service}`,
    catching_up: `Catching up with ${service}${behind && `, ${behind} behind`}`,
    live: `Live from ${service}`,
    down: `${service} cannot be read: ${cause}`,
  }[state];
}

/** @param {Feed} feed */
export function describeGap({ service, gap }) {
  if (!gap) return undefined;
  return `${service} could not replay ${duration((Date.parse(gap.until) - Date.parse(gap.since)) / 1_000)} from ${time(gap.since)}.`;
}
