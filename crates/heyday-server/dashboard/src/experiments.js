// Tests on users, and the other scores' lists.

import { get, keepFilled } from "./api.js";
import { aside, bar, card, element, table } from "./dom.js";
import { percent, whole } from "./format.js";
import { itemLink } from "./url.js";

/** @param {Experiment} experiment */
function report({ name, winner, reason, variants }) {
  const most = Math.max(...variants.map(({ ctr_interval }) => ctr_interval?.[1] ?? 0));
  const rows = variants.map(({ name, score, users, ctr, ctr_interval }) => [
    name,
    score,
    whole(users),
    ctr === null ? "–" : percent(ctr),
    ctr_interval ? ctr_interval.map(percent).join(" to ") : "Too few yet",
    ctr_interval && bar({ lower: ctr_interval[0], upper: ctr_interval[1] }, 1.1 * most),
  ]);
  return [
    element("h3", {}, name),
    element("p", {}, element("b", { class: winner ? "good" : "" }, winner ? `${winner} wins` : "Not enough yet"), `: ${reason}.`),
    table(["Variant", "Score", "Users", "Clicks", "95% interval", "Range"], rows),
  ];
}

/** @param {Shadow["scores"][0]} comparison */
function shadowList({ score, overlap, items }, at = 0) {
  const row = (/** @type {(typeof items)[0]} */ item) => {
    const elsewhere = item.live_rank === null ? " not live" : item.live_rank !== item.rank && ` live ${item.live_rank}`;
    return element("li", {}, `${item.rank}. `, itemLink(item), element("span", { class: "soft" }, elsewhere));
  };
  const kinship = aside(at ? `${percent(overlap)} in common` : "The live score");
  return element("div", {}, element("h3", {}, score), kinship, element("ol", { class: "plain" }, ...items.map(row)));
}

/** @param {import("./main.js").Setting} setting */
export function showExperiments({ picked: { stream, window, scope, at }, signal }) {
  const [tests, shadow] = [card("Tests on users"), card("Scores in the shadow")];
  keepFilled(tests.body, 10, signal, async () => {
    /** @type {Experiment[]} */
    const all = await get("v1/experiments", {}, signal);
    return all.length ? all.flatMap(report) : [aside("There are none. A table [experiments.NAME] in the configuration starts one.")];
  });
  keepFilled(shadow.body, 10, signal, async () => {
    /** @type {Shadow} */
    const { scores } = await get("v1/experiments/shadow", { stream, window, scope, at, limit: 8 }, signal);
    return [element("div", { class: "grid narrow" }, ...scores.map(shadowList))];
  });
  return [element("h1", { class: "unseen" }, "Experiments"), tests.root, shadow.root];
}
