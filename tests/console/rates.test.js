// The arithmetic behind the charts.

import assert from "node:assert/strict";
import { test } from "node:test";

import { quantile, ratesBetween } from "../../console/web/rates.js";

/** Of times up to 1 s, 2 s and any length. @param {number[]} counts */
const buckets = (counts) =>
  counts.map((count, place) => ({ up_to_seconds: [1, 2, null][place], count }));

/** @type {(time_ms: number, count: number) => import("../../console/web/types.js").Load} */
const reading = (time_ms, count) => ({
  id: 1,
  time_ms,
  records_in: count,
  bytes_in: 0,
  bytes_out: 0,
  cpu_seconds: [0],
  commit_lag: buckets([count, 0, 0]),
  sync_time: [],
  log_dirs: [],
});

test("a quantile lies in proportion within its bucket, and at most at the last bound", () => {
  const quantiles = [0.25, 0.6, 0.99].map((share) => quantile(buckets([5, 4, 1]), share));
  assert.deepEqual(quantiles, [0.5, 1.25, 2]);
  assert.equal(quantile(buckets([0, 0, 0]), 0.5), null);
});

test("rates cover only the time between two readings, and a restart gives none", () => {
  const rates = ratesBetween(reading(1000, 100), reading(3000, 160));
  assert.deepEqual([rates?.records, rates?.commitLag[0].count], [30, 60]);
  assert.equal(ratesBetween(reading(1000, 100), reading(3000, 5)), null);
});
