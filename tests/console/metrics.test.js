// /metrics, and the alert rules, dashboard and docs that name its series.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { after, test } from "node:test";

import { Cluster } from "./harness/cluster.js";
import { eventually } from "./harness/wait.js";

const cluster = await Cluster.start(3);
after(() => cluster.stop());
cluster.createTopic("orders", "1:2:3");
cluster.chiplog(["produce", "orders"], "a\nb\nc\n");

/** Each broker's samples, by name and labels. */
const scrapeAll = () =>
  Promise.all(
    cluster.brokers.map(async (broker) => {
      const { status, text } = await broker.http("GET", "/metrics");
      assert.equal(status, 200, text);
      assert(text.endsWith("# EOF\n"));
      const lines = text
        .trimEnd()
        .split("\n")
        .filter((line) => !line.startsWith("#"));
      const samples = lines.map((line) => {
        const [, series, value] =
          line.match(/^(chiplog_\w+(?:\{\w+="(?:[^"\\]|\\[\\"n])*"\})?) (\S+)$/) ??
          assert.fail(line);
        return /** @type {const} */ ([series, Number(value)]);
      });
      return new Map(samples);
    }),
  );

/** @param {string} path From the repository's root. */
const namesIn = (path) =>
  new Set(readFileSync(new URL(`../../${path}`, import.meta.url), "utf8").match(/chiplog_\w+/g));

test("each broker counts its own work, and all count the cluster's partitions", async () => {
  await eventually(async () => {
    const scrapes = await scrapeAll();
    /** @param {string} series */
    const values = (series) => scrapes.map((samples) => samples.get(series));
    assert.deepEqual(values('chiplog_produced_records_total{core="0"}'), [3, 0, 0]);
    assert.deepEqual(values('chiplog_copied_bytes_total{core="0"}').map(Boolean), [
      false,
      true,
      true,
    ]);
    assert.deepEqual(values("chiplog_commit_lag_seconds_count").map(Boolean), [true, false, false]);
    assert.deepEqual(
      values('chiplog_sync_seconds_bucket{le="+Inf"}'),
      values("chiplog_sync_seconds_count"),
    );
    assert(values("chiplog_sync_seconds_sum").every(Boolean));
    assert.deepEqual(values("chiplog_cluster_partitions"), [1, 1, 1]);
    assert.deepEqual(values("chiplog_is_controller").sort(), [0, 0, 1]);
  });
});

test("one broker reports a group's lag, under a name that cannot forge a series", async () => {
  cluster.commit('a"} 1\nforged\\', "orders", 1);
  await eventually(async () => {
    const lags = (await scrapeAll()).map((it) =>
      it.get(String.raw`chiplog_group_lag_records{group="a\"} 1\nforged\\"}`),
    );
    assert.deepEqual(lags.sort(), [2, undefined, undefined]);
  });
});

test("the alerts and the dashboard name only what is served, and the docs name all of it", async () => {
  cluster.commit("readers", "orders");
  assert.throws(() =>
    cluster.chiplog(["produce", "orders", "--timestamp", "2999-01-01T00:00:00Z"], "too early\n"),
  );
  await eventually(async () => {
    const served = new Set(
      (await scrapeAll()).flatMap((it) => [...it.keys()].map((series) => series.split("{")[0])),
    );
    for (const file of ["alerts.yml", "dashboard.json"]) {
      const named = [...namesIn(`examples/monitoring/${file}`)];
      assert(named.length > 10);
      assert.deepEqual(
        named.filter((name) => !served.has(name)),
        [],
        file,
      );
    }
    /** @param {Set<string>} names */
    const families = (names) =>
      new Set([...names].map((name) => name.replace(/_(bucket|sum|count)$/, "")));
    assert.deepEqual(families(namesIn("docs/metrics.md")), families(served));
  });
});

test("a dead broker shows in the others' counts", async () => {
  await cluster.brokers[2].kill();
  await eventually(async () => {
    const { text } = await cluster.brokers[0].http("GET", "/metrics");
    assert.match(text, /^chiplog_cluster_brokers\{state="fenced"\} 1$/m);
    assert.match(text, /^chiplog_cluster_under_replicated_partitions [1-9]/m);
  });
});
