// A topic's partitions, and moving one.

import * as api from "../api.js";
import { UNKNOWN, count } from "../format.js";
import { ask, field, input, text } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { pagedTable } from "../ui/table.js";
import { badge, brokerIds, button, muted, toolbar } from "../ui/widgets.js";

/** @import { Partition } from "../types.js" */
/** @import { Column } from "../ui/table.js" */

/** @param {string} topic */
export function partitionsTab(topic) {
  const troubled = h("input", { type: "checkbox", onchange: () => void list.rewind() });
  const list = pagedTable(
    (paging) => api.partitions(topic, { ...paging, troubled: troubled.checked }),
    columns(topic),
    "No partition is in trouble.",
  );
  return [
    toolbar(h("label", { class: "choice" }, troubled, "Only partitions in trouble")),
    list.node,
  ];
}

/** @type {(topic: string) => Column<Partition>[]} */
const columns = (topic) => [
  ["Partition", (it) => it.partition],
  ["Leader", leader],
  ["Core", (it) => it.core ?? UNKNOWN],
  ["Replicas", (it) => brokerIds(it.replicas, (id) => (it.isr.includes(id) ? "plain" : "warn"))],
  ["In sync", (it) => brokerIds(it.isr)],
  ["Start offset", (it) => count(it.start_offset), "number"],
  ["End offset", (it) => count(it.end_offset), "number"],
  ["State", state],
  [
    "",
    (it) => [
      h("a", { href: api.path`#/topics/${topic}/records/${it.partition}` }, "Records"),
      button("Reassign", () => askToReassign(topic, it), "quiet"),
    ],
    "actions",
  ],
];

/** @param {Partition} partition */
function leader({ leader, replicas }) {
  return leader === null
    ? UNKNOWN
    : [leader, " ", leader !== replicas[0] && muted("not preferred")];
}

/** @param {Partition} partition */
function state({ leader, under_replicated, damaged, moving_to }) {
  const troubles = [
    leader === null && badge("offline", "bad"),
    under_replicated && badge("under-replicated", "warn"),
    damaged.length > 0 && badge(`damaged on ${damaged.join(", ")}`, "bad"),
    moving_to && badge(`moving to ${moving_to.join(", ")}`, "info"),
  ];
  return troubles.some(Boolean) ? troubles : badge("in sync", "good");
}

/** @type {(topic: string, partition: Partition) => void} */
function askToReassign(topic, { partition, replicas, moving_to }) {
  const brokers = input({ required: true, value: (moving_to ?? replicas).join(", ") });
  ask({
    title: `Reassign partition ${partition} of ${topic}`,
    body: [
      text(
        "Its old copies are deleted once the new ones are in sync. From then on it moves by itself only off a dead broker or disk.",
      ),
      field("Brokers, with the preferred leader first", brokers),
    ],
    action: "Reassign",
    async submit() {
      const ids = brokers.value.split(/[\s,:]+/).filter(Boolean);
      if (!ids.every((id) => /^\d+$/.test(id))) throw new Error("Give broker ids, as in 1, 2, 3.");
      await api.reassign(topic, partition, ids.map(Number));
    },
  });
}
