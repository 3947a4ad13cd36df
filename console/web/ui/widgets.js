// The small pieces that pages share.

import { path } from "../api.js";
import { count, gloss } from "../format.js";
import { h } from "./dom.js";

/** @import { Content } from "./dom.js" */
/** @typedef {"good" | "warn" | "bad" | "info" | "plain"} Tone */

/** @type {(title: Content, ...actions: Content[]) => HTMLElement} */
export const heading = (title, ...actions) =>
  h("div", { class: "heading" }, h("h1", {}, title), h("div", { class: "actions" }, ...actions));

/** @type {(...controls: Content[]) => HTMLElement} */
export const toolbar = (...controls) => h("div", { class: "toolbar" }, ...controls);

/** @type {(label: string, onclick: () => unknown, kind?: "primary" | "danger" | "quiet") => HTMLElement} */
export const button = (label, onclick, kind) =>
  h("button", { type: "button", class: kind, onclick }, label);

/** @type {(text: string, tone?: Tone) => HTMLElement} */
export const badge = (text, tone = "plain") => h("span", { class: `badge ${tone}` }, text);

/** @param {Content} content */
export const muted = (content) => h("span", { class: "muted" }, content);

/** @param {Content} content */
export const code = (content) => h("code", {}, content);

/** @type {(key: string, value: string | null) => Content} */
export function settingValue(key, value) {
  const meaning = gloss(key, Number(value));
  return value ? [code(value), meaning && muted(` (${meaning})`)] : muted("not set");
}

/** @param {unknown} error */
export const problem = (error) =>
  h(
    "p",
    { class: "problem", role: "alert" },
    error instanceof Error ? error.message : String(error),
  );

/** @param {string} name */
export const topicLink = (name) => h("a", { href: path`#/topics/${name}` }, name);

/**
 * Each label leads to itself in lower case, under `base`.
 * @type {(base: string, labels: string[], current: string | undefined) => HTMLElement}
 */
export function tabs(base, labels, current) {
  const links = labels.map((label) => {
    const segment = label.toLowerCase();
    return h(
      "a",
      { href: `${base}/${segment}`, "aria-current": segment === current && "page" },
      label,
    );
  });
  return h("nav", {}, links);
}

/** @type {(...stats: HTMLElement[]) => HTMLElement} */
export const stats = (...stats) => h("div", { class: "stats" }, stats);

/** @type {(label: string, value: string, tone?: Tone) => HTMLElement} */
export const stat = (label, value, tone = "plain") =>
  h(
    "div",
    { class: `stat ${tone}`, role: "group", "aria-label": label },
    h("span", {}, label),
    h("strong", {}, value),
  );

/**
 * A count that takes its tone once it is above zero.
 * @type {(label: string, value: number, tone: Tone) => HTMLElement}
 */
export const alarm = (label, value, tone) => stat(label, count(value), value > 0 ? tone : "plain");

/** @type {(share: number, caption: string, tone?: Tone) => HTMLElement} */
export const meter = (share, caption, tone = "plain") =>
  h("span", { class: `meter ${tone}` }, h("progress", { value: share }), caption);

/** @type {(ids: number[], toneOf?: (id: number) => Tone) => HTMLElement} */
export const brokerIds = (ids, toneOf = () => "plain") =>
  h(
    "span",
    { class: "ids" },
    ids.flatMap((id) => [badge(String(id), toneOf(id)), " "]),
  );

/** @type {(label: string, oninput: () => unknown) => HTMLInputElement} */
export const searchBox = (label, oninput) =>
  h("input", { type: "search", placeholder: label, "aria-label": label, oninput });
