// The terms that are held, and the rules in force.

import { get, keepFilled } from "./api.js";
import { ask } from "./dialog.js";
import { aside, button, card, element, table, term } from "./dom.js";
import { time, whole } from "./format.js";
import { moderationButtons, noteFields, noteOf, order } from "./moderate.js";
import { itemLink } from "./url.js";

const MOST_SHOWN = 200;

/**
 * @param {string} stream
 * @param {Held} held
 */
function heldTerm(stream, { term: item_id, name, signal, reason, count, sample_ids, held_since }) {
  const title = element("h3", {}, itemLink({ item_id, name }), " ", element("span", { class: "tag hot" }, signal.replace("_", " ")));
  const samples = sample_ids.flatMap((id, at) => [at ? ", " : " Samples: ", term(id)]);
  const facts = aside(`At least ${whole(count)} in the hour; held since ${time(held_since)}.`, ...samples);
  return element("li", {}, title, element("p", {}, `Held because ${reason}.`), facts, moderationButtons(stream, name ?? item_id, signal));
}

/**
 * @param {string} stream
 * @param {Rules} rules
 */
function ruleRows(stream, { blocked, approved, aliases, banned }) {
  /** @type {(name: string, ...rule: import("./dom.js").Child[]) => import("./dom.js").Child[]} */
  const row = (name, ...rule) => {
    const [action, subject] = rule[0] === "Banned" ? ["unban", "user_id"] : ["clear", "term"];
    const lift = (/** @type {Record<string, string>} */ answers) => order(stream, action, { [subject]: name, ...noteOf(answers) });
    const asking = () => ask("Lift", [element("p", {}, "The rule for ", term(name), " will end."), ...noteFields()], lift);
    return [term(name), element("span", {}, ...rule), button("Lift", asking, `Lift ${name}`)];
  };
  return [
    ...blocked.map((name) => () => row(name, "Blocked")),
    ...approved.map((name) => () => row(name, "Approved")),
    ...Object.entries(aliases).map(([name, to]) => () => row(name, "Counts as ", term(to))),
    ...banned.map((name) => () => row(name, "Banned")),
  ];
}

/** @param {number} length */
function more(length) {
  return length > MOST_SHOWN && aside(`And ${whole(length - MOST_SHOWN)} more, which the API lists.`);
}

/** @param {import("./main.js").Setting} setting */
export function showReview({ picked: { stream }, signal }) {
  const [queue, rules, trail] = ["Held for review", "Rules in force", "Latest decisions"].map(card);
  keepFilled(queue.body, 3, signal, async () => {
    /** @type {Held[]} */
    const held = await get("v1/moderation/queue", { stream }, signal);
    const shown = held.slice(0, MOST_SHOWN).map((it) => heldTerm(stream, it));
    return [held.length ? element("ul", { class: "queue" }, ...shown) : aside("Nothing is held."), more(held.length)];
  });
  keepFilled(rules.body, 10, signal, async () => {
    const rows = ruleRows(stream, await get("v1/moderation/rules", { stream }, signal));
    const shown = rows.slice(0, MOST_SHOWN).map((row) => row());
    return [rows.length ? table(["Term or account", "Rule", "Action"], shown) : aside("There are none."), more(rows.length)];
  });
  keepFilled(trail.body, 30, signal, async () => {
    /** @type {Decision[]} */
    const decisions = await get("v1/moderation/audit", { stream }, signal);
    const rows = decisions.slice(0, 20).map((it) => [time(it.at), it.action, ...[it.term ?? it.user_id, it.moderator, it.reason].map((text) => text && term(text))]);
    return [rows.length ? table(["When", "Action", "Term or account", "By", "Reason"], rows) : aside("There are none.")];
  });
  return [element("h1", { class: "unseen" }, "Review"), element("div", { class: "grid" }, queue.root, rules.root), trail.root];
}
