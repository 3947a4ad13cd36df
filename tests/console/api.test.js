// The JSON API over HTTP: its guard, its limits, and what the pages' tests do not reach.

import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { after, test } from "node:test";

import { Cluster } from "./harness/cluster.js";
import { eventually } from "./harness/wait.js";

const JSON_TYPE = { "Content-Type": "application/json" };

const cluster = await Cluster.start(3, { "admin.allowed.hosts": "console.example" });
const [first] = cluster.brokers;
after(() => cluster.stop());

/** @type {(method: string, route: string, body?: object) => Promise<string>} */
async function refusal(method, route, body) {
  const reply = await first.call(method, route, body);
  return `${reply.status} ${reply.body.error?.code}`;
}

test("a foreign Host or Origin gets 403 on every kind of route, and changes nothing", async () => {
  /** @type {Record<string, string>[]} */
  const strangers = [
    { Host: "other.example" },
    { Origin: "http://other.example" },
    { Origin: "null" },
  ];
  for (const headers of strangers) {
    for (const path of ["/", "/main.js", "/metrics", "/api/v1/topics", "/nowhere"]) {
      const reply = await first.http("GET", path, headers);
      assert.equal(reply.status, 403, path);
      assert.match(reply.text, /admin\.allowed\.hosts/);
    }
    const made = await first.http(
      "POST",
      "/api/v1/topics",
      { ...JSON_TYPE, ...headers },
      '{"name":"planted"}',
    );
    assert.equal(made.status, 403);
  }
  const asForm = await first.http(
    "POST",
    "/api/v1/topics",
    { "Content-Type": "text/plain" },
    '{"name":"planted"}',
  );
  assert.equal(asForm.status, 415);
  assert.equal((await first.get("topics")).total, 0);
});

test("a listed name is let in, with no CORS, and a health check under any name", async () => {
  const { status, headers } = await first.http("GET", "/", {
    Host: "console.example",
    Origin: "https://console.example",
  });
  assert.equal(status, 200);
  assert.match(
    String(headers["content-security-policy"]),
    /default-src 'none'.*frame-ancestors 'none'/,
  );
  assert.equal(headers["x-content-type-options"], "nosniff");
  assert.equal(headers["access-control-allow-origin"], undefined);
  assert.equal((await first.http("GET", "/readyz", { Host: "other.example" })).status, 200);
});

test("every refusal is JSON with a code", async () => {
  await first.api("POST", "topics", { name: "once" });
  assert.equal(await refusal("POST", "topics", { name: "once" }), "409 already_exists");
  assert.equal(await refusal("POST", "topics", { name: "no spaces" }), "400 invalid");
  assert.equal(await refusal("POST", "topics", { name: "typo", partitons: 3 }), "422 invalid");
  assert.equal(await refusal("PUT", "topics"), "405 invalid");
  assert.equal(await refusal("GET", "topics?limit=1001"), "400 invalid");
  assert.equal(await refusal("GET", "topics/once/partitions/0/records?limit=201"), "400 invalid");
  assert.equal(await refusal("GET", "topics/once/partitions/1/records"), "404 not_found");
  assert.equal(await refusal("GET", "brokers/one/safe-to-stop"), "400 invalid");
  assert.equal(await refusal("GET", "brokers/9/safe-to-stop"), "404 not_found");
  assert.equal(await refusal("PATCH", "settings", { "journal.bytes": "1" }), "400 invalid");
  assert.equal(await refusal("GET", "nowhere"), "404 not_found");
});

test("a body that is too large is refused before it is sent", async () => {
  const reply = await first.http("POST", "/api/v1/topics", {
    ...JSON_TYPE,
    "Content-Length": "1048577",
  });
  assert.equal(reply.status, 413);
});

