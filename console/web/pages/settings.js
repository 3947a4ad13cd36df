// A broker's settings: where each value comes from, and changing those that need no restart.

import * as api from "../api.js";
import { ask, askForValue, text } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { live } from "../ui/live.js";
import { table } from "../ui/table.js";
import { badge, button, code, heading, muted, searchBox, settingValue } from "../ui/widgets.js";

/** @import { Setting } from "../types.js" */
/** @import { Column } from "../ui/table.js" */

/** @param {string} [chosenBroker] By default, the one that serves the console. */
export function settingsPage(chosenBroker) {
  const filter = searchBox("Filter by key", () => list.refresh());

  async function load() {
    const broker = chosenBroker ?? String((await api.cluster()).node_id);
    const { items } = await api.settings(broker);
    const matching = items.filter(({ key }) => key.includes(filter.value.trim().toLowerCase()));
    return { broker, settings: matching.sort((a, b) => a.key.localeCompare(b.key)) };
  }

  const list = live(load, ({ broker, settings }) => [
    h("h2", {}, "Can be changed now"),
    h(
      "p",
      { class: "footnote" },
      `A change reaches every broker, and counts over their files. These are in force on broker ${broker}.`,
    ),
    table(
      [...COLUMNS, ["", (it) => actions(broker, it), "actions"]],
      settings.filter((it) => !it.needs_restart),
      "None match.",
    ),
    h("h2", {}, "Need a restart"),
    h("p", { class: "footnote" }, `These are changed in the file of broker ${broker}.`),
    table(
      COLUMNS,
      settings.filter((it) => it.needs_restart),
      "None match.",
    ),
  ]);
  return [heading("Settings", filter), list.node];
}

/** @type {Column<Setting>[]} */
const COLUMNS = [
  ["Key", (it) => code(it.key)],
  ["Value", (it) => settingValue(it.key, it.value), "wide"],
  [
    "Source",
    ({ source }) =>
      source === "default" ? muted(source) : badge(source, source === "file" ? "plain" : "info"),
  ],
];

/** @type {(broker: string, setting: Setting) => (HTMLElement | false)[]} */
function actions(broker, { key, value, source }) {
  // A change for the cluster would stay hidden behind one that was made for this broker.
  const owner = source === "broker" ? broker : undefined;
  const whom = owner === undefined ? "every broker" : `broker ${owner} alone`;
  /** @param {string | null} to */
  const change = (to) => api.alterSettings(owner, { [key]: to });
  const askToChange = () =>
    askForValue(key, value, `This applies to ${whom}, with no restart.`, change);
  const askToReset = () =>
    ask({
      title: `Reset ${key}`,
      body: text(`This takes back the change that was made for ${whom}.`),
      action: "Reset",
      submit: () => change(null),
    });
  const wasChanged = source === "cluster" || source === "broker";
  return [
    wasChanged && button("Reset", askToReset, "quiet"),
    button("Change", askToChange, "quiet"),
  ];
}
