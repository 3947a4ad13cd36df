// The cluster's health, and live charts of its load.

import * as api from "../api.js";
import { UNKNOWN, bytes, bytesPerSecond, count, percent, perSecond, seconds } from "../format.js";
import { addRates, quantile, ratesBetween } from "../rates.js";
import { chart } from "../ui/chart.js";
import { h } from "../ui/dom.js";
import { live } from "../ui/live.js";
import { table } from "../ui/table.js";
import { alarm, badge, heading, meter, muted, problem, stat, stats } from "../ui/widgets.js";

/** @import { Rates } from "../rates.js" */
/** @import { Cluster, Load, Loads, LogDir } from "../types.js" */
/** @import { Column } from "../ui/table.js" */
/** @typedef {{ load: Load, rates: Rates | null }} BrokerRow */

const HISTORY_MS = 5 * 60_000;
/** Readings further apart say little about any one moment, so they leave a gap. */
const MAX_STEP_MS = 10_000;
const FULL_DISK = 0.8;

/**
 * The brokers keep no history. This one outlasts a visit to another page.
 * @type {{ timeMs: number, total: Rates | null }[]}
 */
let history = [];
/** @type {Load[]} */
let lastReading = [];

export function overviewPage() {
  return [heading("Overview"), live(api.cluster, health).node, live(api.load, loadCharts).node];
}

/** @param {Cluster} cluster */
function health({ brokers, controller, partitions }) {
  return stats(
    stat(
      "Live brokers",
      `${brokers.live} of ${brokers.total}`,
      brokers.live < brokers.total ? "warn" : "plain",
    ),
    controller === null
      ? stat("Controller", "none", "bad")
      : stat("Controller", `Broker ${controller}`),
    stat("Partitions", count(partitions.total)),
    alarm("Under-replicated", partitions.under_replicated, "warn"),
    alarm("Below minimum ISR", partitions.below_minimum, "bad"),
    alarm("Offline", partitions.offline, "bad"),
    alarm("Moving", partitions.moving, "info"),
  );
}

/** @type {(reading: Load[]) => BrokerRow[]} */
function addToHistory(reading) {
  const rows = reading.map((load) => {
    const before = lastReading.find(
      ({ id, time_ms }) => id === load.id && load.time_ms - time_ms < MAX_STEP_MS,
    );
    return { load, rates: before ? ratesBetween(before, load) : null };
  });
  const known = rows.flatMap(({ rates }) => rates ?? []);
  const timeMs = Date.now();
  history = history.filter((point) => timeMs - point.timeMs < HISTORY_MS);
  history.push({ timeMs, total: known.length > 0 ? known.reduce(addRates) : null });
  lastReading = reading;
  return rows;
}

/** @param {Loads} loads */
function loadCharts({ brokers, silent }) {
  const rows = addToHistory(brokers);
  const timesMs = history.map((point) => point.timeMs);
  /** @param {string} label @param {(rates: Rates) => number | null} pick */
  const line = (label, pick) => ({
    label,
    values: history.map(({ total }) => total && pick(total)),
  });
  /** @param {"commitLag" | "syncTime"} timings */
  const quantiles = (timings) => [
    line("p50", (it) => quantile(it[timings], 0.5)),
    line("p99", (it) => quantile(it[timings], 0.99)),
  ];
  const throughput = [line("in", (it) => it.bytesIn), line("out", (it) => it.bytesOut)];
  return [
    silent.length > 0 &&
      problem(`The charts lack broker ${silent.join(", ")}, which did not answer.`),
    h(
      "div",
      { class: "charts" },
      chart("Throughput", timesMs, throughput, bytesPerSecond),
      chart("Commit lag", timesMs, quantiles("commitLag"), seconds),
      chart("Records", timesMs, [line("in", (it) => it.records)], perSecond),
      chart("Disk sync time", timesMs, quantiles("syncTime"), seconds),
    ),
    table(COLUMNS, rows, "No broker has told its load."),
  ];
}

/** @type {Column<BrokerRow>[]} */
const COLUMNS = [
  ["Broker", ({ load }) => load.id],
  ["Records in", ({ rates }) => (rates ? perSecond(rates.records) : UNKNOWN), "number"],
  ["Bytes in", ({ rates }) => (rates ? bytesPerSecond(rates.bytesIn) : UNKNOWN), "number"],
  ["Bytes out", ({ rates }) => (rates ? bytesPerSecond(rates.bytesOut) : UNKNOWN), "number"],
  [
    "Busiest core",
    ({ rates }) =>
      rates ? meter(Math.max(...rates.busy), percent(Math.max(...rates.busy))) : UNKNOWN,
  ],
  ["Disks", ({ load }) => load.log_dirs.map(disk)],
];

/** @param {LogDir} dir */
function disk({ path, online, used_bytes, free_bytes }) {
  if (!online) return h("div", {}, badge("failed", "bad"), " ", muted(path));
  const used = used_bytes / Math.max(1, used_bytes + free_bytes);
  return h(
    "div",
    { title: path },
    meter(
      used,
      `${percent(used)}, ${bytes(free_bytes)} free`,
      used >= FULL_DISK ? "warn" : "plain",
    ),
  );
}
