"""Requests that change a partition."""

from typing import Any

from differential.batches import altered, batch
from differential.probe import TIMEOUT_MS, Probe
from harness import CODECS, Json

YEAR_2100_MS = 4_102_444_800_000
CONTROL, LOG_APPEND_TIME = 0x20, 0x08


def writing(topic: str, records: bytes, index: int = 0, acks: int = -1) -> Json:
    data = [{"name": topic, "partition_data": [{"index": index, "records": records}]}]
    return {"acks": acks, "timeout_ms": TIMEOUT_MS, "topic_data": data}


def produce(probe: Probe) -> None:
    topic = probe.create_topic("good", partitions=2)
    if probe.version < 3:
        probe.ask("a version that is listed but not served", **writing(topic, batch()))
        return
    for codec in CODECS:
        probe.ask(f"codec {codec}", **writing(topic, batch([1000, 2000], codec)))
    probe.ask("acks 1", **writing(topic, batch(), acks=1))
    probe.ask("acks 2", **writing(topic, batch(), acks=2))
    probe.ask("no timestamp", **writing(topic, batch([-1])))
    probe.ask("a leader epoch", **writing(topic, altered(batch(), leader_epoch=7)))
    probe.ask("no largest timestamp", **writing(topic, altered(batch(), max_timestamp=-1)))
    probe.ask("an unknown topic", **writing(probe.name("unknown"), batch()))
    probe.ask("an illegal name", **writing("not legal", batch()))
    probe.ask("an unknown partition", **writing(topic, batch(), index=2))
    probe.ask("a negative partition", **writing(topic, batch(), index=-1))
    probe.ask("no topics", acks=-1, timeout_ms=TIMEOUT_MS, topic_data=[])
    parts = [{"index": index, "records": batch()} for index in (1, 9, 0)]
    mixed = [{"name": topic, "partition_data": parts}]
    probe.ask("good and bad partitions", acks=-1, timeout_ms=TIMEOUT_MS, topic_data=mixed)

    unanswered = probe.connection.encode(
        "Produce", probe.version, **writing(topic, batch(), acks=0)
    )
    probe.connection.send(unanswered)
    probe.ask("after acks 0", **writing(topic, batch()))
    probe.ask("a failure at acks 0", **writing(topic, batch(), index=9, acks=0))
    probe.trim(topic, 3)
    probe.ask("after a trim", **writing(topic, batch()))

    stamped = probe.create_topic("stamped", configs={"message.timestamp.type": "LogAppendTime"})
    probe.ask("the broker's time", **writing(stamped, batch()))
    produce_bad_batches(probe)
    produce_idempotently(probe)


def produce_bad_batches(probe: Probe) -> None:
    pair, zipped = batch([1000, 2000]), batch([1000, 2000], "gzip")
    # Null records are not here, since Kafka never answers them.
    bad = {
        "empty records": b"",
        "half a header": pair[:30],
        "a batch cut short": pair[:-1],
        "two batches": pair + pair,
        "a wrong checksum": altered(pair, crc=1),
        "magic 1": altered(pair, magic=1),
        "magic 3": altered(pair, magic=3),
        "an unknown codec": altered(pair, attributes=5),
        "a codec that was not used": altered(pair, attributes=CODECS.index("gzip")),
        "a control batch": altered(pair, attributes=CONTROL),
        "a base offset": altered(pair, base_offset=5),
        "a count of 0": altered(pair, record_count=0),
        "a count too low": altered(pair, record_count=1, last_offset_delta=0),
        "a count too high": altered(pair, record_count=3, last_offset_delta=2),
        "a count too high in gzip": altered(zipped, record_count=3, last_offset_delta=2),
        "a wrong last offset": altered(pair, last_offset_delta=5),
        "a producer with no sequence": batch(producer=(1, 0, -1)),
        "a time far ahead": batch([1000, YEAR_2100_MS]),
        "a batch too large": batch(value=bytes(2000)),
        "a claim to the broker's time": altered(pair, attributes=LOG_APPEND_TIME),
    }
    # A partition for each, so that one which is accepted does not shift the others' offsets.
    topic = probe.create_topic("bad", len(bad), {"max.message.bytes": "1000"})
    for index, (case, records) in enumerate(bad.items()):
        probe.ask(case, **writing(topic, records, index))


def produce_idempotently(probe: Probe) -> None:
    topic = probe.create_topic("idempotent", partitions=2)
    producer = probe.connection.ask("InitProducerId", 4, transactional_id=None)["producer_id"]

    def send(case: str, epoch: int, sequence: int, count: int = 1, index: int = 0) -> None:
        records = batch([1000] * count, producer=(producer, epoch, sequence))
        probe.ask(case, **writing(topic, records, index))

    send("a first batch", 0, 0, count=2)
    send("a retry", 0, 0, count=2)
    send("a retry of another length", 0, 0)
    send("a gap", 0, 5)
    for sequence in range(2, 7):
        send(f"sequence {sequence}", 0, sequence)
    send("a retry of the fifth last batch", 0, 2)
    send("a retry of the sixth last batch", 0, 0, count=2)
    send("a new epoch in mid-sequence", 1, 7)
    send("a new epoch", 1, 0)
    send("an old epoch", 0, 7)
    send("an unknown producer in mid-sequence on an empty log", 0, 7, index=1)
    producer += 1_000_000
    send("an unknown producer in mid-sequence", 0, 7)


def init_producer_id(probe: Probe) -> None:
    def ask(case: str, **fields: Any) -> Json:
        return probe.ask(case, **{"transactional_id": None, "transaction_timeout_ms": 1, **fields})

    given = ask("a new producer")["producer_id"]
    ask("an empty transactional id", transactional_id="")
    if probe.version >= 3:
        ask("a known producer", producer_id=given, producer_epoch=0)
        ask("an id with no epoch", producer_id=given, producer_epoch=-1)
        ask("an epoch with no id", producer_id=-1, producer_epoch=0)


def delete_records(probe: Probe) -> None:
    topic = probe.create_topic("log", partitions=2)
    probe.append(topic, batch([1000] * 3), batch([1000] * 3))

    def ask(case: str, offset: int, name: str = topic, index: int = 0) -> None:
        topics = [{"name": name, "partitions": [{"partition_index": index, "offset": offset}]}]
        probe.ask(case, topics=topics, timeout_ms=TIMEOUT_MS)

    ask("nothing", 0)
    ask("into a batch", 2)
    ask("before the start", 1)
    ask("beyond the end", 7)
    ask("a negative offset", -2)
    ask("everything", -1)
    ask("an empty partition", -1, index=1)
    ask("an unknown partition", 0, index=2)
    ask("an unknown topic", 0, name=probe.name("unknown"))
    probe.ask("no topics", topics=[], timeout_ms=TIMEOUT_MS)
