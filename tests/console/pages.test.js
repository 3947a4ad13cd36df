// The console in a real browser.

import assert from "node:assert/strict";
import { after, afterEach, test } from "node:test";

import { openBrowser } from "./harness/browser.js";
import { Cluster } from "./harness/cluster.js";
import { eventually } from "./harness/wait.js";

/** @import { Locator } from "playwright-core" */

const cluster = await Cluster.start(3);
const [first, , third] = cluster.brokers;
const { browser, page, faults } = await openBrowser();
after(() => Promise.all([browser.close(), cluster.stop()]));
afterEach(() => assert.deepEqual(faults.splice(0), []));

const dialog = page.getByRole("dialog");
/** @param {string} address */
const open = (address, broker = first) => page.goto(`${broker.url}/#/${address}`);
/** @type {(name: string, within?: Locator) => Promise<void>} */
const press = (name, within) => (within ?? page).getByRole("button", { name, exact: true }).click();
/** @param {string} start The beginning of its text, up to a space or the end of a cell. */
const row = (start) => page.getByRole("row", { name: new RegExp(`^${start}( |$)`) });
/** @type {(label: string, value: string) => Promise<void>} */
const seeStat = (label, value) =>
  page.getByRole("group", { name: label, exact: true }).getByText(value, { exact: true }).waitFor();
/** @type {(line: Locator, column: number, text: string) => Promise<void>} */
const seeCell = (line, column, text) =>
  eventually(async () =>
    assert.equal((await line.getByRole("cell").nth(column).innerText()).trim(), text),
  );

/** Fills in the open dialog, and goes ahead. @param {string} action */
async function submit(action, fields = /** @type {Record<string, string>} */ ({})) {
  for (const [label, value] of Object.entries(fields)) await dialog.getByLabel(label).fill(value);
  await press(action, dialog);
}

/** @param {string} name */
async function createTopic(name, fields = {}) {
  await open("topics");
  await press("Create topic");
  await submit("Create", { Name: name, ...fields });
  await page.getByRole("heading", { name, level: 1 }).waitFor();
}

test("a topic is created, grown, and deleted only once its name is typed", async () => {
  await createTopic("orders", {
    Partitions: "4",
    "Replication factor": "2",
    Config: "retention.ms=5000",
  });
  await seeStat("Partitions", "4");
  await seeStat("Replication factor", "2");
  const { items } = await first.get("topics/orders/configs");
  assert.deepEqual(
    items.find((/** @type {any} */ it) => it.key === "retention.ms"),
    { key: "retention.ms", value: "5000", overridden: true },
  );

  await press("Add partitions");
  await submit("Add", { "Partitions in all": "6" });
  await seeStat("Partitions", "6");

  await press("Delete");
  await submit("Delete", { "Type its name": "order" });
  await dialog.getByRole("alert").waitFor();
  await first.get("topics/orders");
  await submit("Delete", { "Type its name": "orders" });
  await page.getByText("No topics.").waitFor();
});

test("a refusal shows in its dialog, and refreshes leave what was typed", async () => {
  await open("topics");
  await page.getByLabel("Filter by name").fill("half a wor");
  await press("Create topic");
  await submit("Create", { Name: "wide", "Replication factor": "9" });
  assert.match(await dialog.getByRole("alert").innerText(), /\b9\b/);
  await page.waitForResponse(/api\/v1\/topics\?/);
  assert.equal(await dialog.getByLabel("Name").inputValue(), "wide");
  await press("Close", dialog);
  assert.equal(await page.getByLabel("Filter by name").inputValue(), "half a wor");
});

test("min.insync.replicas is changed on a topic, and reset", async () => {
  cluster.createTopic("payments", "1:2:3");
  await open("topics/payments/config");
  const config = row("min.insync.replicas");
  await press("Change", config);
  await submit("Change", { Value: "3" });
  await seeCell(config, 1, "3");
  await seeCell(config, 2, "topic");
  await eventually(async () => assert.equal((await first.call("GET", "safe-to-stop")).status, 409));

  await press("Reset", config);
  await submit("Reset");
  await seeCell(config, 2, "inherited");
  await eventually(() => first.get("safe-to-stop"));

  await press("Set another key");
  await submit("Set", { Key: "flush.ms", Value: "120000" });
  await seeCell(row("flush.ms"), 1, "120000 (2 minutes)");
});

test("default.replication.factor reaches new topics only, until it is taken back", async () => {
  await createTopic("earlier");
  await open("settings");
  const setting = row("default.replication.factor");
  await press("Change", setting);
  await submit("Change", { Value: "2" });
  await seeCell(setting, 2, "cluster");
  assert.equal(await row("journal.bytes").getByRole("button").count(), 0);

  await createTopic("later");
  await open("topics");
  await seeCell(row("later"), 2, "2");
  await seeCell(row("earlier"), 2, "3");

  await open("settings");
  await press("Reset", setting);
  await submit("Reset");
  await seeCell(setting, 2, "default");
});

