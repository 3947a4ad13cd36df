// The list of topics, and making one.

import * as api from "../api.js";
import { count } from "../format.js";
import { ask, field, input } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { pagedTable } from "../ui/table.js";
import { badge, button, heading, muted, searchBox, topicLink } from "../ui/widgets.js";

/** @import { Topic } from "../types.js" */
/** @import { Column } from "../ui/table.js" */

export function topicsPage() {
  const filter = searchBox("Filter by name", () => list.rewind());
  const list = pagedTable(
    (paging) => api.topics({ ...paging, filter: filter.value }),
    COLUMNS,
    "No topics.",
  );
  return [heading("Topics", filter, button("Create topic", askToCreate, "primary")), list.node];
}

/** @type {Column<Topic>[]} */
const COLUMNS = [
  ["Name", (it) => [topicLink(it.name), " ", it.internal && muted("internal")], "wide"],
  ["Partitions", (it) => count(it.partitions), "number"],
  ["Replication factor", (it) => it.replication_factor, "number"],
  ["Health", health],
];

/** @param {Topic} topic */
function health({ offline, under_replicated, moving }) {
  return [
    offline + under_replicated === 0 && badge("in sync", "good"),
    offline > 0 && badge(`${count(offline)} offline`, "bad"),
    under_replicated > 0 && badge(`${count(under_replicated)} under-replicated`, "warn"),
    moving > 0 && badge(`${count(moving)} moving`, "info"),
  ];
}

function askToCreate() {
  const name = input({ required: true });
  const optionalCount = () =>
    input({ type: "number", min: 1, placeholder: "The cluster's default" });
  const [partitions, factor] = [optionalCount(), optionalCount()];
  const configs = h("textarea", {
    rows: 3,
    spellcheck: "false",
    placeholder: "retention.ms=86400000",
  });
  ask({
    title: "Create a topic",
    body: [
      field("Name", name),
      field("Partitions", partitions),
      field("Replication factor", factor),
      field("Config, a KEY=VALUE on each line", configs),
    ],
    action: "Create",
    async submit() {
      const topic = {
        name: name.value.trim(),
        partitions: partitions.valueAsNumber || undefined,
        replication_factor: factor.valueAsNumber || undefined,
        configs: parseConfigs(configs.value),
      };
      await api.createTopic(topic);
      location.hash = api.path`#/topics/${topic.name}`;
    },
  });
}

/** @param {string} lines */
function parseConfigs(lines) {
  const pairs = lines
    .split("\n")
    .filter((line) => line.trim())
    .map((line) => {
      const sign = line.indexOf("=");
      if (sign < 0) throw new Error(`"${line}" is not KEY=VALUE`);
      return [line.slice(0, sign).trim(), line.slice(sign + 1).trim()];
    });
  return Object.fromEntries(pairs);
}
