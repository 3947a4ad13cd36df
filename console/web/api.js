// The JSON API. A failure is an Error whose message is fit to show.

/** @import * as Api from "./types.js" */
/** @typedef {Record<string, string | number | boolean>} Query */
/** @typedef {Record<string, string | null>} Changes A null takes an earlier change back. */

/** The broker answers within 4 s, so this is for one that is frozen or cut off. */
const TIMEOUT_MS = 6000;

/**
 * Joins a path, and keeps whatever is put into it within one segment.
 * @param {TemplateStringsArray} parts
 * @param {(string | number)[]} segments
 */
export const path = (parts, ...segments) => String.raw(parts, ...segments.map(encodeURIComponent));

/** @type {(method: string, route: string, body?: object) => Promise<any>} */
async function call(method, route, body) {
  let response, text;
  try {
    response = await fetch(`api/v1/${route}`, {
      method,
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify(body),
      signal: AbortSignal.timeout(TIMEOUT_MS),
    });
    text = await response.text();
  } catch (cause) {
    const doubt = method === "GET" ? "" : "; the change may have been made";
    throw new Error(`the broker at ${location.host} does not answer${doubt}`, { cause });
  }
  const isJson = response.headers.get("Content-Type") === "application/json";
  const reply = isJson ? JSON.parse(text) : null;
  if (!response.ok) {
    throw new Error(reply?.error?.message ?? `${response.status} ${response.statusText}`);
  }
  return reply;
}

/** @type {(route: string, query?: Query) => Promise<any>} */
function get(route, query = {}) {
  const pairs = Object.entries(query).map(([name, value]) => [name, String(value)]);
  return call("GET", `${route}?${new URLSearchParams(pairs)}`);
}

/** @type {() => Promise<Api.Cluster>} */
export const cluster = () => get("cluster");
/** @type {() => Promise<Api.Loads>} */
export const load = () => get("load");
/** @type {(query: Query) => Promise<Api.Page<Api.Broker>>} */
export const brokers = (query) => get("brokers", query);
/** @type {(id: number) => Promise<void>} */
export const drain = (id) => call("POST", path`brokers/${id}/drain`);
/** @type {(id: number) => Promise<void>} */
export const resume = (id) => call("POST", path`brokers/${id}/resume`);

/** @param {string | undefined} broker */
const settingsOf = (broker) =>
  broker === undefined ? "settings" : path`brokers/${broker}/settings`;
/** @type {(broker: string | undefined) => Promise<{ items: Api.Setting[] }>} */
export const settings = (broker) => get(settingsOf(broker));
/** @type {(broker: string | undefined, changes: Changes) => Promise<void>} */
export const alterSettings = (broker, changes) => call("PATCH", settingsOf(broker), changes);

/** @type {(query: Query) => Promise<Api.Page<Api.Topic>>} */
export const topics = (query) => get("topics", query);
/** @type {(name: string) => Promise<Api.Topic>} */
export const topic = (name) => get(path`topics/${name}`);
/** @type {(topic: { name: string, partitions?: number, replication_factor?: number, configs: Changes }) => Promise<void>} */
export const createTopic = (topic) => call("POST", "topics", topic);
/** @type {(name: string) => Promise<void>} */
export const deleteTopic = (name) => call("DELETE", path`topics/${name}`);
/** @type {(name: string, partitions: number) => Promise<void>} */
export const growTopic = (name, partitions) =>
  call("PUT", path`topics/${name}/partition-count`, { partitions });
/** @type {(name: string) => Promise<{ items: Api.TopicConfig[] }>} */
export const topicConfigs = (name) => get(path`topics/${name}/configs`);
/** @type {(name: string, changes: Changes) => Promise<void>} */
export const alterTopic = (name, changes) => call("PATCH", path`topics/${name}/configs`, changes);
/** @type {(topic: string, query: Query) => Promise<Api.Page<Api.Partition>>} */
export const partitions = (topic, query) => get(path`topics/${topic}/partitions`, query);
/** @type {(topic: string, partition: string, query: Query) => Promise<Api.Records>} */
export const records = (topic, partition, query) =>
  get(path`topics/${topic}/partitions/${partition}/records`, query);

/** @type {(query: Query) => Promise<Api.Page<Api.Group>>} */
export const groups = (query) => get("groups", query);
/** @type {(name: string) => Promise<Api.GroupDetails>} */
export const group = (name) => get(path`groups/${name}`);
/** @type {(name: string) => Promise<void>} */
export const deleteGroup = (name) => call("DELETE", path`groups/${name}`);
/** @type {(group: string, query: Query) => Promise<Api.Page<Api.Member>>} */
export const members = (group, query) => get(path`groups/${group}/members`, query);
/** @type {(group: string, query: Query) => Promise<Api.Page<Api.Place>>} */
export const offsets = (group, query) => get(path`groups/${group}/offsets`, query);

/** @type {(query: Query) => Promise<Api.Page<Api.Move>>} */
export const moves = (query) => get("moves", query);
/** @type {(topic: string, partition: number, replicas: number[]) => Promise<Api.Page<Api.Move>>} */
export const reassign = (topic, partition, replicas) =>
  call("POST", "moves", { partitions: [{ topic, partition, replicas }] });
/** @type {(topic: string, factor: number) => Promise<Api.Page<Api.Move>>} */
export const setReplicationFactor = (topic, factor) =>
  call("PUT", path`topics/${topic}/replication-factor`, { replication_factor: factor });
/** @type {(manner: { include_assigned: boolean, dry_run: boolean }) => Promise<Api.Page<Api.Move>>} */
export const rebalance = (manner) => call("POST", "moves/rebalance", manner);
/** @type {(which: { topic?: string, partition?: number }) => Promise<Api.Affected>} */
export const cancelMoves = (which) => call("POST", "moves/cancel", which);
/** @type {(topic?: string) => Promise<Api.Affected>} */
export const electPreferredLeaders = (topic) => call("POST", "leaders/elect-preferred", { topic });
