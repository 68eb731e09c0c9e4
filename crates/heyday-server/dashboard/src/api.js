// Asking the server: once, again and again, or for a stream of events.

import { fill, problem } from "./dom.js";
import { sentence } from "./format.js";
import { query } from "./url.js";

/** @typedef {Parameters<typeof query>[0]} Query */

const PATIENCE_MS = 30_000;
/** A live list comes at least every 5 s. */
const SILENCE_MS = 12_000;
const LONGEST_PAUSE_MS = 8_000;

/** The server's own answer, as opposed to a failure to reach it. */
export class RequestError extends Error {
  /**
   * @param {number} status
   * @param {string} cause
   */
  constructor(status, cause) {
    super(sentence(cause));
    this.status = status;
  }
}

/** @param {unknown} error */
export function isLasting(error) {
  return error instanceof RequestError && error.status < 500 && error.status !== 429;
}

/** It is forgotten when the tab is closed. */
export const token = {
  get: () => sessionStorage.getItem("heyday token") ?? "",
  /** @param {string} text */
  set: (text) => sessionStorage.setItem("heyday token", text),
};

/**
 * Runs `work` with a signal that ends with `parent`, or when it has not called `renew` for so long.
 * @template T
 * @param {AbortSignal} parent
 * @param {number} ms
 * @param {(signal: AbortSignal, renew: () => void) => Promise<T>} work
 */
async function within(parent, ms, work) {
  parent.throwIfAborted();
  const own = new AbortController();
  const end = () => own.abort(new Error("The server did not answer in time"));
  let timer = setTimeout(end, ms);
  parent.addEventListener("abort", end);
  try {
    return await work(own.signal, () => {
      clearTimeout(timer);
      timer = setTimeout(end, ms);
    });
  } finally {
    clearTimeout(timer);
    parent.removeEventListener("abort", end);
  }
}

/**
 * @param {string} url
 * @param {RequestInit} options
 */
async function request(url, options) {
  /** @type {Record<string, string>} */
  const headers = token.get() ? { authorization: `Bearer ${token.get()}` } : {};
  const reply = await fetch(url, { ...options, headers, cache: "no-store" }).catch(() => {
    throw new Error("The server cannot be reached");
  });
  if (reply.ok) return reply;
  const cause = await reply.json().then((body) => body.error, () => undefined);
  // Without a cause, it is a proxy's answer.
  throw cause ? new RequestError(reply.status, String(cause)) : new Error(`The server cannot be reached (${reply.status})`);
}

/**
 * @param {string} url
 * @param {AbortSignal} signal
 */
export function getText(url, signal) {
  return within(signal, PATIENCE_MS, async (signal) => (await request(url, { signal })).text());
}

/**
 * @param {string} path
 * @param {Query} parameters
 * @param {AbortSignal} signal
 */
export async function get(path, parameters, signal) {
  return JSON.parse(await getText(path + query(parameters), signal));
}

/**
 * @param {string} path
 * @param {Query} parameters
 * @param {object} body
 */
export function post(path, parameters, body) {
  return request(path + query(parameters), { method: "POST", body: JSON.stringify(body) });
}

/** @param {string} item */
export function inPath(item) {
  if (item === "." || item === "..") throw new RequestError(400, "a browser cannot ask for an item that is only dots");
  return encodeURIComponent(item);
}

/**
 * @param {number} ms
 * @param {AbortSignal} signal
 */
function pause(ms, signal) {
  const ending = (/** @type {AbortSignal} */ over) => new Promise((end) => over.addEventListener("abort", end));
  return within(signal, ms, ending).catch(() => {});
}

/**
 * @param {number} seconds
 * @param {AbortSignal} signal
 * @param {() => Promise<void>} work
 * @param {(error: unknown) => void} onError
 */
export async function repeat(seconds, signal, work, onError) {
  while (!signal.aborted) {
    let ms = seconds * 1_000;
    await work().catch((error) => {
      if (signal.aborted) return;
      if (!isLasting(error)) ms = Math.min(ms, 3_000);
      onError(error);
    });
    await pause(ms, signal);
  }
}

/**
 * Keeps `parent` filled with what `make` gives, or with the reason why not. It stays as it is while the server is away.
 * @param {Element} parent
 * @param {number} seconds
 * @param {AbortSignal} signal
 * @param {() => Promise<import("./dom.js").Child[]>} make
 */
export function keepFilled(parent, seconds, signal, make) {
  repeat(seconds, signal, async () => fill(parent, ...(await make())), (error) => showFailure(parent, error));
}

/**
 * @param {Element} parent
 * @param {unknown} error
 */
export function showFailure(parent, error) {
  if (error instanceof RequestError || ["", "Loading…"].includes(parent.textContent ?? "")) fill(parent, problem(error));
}

/**
 * `EventSource` can send no token, and does not say why it failed.
 * @param {Response} reply
 * @param {(list: List) => void} onList
 */
async function readEvents(reply, onList) {
  const reader = /** @type {ReadableStream} */ (reply.body).pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", read; !(read = await reader.read()).done; ) {
    const events = (rest + read.value).split("\n\n");
    rest = events.pop() ?? "";
    const last = events.at(-1);
    if (last?.startsWith("data:")) onList(JSON.parse(last.slice("data:".length)));
  }
}

/**
 * Follows a live list, and connects again whenever that ends.
 * @param {Query} parameters
 * @param {AbortSignal} signal
 * @param {(list: List) => void} onList
 * @param {(error: unknown) => void} onError
 */
export async function follow(parameters, signal, onList, onError) {
  for (let ms = 500; !signal.aborted; ms = Math.min(2 * ms, LONGEST_PAUSE_MS)) {
    const ending = await within(signal, SILENCE_MS, async (signal, renew) => {
      await readEvents(await request(`v1/trending/live${query(parameters)}`, { signal }), (list) => {
        renew();
        ms = 500;
        onList(list);
      });
    }).catch((error) => error);
    if (!signal.aborted) onError(ending);
    // Pages that lost the server together come back apart.
    await pause(ms * (0.5 + Math.random() / 2), signal);
  }
}
