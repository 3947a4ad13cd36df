// Every change is made in a dialog. It says what will happen, and stays open to show a refusal.

import { h, update } from "./dom.js";
import { refreshAll } from "./live.js";
import { button, problem } from "./widgets.js";

/** @import { Attributes, Content } from "./dom.js" */

const NOTICE_MS = 5000;

/**
 * @param {object} dialog
 * @param {string} dialog.title
 * @param {Content} dialog.body
 * @param {string} dialog.action The label of the button that goes ahead.
 * @param {boolean} [dialog.destroys]
 * @param {() => Promise<string | void>} dialog.submit May return a notice to show.
 */
export function ask({ title, body, action, destroys = false, submit }) {
  const trouble = h("div", {});
  const proceed = h("button", { class: destroys ? "primary danger" : "primary" }, action);
  const buttons = h(
    "div",
    { class: "actions" },
    button("Close", () => dialog.close()),
    proceed,
  );
  const form = h("form", { onsubmit }, h("h2", {}, title), body, trouble, buttons);
  /** @type {HTMLDialogElement} */
  const dialog = h("dialog", { "aria-label": title, onclose: () => dialog.remove() }, form);

  /** @param {Event} event */
  async function onsubmit(event) {
    event.preventDefault();
    update(trouble, null);
    proceed.disabled = true;
    try {
      const notice = await submit();
      dialog.close();
      if (notice) notify(h("p", { role: "status" }, notice));
      refreshAll();
    } catch (error) {
      if (dialog.open) update(trouble, problem(error));
      else notify(problem(error));
    } finally {
      proceed.disabled = false;
    }
  }

  document.body.append(dialog);
  dialog.showModal();
  form.querySelector("input")?.select();
}

/** @param {HTMLElement} message */
function notify(message) {
  const notice = h("div", { class: "notice" }, message);
  document.body.append(notice);
  setTimeout(() => notice.remove(), NOTICE_MS);
}

/** @param {Content[]} content */
export const text = (...content) => h("p", {}, ...content);

/** @type {(label: string, control: HTMLElement) => HTMLElement} */
export const field = (label, control) => h("label", {}, h("span", {}, label), control);

/** @param {Attributes} attributes */
export const input = (attributes) =>
  h("input", { autocomplete: "off", spellcheck: "false", ...attributes });

/**
 * @param {string} key
 * @param {string | null} value
 * @param {string} scope Whom the change reaches.
 * @param {(value: string) => Promise<void>} change
 */
export function askForValue(key, value, scope, change) {
  const typed = input({ value: value ?? "" });
  ask({
    title: `Change ${key}`,
    body: [text(scope), field("Value", typed)],
    action: "Change",
    submit: () => change(typed.value.trim()),
  });
}
