// A topic's config, with what is set on the topic itself first.

import * as api from "../api.js";
import { ask, askForValue, field, input, text } from "../ui/dialog.js";
import { live } from "../ui/live.js";
import { table } from "../ui/table.js";
import { badge, button, code, muted, settingValue, toolbar } from "../ui/widgets.js";

/** @import { TopicConfig } from "../types.js" */
/** @import { Column } from "../ui/table.js" */

/** A broker lists it only where it is set, since its default depends on each partition's replicas. */
const MIN_INSYNC = { key: "min.insync.replicas", value: "", overridden: false };

/** @param {string} topic */
export function configsTab(topic) {
  const list = live(
    () => api.topicConfigs(topic),
    ({ items }) => {
      if (!items.some(({ key }) => key === MIN_INSYNC.key)) items.push(MIN_INSYNC);
      items.sort(
        (a, b) => Number(b.overridden) - Number(a.overridden) || a.key.localeCompare(b.key),
      );
      return table(columns(topic), items, "No config.");
    },
  );
  return [list.node, toolbar(button("Set another key", () => askForKey(topic)))];
}

/** @type {(topic: string) => Column<TopicConfig>[]} */
const columns = (topic) => [
  ["Key", (it) => code(it.key)],
  ["Value", (it) => settingValue(it.key, it.value), "wide"],
  ["Source", (it) => (it.overridden ? badge("topic", "info") : muted("inherited"))],
  [
    "",
    (it) => [
      it.overridden && button("Reset", () => askToReset(topic, it), "quiet"),
      button("Change", () => askToChange(topic, it), "quiet"),
    ],
    "actions",
  ],
];

/** @type {(topic: string, config: TopicConfig) => void} */
function askToChange(topic, { key, value }) {
  askForValue(key, value, `This applies to ${topic}, at once.`, (typed) =>
    api.alterTopic(topic, { [key]: typed }),
  );
}

/** @type {(topic: string, config: TopicConfig) => void} */
function askToReset(topic, { key }) {
  ask({
    title: `Reset ${key}`,
    body: text(`The cluster's value applies to ${topic} again, at once.`),
    action: "Reset",
    submit: () => api.alterTopic(topic, { [key]: null }),
  });
}

/** @param {string} topic */
function askForKey(topic) {
  const [key, value] = [input({ required: true }), input({})];
  ask({
    title: `Set a key on ${topic}`,
    body: [field("Key", key), field("Value", value)],
    action: "Set",
    submit: () => api.alterTopic(topic, { [key.value.trim()]: value.value.trim() }),
  });
}
