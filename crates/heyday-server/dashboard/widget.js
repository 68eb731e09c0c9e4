// heyday's widget: it shows a public stream's trends after its own script tag, or nothing.
(() => {
  const script = document.currentScript;
  if (!(script instanceof HTMLScriptElement)) return;
  const REFRESH_MS = 60_000;
  const { title, search, limit = "10", ...chosen } = script.dataset;
  const url = new URL("widget/trends", script.src);
  for (const [name, value] of Object.entries({ limit, ...chosen })) {
    if (value && ["stream", "kind", "limit", "window", "woeid", "lang", "category", "scope"].includes(name)) url.searchParams.set(name, value);
  }
  const box = document.createElement("div");
  box.className = "heyday";

  /**
   * Strings only ever become text.
   * @template {keyof HTMLElementTagNameMap} Tag
   * @param {Tag} tag
   * @param {(Node | string)[]} children
   */
  function element(tag, ...children) {
    const made = document.createElement(tag);
    made.append(...children);
    return made;
  }

  /** @param {{ name: string, query: string, url?: string, tweet_volume: number }} trend */
  function row({ name, query, url, tweet_volume }) {
    const text = element("bdi", (url ? name.replace(/^https?:\/\/|\/$/g, "") : name).replace(/[\p{Cc}\u202a-\u202e\u2066-\u2069]/gu, ""));
    const target = url ?? (search && new URL(search.replace("{}", query), document.baseURI).href);
    const isLink = target && /^https?:\/\//.test(target);
    const label = isLink ? Object.assign(element("a", text), { href: target, rel: url ? "nofollow noopener noreferrer ugc" : "" }) : text;
    const item = element("li", label, " ", element("small", tweet_volume.toLocaleString()));
    item.style.overflowWrap = "anywhere";
    return item;
  }

  async function refresh() {
    let rows = [];
    try {
      const reply = await fetch(url, { credentials: "omit", referrerPolicy: "no-referrer", signal: AbortSignal.timeout(REFRESH_MS / 2) });
      rows = (await reply.json()).trends.map(row);
    } catch {
      // The page is better without a list than with an old one or an error.
    }
    box.replaceChildren(...(title && rows.length ? [element("strong", title)] : []), ...(rows.length ? [element("ol", ...rows)] : []));
    if (!rows.length) box.remove();
    else if (!box.isConnected) script?.after(box);
  }

  refresh();
  setInterval(() => document.hidden || !script.isConnected || refresh(), REFRESH_MS);
})();
