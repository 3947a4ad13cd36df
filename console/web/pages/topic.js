// One topic: its figures, what can be done to it, and the tabs below.

import * as api from "../api.js";
import { count, counted } from "../format.js";
import { ask, field, input, text } from "../ui/dialog.js";
import { live } from "../ui/live.js";
import { alarm, button, code, heading, stat, stats, tabs } from "../ui/widgets.js";
import { askToElect } from "./moves.js";
import { configsTab } from "./topic-configs.js";
import { partitionsTab } from "./topic-partitions.js";
import { recordsTab } from "./topic-records.js";

/** @import { Topic } from "../types.js" */

/** @param {string} name */
export function topicPage(name, tab = "partitions", partition = "0") {
  const content =
    tab === "config"
      ? configsTab(name)
      : tab === "records"
        ? recordsTab(name, partition)
        : partitionsTab(name);
  return [
    live(() => api.topic(name), summary).node,
    tabs(api.path`#/topics/${name}`, ["Partitions", "Config", "Records"], tab),
    ...content,
  ];
}

/** @param {Topic} topic */
function summary(topic) {
  return [
    heading(
      topic.name,
      button("Elect preferred leaders", () => askToElect(topic.name)),
      button("Change replication factor", () => askForFactor(topic)),
      !topic.internal && [
        button("Add partitions", () => askToGrow(topic)),
        button("Delete", () => askToDelete(topic), "danger"),
      ],
    ),
    stats(
      stat("Partitions", count(topic.partitions)),
      stat("Replication factor", count(topic.replication_factor)),
      alarm("Under-replicated", topic.under_replicated, "warn"),
      alarm("Offline", topic.offline, "bad"),
      alarm("Moving", topic.moving, "info"),
    ),
  ];
}

/** @param {Topic} topic */
function askToGrow({ name, partitions }) {
  const total = input({
    type: "number",
    required: true,
    min: partitions + 1,
    value: partitions + 1,
  });
  ask({
    title: `Add partitions to ${name}`,
    body: [
      text(
        `It has ${count(partitions)} now. Keys will go to other partitions than before, and partitions cannot be taken away again.`,
      ),
      field("Partitions in all", total),
    ],
    action: "Add",
    submit: () => api.growTopic(name, total.valueAsNumber),
  });
}

/** @param {Topic} topic */
function askForFactor({ name, replication_factor }) {
  const factor = input({ type: "number", required: true, min: 1, value: replication_factor });
  ask({
    title: `Change the replication factor of ${name}`,
    body: [
      text("A higher one copies each partition to more brokers. A lower one deletes copies."),
      field("Replication factor", factor),
    ],
    action: "Change",
    async submit() {
      const { total } = await api.setReplicationFactor(name, factor.valueAsNumber);
      return `Started ${counted(total, "move")}.`;
    },
  });
}

/** @param {Topic} topic */
function askToDelete({ name, partitions }) {
  const typed = input({ required: true });
  ask({
    title: `Delete ${name}`,
    body: [
      text(
        "This deletes every record in the ",
        counted(partitions, "partition"),
        " of ",
        code(name),
        ", for good.",
      ),
      field("Type its name to confirm", typed),
    ],
    action: "Delete",
    destroys: true,
    async submit() {
      if (typed.value !== name) throw new Error("That is not this topic's name.");
      await api.deleteTopic(name);
      location.hash = "#/topics";
    },
  });
}
