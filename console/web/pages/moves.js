// Replicas on the move, and the dialogs that even out replicas and leaders.

import * as api from "../api.js";
import { bytes, count, counted } from "../format.js";
import { ask, text } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { onDemand } from "../ui/live.js";
import { pagedTable, table } from "../ui/table.js";
import { brokerIds, button, code, heading, meter, muted, topicLink } from "../ui/widgets.js";

/** @import { Move, Page } from "../types.js" */
/** @import { Column } from "../ui/table.js" */

const PLAN_ROWS = 100;

export function movesPage() {
  return [
    heading(
      "Moves",
      button("Cancel all", () => askToCancel("every move", {})),
      button("Rebalance", askToRebalance, "primary"),
    ),
    pagedTable(api.moves, COLUMNS, "Nothing is moving. To move one partition, open its topic.")
      .node,
  ];
}

/** @type {Column<Move>[]} */
const COURSE_COLUMNS = [
  ["Topic", (it) => topicLink(it.topic), "wide"],
  ["Partition", (it) => it.partition],
  ["From", (it) => brokerIds(it.from)],
  ["To", (it) => brokerIds(it.to, (id) => (it.from.includes(id) ? "plain" : "info"))],
];

/** @type {Column<Move>[]} */
const COLUMNS = [
  ...COURSE_COLUMNS,
  ["Copied", progress],
  ["Started by", (it) => (it.automatic ? "the controller" : "an operator")],
  [
    "",
    ({ topic, partition }) =>
      button(
        "Cancel",
        () => askToCancel(`the move of ${topic}, partition ${partition}`, { topic, partition }),
        "quiet",
      ),
    "actions",
  ],
];

/** @param {Move} move */
function progress({ copied_bytes, size_bytes }) {
  if (copied_bytes === null || size_bytes === null) return muted("not known yet");
  return meter(
    copied_bytes / Math.max(1, size_bytes),
    `${bytes(copied_bytes)} of ${bytes(size_bytes)}`,
  );
}

/** @type {(what: string, which: { topic?: string, partition?: number }) => void} */
function askToCancel(what, which) {
  ask({
    title: `Cancel ${what}`,
    body: text(
      "A partition stays on the brokers that it had, and what was copied is dropped. The controller starts its own moves again unless ",
      code("auto.move.enable"),
      " is false.",
    ),
    action: "Stop moving",
    destroys: true,
    submit: async () => `Cancelled ${counted((await api.cancelMoves(which)).partitions, "move")}.`,
  });
}

export function askToRebalance() {
  const assigned = h("input", { type: "checkbox", onchange: () => void plan.refresh() });
  /** @param {boolean} dry_run */
  const rebalance = (dry_run) => api.rebalance({ include_assigned: assigned.checked, dry_run });
  const plan = onDemand(() => rebalance(true), showPlan);
  void plan.refresh();
  ask({
    title: "Rebalance",
    body: [
      text("This is a dry run of the moves that would even out replicas and leaders."),
      h("label", { class: "choice" }, assigned, "Include partitions whose brokers were named"),
      plan.node,
    ],
    action: "Start",
    submit: async () => `Started ${counted((await rebalance(false)).total, "move")}.`,
  });
}

/** @param {Page<Move>} plan */
function showPlan({ total, items }) {
  return [
    table(COURSE_COLUMNS, items.slice(0, PLAN_ROWS), "Nothing would move."),
    total > PLAN_ROWS && muted(`and ${count(total - PLAN_ROWS)} more`),
  ];
}

/** @param {string} [topic] Every topic, if left out. */
export function askToElect(topic) {
  ask({
    title: "Elect preferred leaders",
    body: text(
      `Each partition of ${topic ?? "every topic"} is handed to its first replica, if that is in sync.`,
    ),
    action: "Elect",
    async submit() {
      const { partitions } = await api.electPreferredLeaders(topic);
      return partitions === 0
        ? "No leader has to change."
        : `Handing over ${counted(partitions, "partition")}.`;
    },
  });
}
