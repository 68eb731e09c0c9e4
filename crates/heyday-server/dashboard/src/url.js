// All that is picked lives in the URL.

import { element, term } from "./dom.js";

/** @typedef {Record<"view" | "stream" | "window" | "scope" | "at" | "item", string>} Picked */

const NOTHING = { view: "", stream: "", window: "", scope: "", at: "", item: "" };
/** @type {string | undefined} */
let usualStream;

/** @param {string | undefined} stream The first that is proposed serves for a URL that names none. */
export function proposeStream(stream) {
  usualStream ??= stream;
}

/** @returns {Picked} */
export function picked() {
  const given = { ...NOTHING, ...Object.fromEntries(new URLSearchParams(location.search)) };
  const { view, stream, window, scope, at, item } = given;
  return { view, stream: stream || usualStream || "events", window: window || "1h", scope, at, item };
}

/** @param {Record<string, string | number | boolean>} values Empty ones are left out. */
export function query(values) {
  return `?${new URLSearchParams(Object.entries(values).flatMap(([name, value]) => (value ? [[name, String(value)]] : [])))}`;
}

/** @param {Partial<Picked>} changes */
export function urlWith(changes) {
  return query({ ...picked(), ...changes });
}

/** @param {string} url */
export function go(url) {
  history.pushState(null, "", url);
  dispatchEvent(new PopStateEvent("popstate"));
}

/** @param {Named} item */
export function itemLink({ item_id, name }) {
  return element("a", { href: urlWith({ view: "", item: item_id }) }, term(name ?? item_id));
}