test("markup in a record or in a group's name is shown as text", async () => {
  const [script, image] = ["<script>document.title='run'</script>", "<img/src=x>"];
  cluster.createTopic("comments", "1");
  const input = Buffer.concat([
    Buffer.from(`${image}|${script}\nbinary|`),
    Buffer.from([0xff, 0, 10]),
  ]);
  cluster.chiplog(["produce", "comments", "--key-separator", "|", "--header", "<b>=<i>"], input);
  await open("topics/comments/records");
  await seeCell(row("0"), 2, image);
  await seeCell(row("0"), 3, `${script}\n<b>: <i>`);
  await row("1").getByText("ff 00").waitFor();
  assert.equal(await page.locator("main").locator("script, img, b, i").count(), 0);

  const group = `${image} 100%?#`;
  cluster.commit(group, "comments");
  await open("groups");
  await page.getByRole("link", { name: group }).click();
  await page.getByRole("heading", { name: group }).waitFor();
  await seeStat("Lag in records", "2");
  await seeCell(row("comments"), 5, "2");
  assert.equal(await page.locator("main img").count(), 0);
  await press("Delete");
  await submit("Delete");
  await page.getByText("No groups.").waitFor();
});

test("the record browser pages through a partition", async () => {
  cluster.createTopic("numbers", "1,2");
  cluster.chiplog(
    ["produce", "numbers", "--partition", "1"],
    Array.from({ length: 50 }, (_, n) => `n${n}\n`).join(""),
  );
  const top = page.getByRole("row").nth(1);
  await open("topics/numbers/records/1");
  await seeCell(top, 3, "n30");
  await press("Older");
  await seeCell(top, 3, "n10");
  await page.getByLabel("From offset").fill("7");
  await press("Read");
  await seeCell(top, 3, "n7");
  await press("Newer");
  await seeCell(top, 3, "n27");
});

test("a partition is reassigned, and keeps its records", async () => {
  cluster.createTopic("moved", "1:2");
  cluster.chiplog(["produce", "moved"], "kept\n");
  await open("topics/moved");
  await press("Reassign", row("0"));
  await submit("Reassign", { Brokers: "3, 2" });
  await seeCell(row("0"), 3, "3 2");
  await seeCell(row("0"), 1, "3");
  await row("0").getByRole("link", { name: "Records" }).click();
  await seeCell(row("0"), 3, "kept");
});

test("a rebalance shows its plan before it moves anything, and a move is cancelled", async () => {
  cluster.createTopic("heavy", "1,1,1,1,1,1");
  cluster.chiplog(["produce", "heavy"], `${"x".repeat(500_000)}\n`.repeat(60));
  await first.api("PATCH", "settings", { "leader.replication.throttled.rate": "1000" });
  await open("moves");
  await press("Rebalance");
  await dialog.getByLabel("Include partitions").check();
  await dialog.getByRole("link", { name: "heavy" }).first().waitFor();
  assert.equal((await first.get("moves")).total, 0);
  await press("Close", dialog);

  await open("topics/heavy");
  await press("Change replication factor");
  await submit("Change", { "Replication factor": "2" });
  await page.getByRole("status").getByText("Started 6 moves.").waitFor();
  await open("moves");
  await press("Cancel", row("heavy 4"));
  await submit("Stop moving");
  await row("heavy 4").waitFor({ state: "detached" });
  await row("heavy 5").getByText("of 5 MB").waitFor();
  await first.api("PATCH", "settings", { "leader.replication.throttled.rate": null });
  await page.getByText("Nothing is moving.").waitFor();
});

test("a drained broker leads nothing, and gets its partitions back by an election", async () => {
  cluster.createTopic("led", "2:1:3");
  const leader = async () => (await first.get("topics/led/partitions")).items[0].leader;
  await open("brokers");
  await press("Drain", row("2"));
  await submit("Drain");
  await eventually(async () => assert.notEqual(await leader(), 2));
  await press("Resume", row("2"));
  await submit("Resume");
  await seeCell(row("2"), 1, "live");
  await press("Elect preferred leaders");
  await submit("Elect");
  await eventually(async () => assert.equal(await leader(), 2));
});

test("the charts show records as they are produced", async () => {
  cluster.createTopic("busy", "1:2:3");
  await open("overview");
  await eventually(async () => {
    cluster.chiplog(["produce", "busy"], "tick\n");
    assert.match(
      await page.getByRole("figure", { name: "Commit lag" }).innerText(),
      /p99 [\d.]+ m?s/,
    );
    assert.match(await page.getByRole("figure", { name: "Throughput" }).innerText(), /in [1-9]/);
  });
});

test("a broker is seen to die and to come back, on its own console too", async () => {
  cluster.createTopic("everywhere", "1:2:3");
  await open("brokers", third);
  await seeCell(row("3"), 1, "live");
  await third.kill();
  await page.getByRole("main").getByRole("alert").getByText("does not answer").waitFor();

  await open("brokers");
  await seeCell(row("3"), 1, "fenced");
  await page.getByRole("banner").getByText("Cluster degraded").waitFor();
  await row("1").getByText("no majority").waitFor();
  third.start();
  await seeCell(row("3"), 1, "live");
});
