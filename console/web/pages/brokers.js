// The brokers: how even their shares are, and whether one can be stopped.

import * as api from "../api.js";
import { UNKNOWN, count, percent } from "../format.js";
import { ask, text } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { pagedTable } from "../ui/table.js";
import { badge, button, code, heading, muted } from "../ui/widgets.js";
import { askToElect, askToRebalance } from "./moves.js";

/** @import { Broker } from "../types.js" */
/** @import { Column } from "../ui/table.js" */

const NOTABLE_SKEW = 0.2;
const STATE_TONES = /** @type {const} */ ({ live: "good", fenced: "bad", stopped: "warn" });

export function brokersPage() {
  return [
    heading(
      "Brokers",
      button("Elect preferred leaders", () => askToElect()),
      button("Rebalance", askToRebalance),
    ),
    pagedTable(api.brokers, COLUMNS, "No broker has registered.").node,
    h(
      "p",
      { class: "footnote" },
      "Skew is how far a broker is from the mean of those that are live and serving.",
    ),
  ];
}

/** @type {Column<Broker>[]} */
const COLUMNS = [
  [
    "Broker",
    (it) => [h("b", {}, it.id), " ", muted(it.controller ? "controller" : it.voter && "voter")],
  ],
  [
    "State",
    (it) => [
      badge(it.state, STATE_TONES[it.state]),
      " ",
      it.duty !== "serving" && badge(it.duty, "info"),
    ],
  ],
  ["Rack", (it) => it.rack ?? UNKNOWN],
  ["Address", (it) => code(it.address ?? UNKNOWN)],
  ["Cores", (it) => it.cores, "number"],
  ["Leaders", (it) => count(it.leaders), "number"],
  ["Skew", (it) => skew(it.leader_skew)],
  ["Replicas", (it) => count(it.replicas), "number"],
  ["Skew", (it) => skew(it.replica_skew)],
  ["Safe to stop", verdict, "wide"],
  ["", actions, "actions"],
];

/** @param {number | null} share */
function skew(share) {
  if (!share) return muted(share === null ? UNKNOWN : "even");
  return badge(
    `${share > 0 ? "+" : "−"}${percent(Math.abs(share))}`,
    Math.abs(share) >= NOTABLE_SKEW ? "warn" : "plain",
  );
}

/** @param {Broker} broker */
function verdict({ state, safe_to_stop, reasons_not_to_stop }) {
  if (state !== "live") return muted(UNKNOWN);
  if (safe_to_stop) return badge("yes", "good");
  return [badge("no", "warn"), " ", muted(reasons_not_to_stop.join("; "))];
}

/** @param {Broker} broker */
function actions({ id, duty }) {
  return [
    h("a", { href: api.path`#/settings/${id}` }, "Settings"),
    duty === "serving"
      ? button("Drain", () => askToDrain(id), "quiet")
      : button("Resume", () => askToResume(id), "quiet"),
  ];
}

/** @param {number} id */
function askToDrain(id) {
  ask({
    title: `Drain broker ${id}`,
    body: text(
      "It hands over the partitions that it leads, and takes no new replicas. It keeps its data, and is not replaced however long it is down.",
    ),
    action: "Drain",
    submit: () => api.drain(id),
  });
}

/** @param {number} id */
function askToResume(id) {
  ask({
    title: `Resume broker ${id}`,
    body: text("It may lead partitions and take new replicas again."),
    action: "Resume",
    submit: () => api.resume(id),
  });
}
