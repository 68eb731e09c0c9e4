// A moderator's orders.

import { get, inPath, post } from "./api.js";
import { ask, input } from "./dialog.js";
import { aside, button, element, term } from "./dom.js";

/**
 * @param {string} stream
 * @param {string} action
 * @param {object} body
 */
export async function order(stream, action, body) {
  await post(`v1/moderation/${action}`, { stream }, body);
  dispatchEvent(new PopStateEvent("popstate"));
}

/**
 * @param {string} stream
 * @param {string} name
 */
function askForBan(stream, name) {
  const accounts = element("textarea", { name: "accounts", rows: "7", required: "", spellcheck: "false" });
  const found = aside("Looking for the accounts behind it…");
  const content = [found, element("label", {}, "Accounts, one on each line", accounts), reason()];
  ask("Ban", content, (answers) => order(stream, "ban", { user_ids: answers.accounts.split("\n").filter(Boolean), ...noteOf(answers) }));
  const look = async () => {
    /** @type {Origin} */
    const origin = await get(`v1/trends/${inPath(name)}/origin`, { stream }, new AbortController().signal);
    // A name with a line break could smuggle somebody else's into the list.
    accounts.value ||= (origin.accounts ?? []).filter((account) => !/[\r\n]/.test(account)).join("\n");
    return "These accounts posted it first in its latest burst. Take out any that are honest: a ban takes back their counts for good.";
  };
  look().catch(() => "No burst was found, so give the accounts yourself.").then((text) => (found.textContent = text));
}

function reason() {
  return input("Reason, for the audit trail", { name: "reason", maxlength: "200" });
}

/** @param {Record<string, string>} answers */
function noteOf({ reason }) {
  return reason ? { reason } : {};
}

/**
 * @param {string} stream
 * @param {string} name
 */
export function moderationButtons(stream, name) {
  /** @type {(verb: string, effect: string, ...more: Node[]) => () => void} */
  const asking = (verb, effect, ...more) => () => {
    const content = [element("p", {}, term(name), ` ${effect}`), ...more.map((node) => node.cloneNode(true)), reason()];
    ask(verb, content, (answers) => order(stream, verb.toLowerCase(), { term: name, to: answers.to, ...noteOf(answers) }));
  };
  const actions = {
    Approve: asking("Approve", "will never be held for review."),
    Block: asking("Block", "will be left out of every list."),
    Alias: asking("Alias", "will count as another term.", input("That term", { name: "to", required: "" })),
    Ban: () => askForBan(stream, name),
  };
  const buttons = Object.entries(actions).map(([verb, act]) =>
    verb === "Ban" ? button("Ban accounts", act, `Ban accounts of ${name}`) : button(verb, act, `${verb} ${name}`),
  );
  return element("div", { class: "buttons" }, ...buttons);
}
