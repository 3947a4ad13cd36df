// From two readings of the brokers' counters to what happened between them.

/** @import { Bucket, Load } from "./types.js" */

/**
 * @typedef {object} Rates
 * @property {number} records A second, as are the bytes.
 * @property {number} bytesIn
 * @property {number} bytesOut
 * @property {number[]} busy The share of the time that each core worked.
 * @property {Bucket[]} commitLag
 * @property {Bucket[]} syncTime
 */

/**
 * Null if the broker has restarted in between, which sets its counters back.
 * @type {(before: Load, after: Load) => Rates | null}
 */
export function ratesBetween(before, after) {
  const seconds = (after.time_ms - before.time_ms) / 1000;
  const rates = {
    records: (after.records_in - before.records_in) / seconds,
    bytesIn: (after.bytes_in - before.bytes_in) / seconds,
    bytesOut: (after.bytes_out - before.bytes_out) / seconds,
    busy: after.cpu_seconds.map((used, core) => (used - before.cpu_seconds[core]) / seconds),
    commitLag: combine(after.commit_lag, before.commit_lag, -1),
    syncTime: combine(after.sync_time, before.sync_time, -1),
  };
  const counts = [...rates.commitLag, ...rates.syncTime].map((bucket) => bucket.count);
  const changes = [rates.records, rates.bytesIn, rates.bytesOut, ...rates.busy, ...counts];
  return seconds > 0 && changes.every((change) => change >= 0) ? rates : null;
}

/** @type {(one: Rates, other: Rates) => Rates} */
export const addRates = (one, other) => ({
  records: one.records + other.records,
  bytesIn: one.bytesIn + other.bytesIn,
  bytesOut: one.bytesOut + other.bytesOut,
  busy: [...one.busy, ...other.busy],
  commitLag: combine(one.commitLag, other.commitLag, 1),
  syncTime: combine(one.syncTime, other.syncTime, 1),
});

/** @type {(one: Bucket[], other: Bucket[], sign: 1 | -1) => Bucket[]} */
const combine = (one, other, sign) =>
  one.map((bucket, place) => ({ ...bucket, count: bucket.count + sign * other[place].count }));

/**
 * Takes times to be spread evenly within a bucket, as Prometheus does. Null if there are none.
 * @type {(buckets: Bucket[], share: number) => number | null}
 */
export function quantile(buckets, share) {
  let rank = share * buckets.reduce((sum, bucket) => sum + bucket.count, 0);
  let lower = 0;
  for (const { up_to_seconds, count } of buckets) {
    const upper = up_to_seconds ?? lower;
    if (count > 0 && rank <= count) {
      return lower + ((upper - lower) * rank) / count;
    }
    [rank, lower] = [rank - count, upper];
  }
  return null;
}
