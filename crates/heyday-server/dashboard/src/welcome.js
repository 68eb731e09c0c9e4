// What an empty stream shows.

import { aside, element } from "./dom.js";
import { feedOf } from "./feed.js";

/** @param {import("./main.js").Setting} setting */
export function showWelcome({ picked, overview }) {
  const feed = feedOf(overview, picked.stream);
  if (feed) return [element("section", { class: "card" }, element("h1", {}, `Waiting for ${feed.service}`), aside("This page turns into live lists with the first event."))];
  const server = new URL(".", location.href).href.slice(0, -1);
  // A link could name anything, and these commands get pasted into a shell.
  const stream = /^[\w.-]+$/.test(picked.stream) && !["events", "posts"].includes(picked.stream) ? picked.stream : "";
  const [query, flag] = stream ? [`?stream=${stream}`, ` --stream ${stream}`] : ["", ""];
  const header = overview.has_tokens ? ' -H "Authorization: Bearer $HEYDAY_TOKEN"' : "";
  const commands = [
    ["Count an event", `curl${header} '${server}/v1/events${query}' -d '{"item_id": "sencha", "region": "JP"}'`],
    ["Count the terms of a post", `curl${header} '${server}/v1/posts${query}' -d '{"user_id": 7, "text": "What a goal #WorldCup"}'`],
    ["Follow a web server's log", `tail -F /var/log/nginx/access.log | heyday send --key path --to '${server}'${flag}`],
    ["Count what is being posted on Bluesky", `heyday send --from bluesky --to '${server}'${flag}`],
    ["Or see it with generated data", "heyday serve --demo --listen 127.0.0.1:7401"],
  ];
  const steps = commands.flatMap(([what, command]) => [element("h2", {}, what), element("pre", {}, command)]);
  const lead = aside("This page turns into live lists with the first event.");
  return [element("section", { class: "card" }, element("h1", {}, "Nothing has been counted here yet"), lead, ...steps)];
}
