// Real brokers on loopback.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, openSync, readFileSync } from "node:fs";
import { request } from "node:http";
import { text } from "node:stream/consumers";

import { leaseAddress } from "./ports.js";
import { PATIENCE_MS, eventually } from "./wait.js";

/** @import { ChildProcess } from "node:child_process" */
/** @import { IncomingHttpHeaders } from "node:http" */
/** @typedef {Record<string, string | number | boolean>} Settings */

const { CHIPLOG, SCRATCH } = process.env;
assert(CHIPLOG && SCRATCH, "start the tests with tests/console/run");

/** @type {Set<ChildProcess>} */
const children = new Set();
process.on("exit", () => children.forEach((child) => child.kill("SIGKILL")));
process.on("SIGTERM", () => process.exit(1)).on("SIGINT", () => process.exit(1));

/**
 * Runs `chiplog` until it is killed, or this process exits.
 * @type {(args: string[], stdio: import("node:child_process").StdioOptions) => ChildProcess}
 */
export const launch = (args, stdio) => {
  const child = spawn(CHIPLOG, args, { stdio });
  children.add(child);
  return child;
};

export class Broker {
  /** @param {number} id @param {string} directory @param {Settings} settings */
  constructor(id, directory, settings) {
    this.id = id;
    this.url = `http://${settings["admin.listener"]}`;
    this.log = `${directory}/broker-${id}.log`;
    this.overrides = Object.entries(settings).map(([key, value]) => `--override=${key}=${value}`);
    this.process = this.start();
  }

  /** @returns {ChildProcess} */
  start() {
    return (this.process = launch(
      ["serve", ...this.overrides],
      ["ignore", "ignore", openSync(this.log, "a")],
    ));
  }

  async kill() {
    if (this.process.kill("SIGKILL")) await once(this.process, "exit");
  }

  /**
   * Not `fetch`, which will not send a Host of our choosing.
   * @param {string} method
   * @param {string} path
   * @param {Record<string, string>} headers
   * @param {string} [body]
   * @returns {Promise<{ status: number, headers: IncomingHttpHeaders, text: string }>}
   */
  async http(method, path, headers = {}, body) {
    const sent = request(this.url + path, {
      method,
      headers,
      signal: AbortSignal.timeout(PATIENCE_MS),
    });
    const [reply] = await once(sent.end(body), "response");
    return { status: reply.statusCode, headers: reply.headers, text: await text(reply) };
  }

  /** @type {(method: string, route: string, body?: object) => Promise<{ status: number, body: any }>} */
  call = async (method, route, body) => {
    const headers = { "Content-Type": "application/json" };
    const reply = await this.http(method, `/api/v1/${route}`, headers, JSON.stringify(body));
    return { status: reply.status, body: reply.text && JSON.parse(reply.text) };
  };

  /**
   * The body of a call that must succeed.
   * @param {string} method @param {string} route @param {object} [body]
   */
  async api(method, route, body) {
    const reply = await this.call(method, route, body);
    assert(reply.status < 300, `${method} ${route}: ${reply.status} ${JSON.stringify(reply.body)}`);
    return reply.body;
  }

  /** @param {string} route */
  get(route) {
    return this.api("GET", route);
  }
}

export class Cluster {
  /** @param {Broker[]} brokers @param {string} bootstrap */
  constructor(brokers, bootstrap) {
    this.brokers = brokers;
    this.bootstrap = bootstrap;
  }

  /** With ids from 1. @param {number} size @param {Settings} [settings] */
  static async start(size, settings) {
    const directory = mkdtempSync(`${SCRATCH}/cluster.`);
    const nodes = [];
    for (let id = 1; id <= size; id++) {
      nodes.push({
        id,
        kafka: await leaseAddress(),
        peer: await leaseAddress(),
        native: await leaseAddress(),
        admin: await leaseAddress(),
      });
    }
    const voters = nodes.map(({ id, peer }) => `${id}@${peer}`).join();
    const brokers = nodes.map(
      ({ id, kafka, peer, native, admin }) =>
        new Broker(id, directory, {
          "node.id": id,
          "broker.rack": `rack-${id}`,
          "log.dirs": `${directory}/data-${id}`,
          listeners: `PLAINTEXT://${kafka},CONTROLLER://${peer}`,
          "native.listeners": `PLAINTEXT://${native}`,
          "admin.listener": admin,
          "controller.quorum.voters": voters,
          cores: 1,
          "cores.pin": false,
          "journal.bytes": 16777216,
          "offsets.topic.num.partitions": 3,
          // Load must not fence a broker. One that is killed is noticed at once all the same.
          "broker.session.timeout.ms": 30_000,
          "replica.lag.time.max.ms": 60_000,
          "auto.leader.rebalance.enable": false,
          "auto.balance.delay.ms": -1,
          ...settings,
        }),
    );
    const cluster = new Cluster(brokers, nodes.map(({ native }) => native).join());
    await cluster.untilWhole().catch(async (cause) => {
      await cluster.stop();
      throw new Error(brokers.map(({ log }) => readFileSync(log, "utf8")).join("\n"), { cause });
    });
    return cluster;
  }

  async stop() {
    await Promise.all(this.brokers.map((broker) => broker.kill()));
  }

  /** Until each broker knows that all are live, and that every replica is in sync. */
  async untilWhole() {
    for (const broker of this.brokers) {
      await eventually(async () => {
        const { brokers, partitions } = await broker.get("cluster");
        assert.deepEqual([brokers.live, partitions.under_replicated], [this.brokers.length, 0]);
      });
    }
  }

  /** @param {string[]} args @param {string | Buffer} [input] */
  chiplog(args, input) {
    execFileSync(String(CHIPLOG), [...args, "--bootstrap", this.bootstrap], {
      input,
      stdio: "pipe",
      timeout: PATIENCE_MS,
    });
  }

  /** @param {string} name @param {string} assignment As in `1:2,2:3`. */
  createTopic(name, assignment) {
    this.chiplog(["topic", "create", name, "--replica-assignment", assignment]);
  }

  /** Makes a group that has committed `offset` in the first partition of the topic. */
  commit(/** @type {string} */ group, /** @type {string} */ topic, offset = 0) {
    this.chiplog(["group", "reset", group, "--topic", topic, "--partition=0", `--to=${offset}`]);
  }
}
