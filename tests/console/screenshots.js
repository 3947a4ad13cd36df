// Pictures every page of a cluster under load, for a person to judge. docs/console.png is one.

import { setTimeout as sleep } from "node:timers/promises";

import { openBrowser } from "./harness/browser.js";
import { Cluster, launch } from "./harness/cluster.js";

/** Nearly fills the charts' first minute. */
const CHART_MS = 58_000;

const directory = process.argv[2];
const cluster = await Cluster.start(3, { cores: 2 });
const [broker] = cluster.brokers;
const { browser, page } = await openBrowser();

/** @param {string} name @param {string} [address] */
async function picture(name, address) {
  if (address) await page.goto(`${broker.url}/#/${address}`);
  await page.waitForFunction(() => !document.body.innerText.includes("Loading…"));
  await page.screenshot({ path: `${directory}/${name}.png` });
}

/** @param {string} name @param {string} label Of the button that opens it. */
async function pictureDialog(name, label) {
  await page.getByRole("button", { name: label }).first().click();
  await picture(name);
  await page.keyboard.press("Escape");
}

/** @param {number} id */
const order = (id) =>
  `customer-${id % 97}|${JSON.stringify({ id, item: "green tea", quantity: 1 + (id % 5), table: id % 23 })}\n`;

await broker.api("POST", "topics", { name: "orders", partitions: 12 });
await broker.api("POST", "topics", { name: "page-views", partitions: 120, replication_factor: 2 });
cluster.createTopic("audit", "1,1,1,1");
cluster.commit("nightly-export", "orders");
const bootstrap = ["--bootstrap", cluster.bootstrap];
launch(["consume", "orders", "--group", "billing", ...bootstrap], "ignore");
const producer = launch(
  ["produce", "orders", "--key-separator=|", "--header=source=till", ...bootstrap],
  ["pipe", "ignore", "inherit"],
);
let sent = 0;
setInterval(() => {
  const length = 200 + 80 * Math.sin(performance.now() / 6000);
  producer.stdin?.write(Array.from({ length }, () => order(sent++)).join(""));
}, 50);

await picture("overview-empty", "overview");
await sleep(CHART_MS);
await picture("overview");
await page.emulateMedia({ colorScheme: "dark" });
await picture("overview-dark");
await page.emulateMedia({ colorScheme: "light" });
await picture("topics", "topics");
await pictureDialog("topic-create", "Create topic");
await picture("topic", "topics/orders");
await pictureDialog("topic-delete", "Delete");
await picture("topic-config", "topics/orders/config");
await picture("topic-records", "topics/orders/records");
await picture("groups", "groups");
await picture("group", "groups/billing");
await picture("brokers", "brokers");

await broker.api("PATCH", "settings", { "leader.replication.throttled.rate": "100000" });
await picture("settings", "settings");
cluster.chiplog(["produce", "audit"], `${"entry ".repeat(1000)}\n`.repeat(4000));
await broker.api("PUT", "topics/audit/replication-factor", { replication_factor: 2 });
await picture("moves", "moves");
await pictureDialog("rebalance", "Rebalance");

await cluster.brokers[2].kill();
await page.goto(`${broker.url}/#/brokers`);
await page.getByText("fenced").waitFor();
await picture("brokers-degraded");
await picture("topic-degraded", "topics/page-views");
await picture("topic-missing", "topics/missing");
await browser.close();
process.exit();
