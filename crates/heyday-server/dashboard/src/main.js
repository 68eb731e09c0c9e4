// The frame: it keeps in touch with the server, and shows the view that the URL names.

import { RequestError, get, isLasting, repeat, token } from "./api.js";
import { ask, input } from "./dialog.js";
import { aside, button, element, fill, find, inert, problem } from "./dom.js";
import { showExperiments } from "./experiments.js";
import { showExplore } from "./explore.js";
import { showHealth } from "./health.js";
import { showLists } from "./lists.js";
import { showLoading } from "./loading.js";
import { offerScopes, offerStreamsAndWindows, showPickers } from "./pickers.js";
import { showReview } from "./review.js";
import { forget, reportLost, reportOverview } from "./status.js";
import { showTrend } from "./trend.js";
import { UNEXPLORED, go, picked, proposeStream, urlWith } from "./url.js";
import { showWarnings } from "./warnings.js";
import { showWelcome } from "./welcome.js";

/** @typedef {{ picked: import("./url.js").Picked, overview: Overview, signal: AbortSignal }} Setting */
/** @typedef {{ title: string, show: (setting: Setting) => Node[], pickers: string[], needsAdmin?: boolean }} View */

const ALL = ["stream", "window", "scope", "at", "find"];
/** @type {Map<string, View>} */
const VIEWS = new Map([
  ["", { title: "Lists", show: showLists, pickers: ALL }],
  ["explore", { title: "Explore", show: showExplore, pickers: ALL.slice(0, 3) }],
  ["review", { title: "Review", show: showReview, pickers: ["stream"], needsAdmin: true }],
  ["warnings", { title: "Warnings", show: showWarnings, pickers: ["stream", "scope"], needsAdmin: true }],
  ["experiments", { title: "Experiments", show: showExperiments, pickers: ALL.slice(0, 4), needsAdmin: true }],
  ["health", { title: "Health", show: showHealth, pickers: [], needsAdmin: true }],
]);
const POLL_SECONDS = 2;

let visit = new AbortController();
/** @type {Overview | undefined} */
let known;

function askForToken() {
  const field = input("The read token, or the admin token", { name: "token", type: "password", pattern: "\\s*[!-~]*\\s*" });
  ask("Use a token", [field, aside("It is kept until this tab is closed. An empty one signs you out.")], async (answers) => {
    token.set(answers.token.trim());
    start();
  });
}

/**
 * @param {string} why
 * @returns {View}
 */
function locked(why) {
  const parts = [element("h1", {}, "A token is needed"), element("p", {}, why), button("Use a token", askForToken)];
  return { title: "A token is needed", pickers: [], show: () => [element("section", { class: "card" }, ...parts)] };
}

/**
 * @param {Overview} overview
 * @returns {View}
 */
function choose({ streams, has_counts, is_admin, files }) {
  if (files) return { title: files.is_done ? "Explore" : "Loading", show: files.is_done ? showExplore : showLoading, pickers: [] };
  const { view: name, stream, item } = picked();
  const view = VIEWS.get(name) ?? /** @type {View} */ (VIEWS.get(""));
  if (view.needsAdmin && !is_admin) return locked("This view is for administrators. It needs the server's --admin-token.");
  if (view.show !== showLists) return view;
  if (item) return { title: item, show: showTrend, pickers: ALL };
  const isEmpty = has_counts && !streams.find(({ name }) => name === stream)?.written_at;
  return isEmpty ? { title: "Nothing yet", show: showWelcome, pickers: ["stream"] } : view;
}

/** @param {Overview} overview */
function showFrame(overview) {
  const views = [...VIEWS].filter(([view]) => overview.has_counts || ["", "health"].includes(view));
  const links = views.map(([view, { title, pickers }]) => {
    const unused = ["window", "scope", "at"].filter((name) => !pickers.includes(name)).map((name) => [name, ""]);
    const link = element("a", { href: urlWith({ view, item: "", ...UNEXPLORED, ...Object.fromEntries(unused) }) }, title);
    if (view === picked().view) link.ariaCurrent = "page";
    return link;
  });
  fill(find("nav"), ...(overview.files ? [] : links));
  fill(find("#token"), token.get() ? "Change token" : "Token");
  find("#token").hidden = !overview.has_tokens;
  find("#generated").hidden = !overview.is_generated;
  offerStreamsAndWindows(overview);
}

/**
 * @param {View} view
 * @param {Overview} overview
 * @param {AbortSignal} signal
 */
function showView({ title, show, pickers }, overview, signal) {
  const hadFocus = find("main").contains(document.activeElement);
  document.title = `${inert(title)} · heyday`;
  showPickers(pickers);
  if (pickers.includes("scope")) repeat(60, signal, () => offerScopes(signal), () => {});
  find("main").replaceChildren(...show({ picked: picked(), overview, signal }));
  if (hadFocus) find("main").focus();
}

/** Begins anew with the URL as it is. A hidden tab holds no connection, of which a browser allows only six. */
function start() {
  visit.abort();
  if (document.hidden) return;
  const { signal } = (visit = new AbortController());
  let [shown, showing] = ["", new AbortController()];
  signal.addEventListener("abort", () => showing.abort());

  /** @type {(view: View, overview: Overview) => void} */
  const turnTo = (view, overview) => {
    if (shown === `${picked().stream} ${view.title}`) return;
    showing.abort();
    [shown, showing] = [`${picked().stream} ${view.title}`, new AbortController()];
    showView(view, overview, showing.signal);
  };
  const look = async () => {
    const overview = /** @type {Overview} */ (known = await get("dashboard/overview", {}, signal));
    const written = overview.streams.filter(({ written_at }) => written_at).map(({ name }) => name);
    proposeStream(overview.feeds?.[0]?.stream ?? ["posts", "events"].find((name) => written.includes(name)) ?? written[0]);
    showFrame(overview);
    reportOverview(overview, picked());
    turnTo(choose(overview), overview);
  };
  repeat(POLL_SECONDS, signal, look, (error) => {
    if (!isLasting(error)) {
      if (known) showFrame(known);
      if (known) turnTo(choose(known), known);
      return reportLost("server", error);
    }
    forget("server");
    const needsToken = error instanceof RequestError && [401, 403].includes(error.status);
    const view = needsToken
      ? locked(token.get() ? "That token does not let you read. Try another." : "This server shows its lists only with a token.")
      : { title: "Error", pickers: [], show: () => [problem(error)] };
    turnTo(view, /** @type {Overview} */ ({}));
  });
}

document.addEventListener("click", (event) => {
  const url = /** @type {Element} */ (event.target).closest("a")?.getAttribute("href");
  if (url?.startsWith("?") && !(event.ctrlKey || event.metaKey || event.shiftKey || event.altKey)) {
    event.preventDefault();
    go(url);
    scrollTo(0, 0);
  }
});
find("#token").addEventListener("click", askForToken);
document.addEventListener("visibilitychange", start);
addEventListener("popstate", start);
start();