test("records come by offset or time, cut to size, and end where the partition does", async () => {
  cluster.createTopic("large", "1");
  const read = (query = "") => first.get(`topics/large/partitions/0/records?${query}`);
  assert.deepEqual(await read(), { start_offset: 0, end_offset: 0, next_offset: 0, items: [] });

  const now = Date.now();
  cluster.chiplog(
    ["produce", "large", "--timestamp", `${now - 1}`],
    `${"x".repeat(20_000)}\n`.repeat(100),
  );
  cluster.chiplog(["produce", "large", "--timestamp", `${now}`], "last\n");
  const { items, next_offset } = await read("offset=0&limit=200");
  assert.deepEqual([items.length, next_offset], [64, 64]);
  assert.deepEqual(items[0].value, {
    text: "x".repeat(16_384),
    size_bytes: 20_000,
    truncated: true,
  });
  assert.equal((await read(`timestamp=${now}`)).items[0].value.text, "last");
  assert.deepEqual((await read("offset=999")).items, []);
});

test("a move is planned, listed while it is throttled, is no trouble, and is cancelled", async () => {
  cluster.createTopic("slow", "1");
  cluster.chiplog(
    ["produce", "slow"],
    Array.from({ length: 40 }, () => `${randomBytes(250_000).toString("hex")}\n`).join(""),
  );
  await first.api("PATCH", "settings", { "leader.replication.throttled.rate": "1000" });
  const partitions = [{ topic: "slow", partition: 0, replicas: [2] }];
  const plan = await first.api("POST", "moves", { partitions, dry_run: true });
  assert.deepEqual([plan.items[0].from, plan.items[0].to], [[1], [2]]);
  assert.equal((await first.get("moves")).total, 0);

  await first.api("POST", "moves", { partitions });
  await eventually(async () => {
    const [move] = (await first.get("moves")).items;
    assert(move.copied_bytes < move.size_bytes);
  });
  const { replication_factor, under_replicated, moving } = await first.get("topics/slow");
  assert.deepEqual([replication_factor, under_replicated, moving], [1, 0, 1]);

  assert.deepEqual(await first.api("POST", "moves/cancel", { topic: "other" }), { partitions: 0 });
  assert.deepEqual(await first.api("POST", "moves/cancel", { topic: "slow" }), { partitions: 1 });
  await eventually(async () =>
    assert.deepEqual((await first.get("topics/slow/partitions")).items[0].replicas, [1]),
  );
  await first.api("PATCH", "settings", { "leader.replication.throttled.rate": null });
});

test("a rebalance evens out skew, and a replication factor is raised", async () => {
  cluster.createTopic("lopsided", "1,1,1,1,1,1");
  const skew = async () => (await first.get("brokers")).items[0].replica_skew;
  await eventually(async () => assert((await skew()) > 1));
  assert(
    (await first.api("POST", "moves/rebalance", { include_assigned: true, dry_run: true })).total >
      0,
  );
  await first.api("POST", "moves/rebalance", { include_assigned: true });
  await eventually(async () => {
    assert.equal((await first.get("moves")).total, 0);
    assert((await skew()) < 0.5);
  });

  await first.api("PUT", "topics/lopsided/replication-factor", { replication_factor: 3 });
  await eventually(async () =>
    assert.equal((await first.get("topics/lopsided")).replication_factor, 3),
  );
});

test("a frozen broker costs a page only what that broker knows, and cannot fail a scrape", async (t) => {
  cluster.createTopic("spread", "1,2,3");
  cluster.commit("readers", "spread");
  const { controller } = await first.get("cluster");
  const [asked, frozen] = [cluster.brokers[controller - 1], cluster.brokers[controller % 3]];
  frozen.process.kill("SIGSTOP");
  t.after(() => frozen.process.kill("SIGCONT"));

  const [load, partitions, scrape, records] = await Promise.all([
    asked.get("load"),
    asked.get("topics/spread/partitions"),
    asked.http("GET", "/metrics"),
    asked.call("GET", `topics/spread/partitions/${frozen.id - 1}/records`),
  ]);
  assert.deepEqual(load.silent, [frozen.id]);
  const ends = partitions.items.map((/** @type {any} */ it) => it.end_offset);
  assert.deepEqual(
    ends,
    cluster.brokers.map((leader) => (leader === frozen ? null : 0)),
  );
  assert.match(scrape.text, /^chiplog_group_lag_up 0$/m);
  assert.equal(records.body.error.code, "timed_out");
});
