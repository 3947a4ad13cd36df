// Neither a page nor a scrape grows with the number of partitions.

import assert from "node:assert/strict";
import { after, test } from "node:test";

import { openBrowser } from "./harness/browser.js";
import { Cluster } from "./harness/cluster.js";

const cluster = await Cluster.start(1);
const [broker] = cluster.brokers;
const { browser, page, faults } = await openBrowser();
after(() => Promise.all([browser.close(), cluster.stop()]));

const scrapeLines = async () => (await broker.http("GET", "/metrics")).text.split("\n").length;
const linesWhenEmpty = await scrapeLines();
cluster.chiplog(["topic", "create", "wide", "--partitions", "10000"]);

test("a scrape is as long with 10,000 partitions as with none", async () => {
  assert.equal(await scrapeLines(), linesWhenEmpty);
  assert(linesWhenEmpty < 200);
});

test("a topic of 10,000 partitions is shown a page at a time", async () => {
  await page.goto(`${broker.url}/#/topics/wide`);
  await page.getByRole("button", { name: "Last" }).click();
  await page.getByText("9,951–10,000 of 10,000").waitFor();
  assert.equal(await page.locator("tbody tr").count(), 50);
  assert.equal(await page.locator("tbody td").first().innerText(), "9950");
  assert.deepEqual(faults, []);
});
