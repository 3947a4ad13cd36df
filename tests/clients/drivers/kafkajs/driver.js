// Drives kafkajs, which cannot consume without a group. docs/testing.md has the contract.

const readline = require("node:readline");
const { finished } = require("node:stream/promises");
const { CompressionTypes, Kafka, Partitioners, logLevel } = require("kafkajs");

const CODECS = { none: CompressionTypes.None, gzip: CompressionTypes.GZIP };

function connection(options) {
  return new Kafka({
    brokers: options.bootstrap.split(","),
    connectionTimeout: 30_000,
    logLevel: logLevel.WARN,
    // Its default is standard output, which is for records.
    logCreator: () => (entry) => console.error(JSON.stringify(entry.log)),
  });
}

function parse(line) {
  const record = JSON.parse(line);
  const headers = {};
  for (const { key, value } of record.headers) {
    (headers[key] ??= []).push(value);
  }
  return { ...record, headers };
}

async function produce(options) {
  const producer = connection(options).producer({
    idempotent: true,
    createPartitioner: Partitioners.DefaultPartitioner,
  });
  await producer.connect();

  // It has no queue of its own, so each call takes what has arrived during the one before.
  const waiting = [];
  async function sendWaiting() {
    const messages = waiting.splice(0);
    const compression = CODECS[options.codec];
    // One partition a call: a retry would send the other partitions' records again, as new ones.
    for (const partition of new Set(messages.map((message) => message.partition))) {
      const batch = messages.filter((message) => message.partition === partition);
      const [ack] = await producer.send({ topic: options.topic, compression, messages: batch });
      for (const index of batch.keys()) {
        console.log(JSON.stringify({ partition, offset: Number(ack.baseOffset) + index }));
      }
    }
  }
  let sent = Promise.resolve();
  for await (const line of readline.createInterface({ input: process.stdin })) {
    if (waiting.push(parse(line)) === 1) {
      sent = sent.then(sendWaiting);
    }
  }
  await sent;
  await producer.disconnect();
}

function printRecord({ partition, message }) {
  const headers = Object.entries(message.headers).flatMap(([key, values]) =>
    [values].flat().map((value) => ({ key, value: value.toString() })),
  );
  const [key, value] = [message.key, message.value].map((bytes) => bytes?.toString() ?? null);
  const [offset, timestamp] = [message.offset, message.timestamp].map(Number);
  console.log(JSON.stringify({ partition, offset, timestamp, key, value, headers }));
}

async function join(options) {
  const consumer = connection(options).consumer({
    groupId: options.group,
    sessionTimeout: options.session,
    heartbeatInterval: options.interval,
    // It sends heartbeats only between fetches.
    maxWaitTimeInMs: options.interval,
  });
  let held = [];
  consumer.on(consumer.events.GROUP_JOIN, ({ payload }) => {
    console.log(JSON.stringify({ revoked: held }));
    held = payload.memberAssignment[options.topic] ?? [];
    console.log(JSON.stringify({ assigned: held }));
  });
  consumer.on(consumer.events.CRASH, ({ payload }) => {
    if (!payload.restart) {
      process.exit(1);
    }
  });
  await consumer.connect();
  await consumer.subscribe({ topic: options.topic, fromBeginning: true });
  await consumer.run({ eachMessage: async (delivery) => printRecord(delivery) });
  await finished(process.stdin.resume());
  await consumer.disconnect();
}

const [command, options] = process.argv.slice(2);
({ produce, join })[command](JSON.parse(options));
