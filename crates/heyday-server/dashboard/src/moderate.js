// A moderator's orders.

import { get, inPath, post } from "./api.js";
import { ask, input } from "./dialog.js";
import { aside, button, element, fill, term } from "./dom.js";

/**
 * @param {string} stream
 * @param {string} action
 * @param {object} body
 */
export async function order(stream, action, body) {
  await post(`v1/moderation/${action}`, { stream }, body);
  dispatchEvent(new PopStateEvent("popstate"));
}

/** The fields for the audit trail. */
export function noteFields() {
  const name = input("Your name", { name: "moderator", maxlength: "50", value: sessionStorage.getItem("heyday moderator") ?? "" });
  return [input("Reason", { name: "reason", maxlength: "200" }), name];
}

/** @param {Record<string, string>} answers */
export function noteOf({ reason, moderator }) {
  sessionStorage.setItem("heyday moderator", moderator);
  return { reason: reason || undefined, moderator: moderator || undefined };
}

/**
 * @param {string} stream
 * @param {string} name
 * @param {boolean} isCampaign Only then are its accounts offered.
 */
function askForBan(stream, name, isCampaign) {
  const accounts = element("textarea", { name: "accounts", rows: "7", required: "", spellcheck: "false" });
  const [lead, effect] = [aside(isCampaign ? "Looking for the accounts behind it…" : "It is not held as a campaign, so no accounts are offered."), element("span")];
  const ids = () => accounts.value.split("\n").map((id) => id.trim()).filter(Boolean);
  const count = () => fill(effect, `Ban ${ids().length === 1 ? "this account" : `these ${ids().length} accounts`}, and take back their counts`);
  const consent = element("label", { class: "consent" }, element("input", { type: "checkbox", required: "" }), effect);
  const content = [lead, element("label", {}, "Accounts, one on each line", accounts), ...noteFields(), consent];
  ask("Ban", content, (answers) => order(stream, "ban", { user_ids: ids(), ...noteOf(answers) }));
  accounts.addEventListener("input", count);
  count();
  const look = async () => {
    /** @type {Campaign} */
    const campaign = await get(`v1/moderation/queue/${inPath(name)}`, { stream }, new AbortController().signal);
    // An id with a line break or outer spaces would become somebody else's here.
    accounts.value ||= campaign.accounts.map(({ user_id }) => user_id).filter((id) => id === id.trim() && !/[\r\n]/.test(id)).join("\n");
    count();
    return `Only the accounts behind its suspect posts are listed.${campaign.complete ? "" : " There may be more."}`;
  };
  if (isCampaign) look().catch(() => "Its accounts could not be found, so give them yourself.").then((text) => fill(lead, text));
}

/**
 * @param {string} stream
 * @param {string} name
 * @param {string | undefined} held Why it is held, if it is.
 * @param {string[]} terms All of its campaign's, which are approved together.
 */
export function moderationButtons(stream, name, held, terms = [name]) {
  // Those who use a word that is held for itself are not suspects.
  const isCampaign = ![undefined, "crude", "denied", "review"].includes(held);
  /** @type {(verb: string, effect: string) => HTMLElement} */
  const ruling = (verb, effect) => {
    const asking = () => {
      const subjects = verb === "Approve" ? terms : [name];
      const others = subjects.length > 1 && ` and ${subjects.length - 1} more`;
      const content = [element("p", {}, term(name), others, ` ${effect}`), verb === "Alias" && input("That term", { name: "to", required: "" }), ...noteFields()];
      ask(verb, content, (answers) => order(stream, verb.toLowerCase(), { terms: subjects, to: answers.to?.trim(), ...noteOf(answers) }));
    };
    return button(verb, asking, `${verb} ${name}`);
  };
  return element(
    "div",
    { class: "buttons", "data-held": String(isCampaign) },
    ruling("Approve", "will never be held for review."),
    ruling("Block", "will be left out of every list."),
    ruling("Alias", "will count as another term."),
    button("Ban accounts", () => askForBan(stream, name, isCampaign), `Ban accounts of ${name}`),
  );
}
