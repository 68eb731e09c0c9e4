// Asking before something is done.

import { button, element, fill, problem } from "./dom.js";

/**
 * It stays open, and says why, if `act` fails.
 * @param {string} verb
 * @param {import("./dom.js").Child[]} content
 * @param {(answers: Record<string, string>) => Promise<void>} act
 */
export function ask(verb, content, act) {
  const [failure, submit] = [element("div", { role: "alert" }), element("button", { class: "first" }, verb)];
  const buttons = element("div", { class: "buttons" }, submit, button("Cancel", () => dialog.close()));
  const form = element("form", {}, element("h2", {}, verb), ...content, failure, buttons);
  const dialog = element("dialog", { "aria-label": verb }, form);
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    submit.disabled = true;
    act(/** @type {Record<string, string>} */ (Object.fromEntries(new FormData(form))))
      .then(() => dialog.close(), (error) => fill(failure, problem(error)))
      .finally(() => (submit.disabled = false));
  });
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
}

/**
 * @param {string} label
 * @param {Record<string, string>} attributes
 */
export function input(label, attributes) {
  return element("label", {}, label, element("input", { dir: "auto", autocomplete: "off", ...attributes }));
}
