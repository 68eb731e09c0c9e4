// Building the page. Strings only ever become text nodes or attributes' values.

/** @typedef {Node | string | false | null | undefined} Child */

/** These would reorder or hide the text around them. */
const ACTIVE = /[^\P{Cc}\t\n]|[\u202a-\u202e\u2066-\u2069]/gu;

/** @param {string} text */
export function inert(text, signs = ACTIVE) {
  return text.replace(signs, (sign) => `\\u${sign.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

/** @param {Child[]} children */
function nodes(children) {
  return children.flatMap((child) => (child ? [typeof child === "string" ? inert(child) : child] : []));
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string>} attributes
 * @param {Child[]} children
 */
export function element(tag, attributes = {}, ...children) {
  const made = document.createElement(tag);
  Object.entries(attributes).forEach(([name, value]) => made.setAttribute(name, value));
  made.append(...nodes(children));
  return made;
}

/** @param {string} selector */
export function find(selector) {
  return /** @type {HTMLElement} */ (document.querySelector(selector));
}

/** @param {Element} parent */
function controls(parent) {
  return [.../** @type {NodeListOf<HTMLElement>} */ (parent.querySelectorAll("a, button, [tabindex]"))];
}

/**
 * Replaces what `parent` holds, unless that is the same. The focus stays with the like of what had it.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function fill(parent, ...children) {
  const next = /** @type {Element} */ (parent.cloneNode());
  next.append(...nodes(children));
  if (next.isEqualNode(parent)) return;
  const focused = controls(parent).find((control) => control === document.activeElement);
  const scrolled = [...parent.querySelectorAll(".scrolls")].map(({ scrollLeft }) => scrollLeft);
  parent.replaceChildren(...next.childNodes);
  parent.querySelectorAll(".scrolls").forEach((part, at) => scrolled[at] && (part.scrollLeft = scrolled[at]));
  if (focused) controls(parent).find((control) => identity(control) === identity(focused))?.focus({ preventScroll: true });
}

/** @param {HTMLElement} control */
function identity(control) {
  return control.ariaLabel ?? control.getAttribute("href") ?? control.textContent;
}

/**
 * Users' text, which keeps its direction to itself.
 * @param {string} text
 */
export function term(text) {
  return element("bdi", {}, /^[\s\p{Cf}]*$/u.test(text) ? inert(text, /[^]/g) : text);
}

/** @param {Child[]} children */
export function aside(...children) {
  return element("p", { class: "soft" }, ...children);
}

/** @param {unknown} error */
export function problem(error) {
  return element("p", { class: "problem" }, error instanceof Error ? error.message : String(error));
}

/**
 * @param {string} text
 * @param {() => void} act
 * @param {string} label
 */
export function button(text, act, label = text) {
  const made = element("button", { type: "button", "aria-label": inert(label) }, text);
  made.addEventListener("click", act);
  return made;
}

/** @param {string} title */
export function card(title) {
  const [note, body] = [element("span"), element("div", {}, aside("Loading…"))];
  const root = element("section", { class: "card", "aria-label": title }, element("header", {}, element("h2", {}, title), note), body);
  return { root, note, body };
}

/**
 * @param {string[]} head
 * @param {Child[][]} rows
 */
export function table(head, rows) {
  const heading = element("tr", {}, ...head.map((text) => element("th", {}, text)));
  const body = rows.map((cells) => element("tr", {}, ...cells.map((cell) => element("td", {}, cell))));
  const scrolling = { class: "scrolls", tabindex: "0", role: "group", "aria-label": head.join(", ") };
  return element("div", scrolling, element("table", {}, element("thead", {}, heading), element("tbody", {}, ...body)));
}

/** @param {(readonly [string, Child])[]} pairs */
export function figures(pairs) {
  const known = pairs.filter(([, value]) => value);
  return element("dl", {}, ...known.map(([name, value]) => element("div", {}, element("dt", {}, name), element("dd", {}, value))));
}

/**
 * A bar that is solid up to `lower`, and hatched up to `upper`.
 * @param {Bounds & { mark?: number }} bounds
 * @param {number} most
 * @param {HTMLElement} drawn One to change, in place of a new one.
 */
export function bar(bounds, most, drawn = element("span", { class: "bar" })) {
  /** @type {const} */ (["upper", "lower", "mark"]).forEach((part, at) => {
    const piece = /** @type {HTMLElement} */ (drawn.children[at] ?? drawn.appendChild(element("i", { class: part })));
    piece.style.width = `${Math.min(100, (100 * (bounds[part] ?? 0)) / (most || 1))}%`;
    piece.hidden = !bounds[part];
  });
  return drawn;
}
