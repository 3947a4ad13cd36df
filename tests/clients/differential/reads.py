"""Requests that read a partition."""

from typing import Any

from differential.batches import altered, batch
from differential.probe import TIMEOUT_MS, UNKNOWN_ID, Probe
from harness import Json

MEBIBYTE = 1 << 20
READ_COMMITTED = 1


def part(index: int = 0, offset: int = 0, **fields: int) -> Json:
    return {"partition": index, "fetch_offset": offset, "partition_max_bytes": MEBIBYTE, **fields}


def fetching(probe: Probe, topic: str, *parts: Json, **fields: Any) -> Json:
    named = {"topic": topic, "topic_id": probe.topic_ids.get(topic, UNKNOWN_ID)}
    topics = [{**named, "partitions": list(parts)}] if parts else []
    return {"topics": topics, "max_wait_ms": 0, "min_bytes": 0, "max_bytes": MEBIBYTE, **fields}


def fetch(probe: Probe) -> None:
    topic = probe.create_topic("log", partitions=5)
    probe.append(topic, batch([1000, 2000]), batch([3000], "lz4"), batch([4000], "snappy"))
    probe.append(topic, batch([1000] * 3), batch(), partition=1)
    probe.trim(topic, 2, partition=1)
    probe.append(topic, altered(batch([2000, 1000]), leader_epoch=7, max_timestamp=-1), partition=3)
    probe.append(topic, batch(codec="zstd"), partition=4)

    def ask(case: str, *parts: Json, **fields: Any) -> None:
        probe.ask(case, **fetching(probe, topic, *parts, **fields))

    ask("from the start", part())
    ask("from inside a batch", part(offset=1))
    ask("from the end", part(offset=4))
    ask("beyond the end", part(offset=5))
    ask("a negative offset", part(offset=-1))
    ask("before the start", part(1, offset=1))
    ask("from a start inside a batch", part(1, offset=2))
    ask("an empty partition", part(2))
    ask("a header that the broker has completed", part(3))
    ask("zstd", part(4))
    ask("an unknown partition", part(5))
    ask("a negative partition", part(-1))
    ask("good and bad partitions", part(), part(9), part(1, offset=2))
    ask("no topics")
    ask("committed records", part(), isolation_level=READ_COMMITTED)
    ask("committed records beyond the end", part(offset=5), isolation_level=READ_COMMITTED)
    ask("a batch above the request's limit", part(2), part(), part(1, offset=2), max_bytes=1)
    ask("a batch above the partition's limit", part(partition_max_bytes=1))
    ask("a limit inside the second batch", part(partition_max_bytes=len(batch([1000, 2000])) + 70))
    ask("a limit of 0", part(partition_max_bytes=0), max_bytes=0)
    ask("a wait that ends with nothing", part(offset=4), min_bytes=1, max_wait_ms=20)
    ask("a wait that ends with too little", part(), min_bytes=MEBIBYTE, max_wait_ms=20)
    ask("an error does not wait", part(offset=5), min_bytes=1, max_wait_ms=TIMEOUT_MS)
    probe.ask("an unknown topic", **fetching(probe, probe.name("unknown"), part()))
    if probe.version >= 7:
        fetch_in_a_session(probe, topic)
    if probe.version >= 9:
        ask("the leader's epoch", part(current_leader_epoch=0))
        ask("a later epoch", part(current_leader_epoch=1))
    if probe.version >= 11:
        ask("a rack with no replica", part(), rack_id="elsewhere")
    if probe.version >= 12:
        ask("a last epoch that agrees", part(offset=2, last_fetched_epoch=0))
        ask("a last epoch that ended sooner", part(offset=9, last_fetched_epoch=0))


def fetch_in_a_session(probe: Probe, topic: str) -> None:
    opening = fetching(probe, topic, part(offset=4), part(2), session_epoch=0)
    session = probe.ask("a session opens", **opening)["session_id"]

    def ask(case: str, epoch: int, *parts: Json, **fields: Any) -> None:
        request = fetching(probe, topic, *parts, session_id=session, session_epoch=epoch, **fields)
        probe.ask(f"a session {case}", **request)

    ask("has no news", 1)
    probe.append(topic, batch(), partition=2)
    ask("has news", 2)
    ask("moves on", 3, part(2, offset=1))
    ask("gains a partition", 4, part(1, offset=4))
    forgotten = [{"topic": topic, "topic_id": probe.topic_ids[topic], "partitions": [2]}]
    ask("forgets a partition", 5, forgotten_topics_data=forgotten)
    probe.append(topic, batch(), partition=2)
    ask("ignores what it forgot", 6)
    ask("skips an epoch", 9)
    ask("closes", -1, part(offset=4))
    ask("is gone", 7)
    unknown = fetching(probe, probe.name("unknown"), part(), session_epoch=0)
    probe.ask("a session opens on an unknown topic", **unknown)


def list_offsets(probe: Probe) -> None:
    topic = probe.create_topic("log", partitions=3)
    for index in (0, 2):
        batches = batch([1000, 2000]), batch([3000, 6000, 6000], "gzip"), batch([4000])
        probe.append(topic, *batches, partition=index)
    probe.trim(topic, 1, partition=2)

    def ask(case: str, *parts: Json, name: str = topic, **fields: int) -> None:
        topics = [{"name": name, "partitions": list(parts)}]
        probe.ask(case, replica_id=-1, topics=topics, **fields)

    def at(time: int, index: int = 0, **fields: int) -> Json:
        return {"partition_index": index, "timestamp": time, **fields}

    for time in (*range(-7, 1), 1000, 1001, 3500, 6000, 6001):
        ask(f"time {time}", at(time))
        ask(f"time {time} when empty", at(time, 1))
        ask(f"time {time} after a trim", at(time, 2))
    ask("an unknown partition", at(-1, 3))
    ask("an unknown topic", at(-1), name=probe.name("unknown"))
    ask("a partition twice", at(-1), at(-2), at(-1, 1))
    ask("no partitions")
    if probe.version >= 2:
        ask("the committed end", at(-1), isolation_level=READ_COMMITTED)
    if probe.version >= 4:
        ask("the leader's epoch", at(-1, current_leader_epoch=0))
        ask("a later epoch", at(-1, current_leader_epoch=1))


def offset_for_leader_epoch(probe: Probe) -> None:
    topic = probe.create_topic("log", partitions=2)
    probe.append(topic, batch([1000, 2000]))

    def ask(case: str, epoch: int, index: int = 0, name: str = topic, **fields: int) -> None:
        parts = [{"partition": index, "leader_epoch": epoch, **fields}]
        probe.ask(case, replica_id=-1, topics=[{"topic": name, "partitions": parts}])

    for epoch in (-1, 0, 1):
        ask(f"epoch {epoch}", epoch)
        ask(f"epoch {epoch} when empty", epoch, index=1)
    ask("the leader's epoch", 0, current_leader_epoch=0)
    ask("a later epoch", 0, current_leader_epoch=1)
    ask("an unknown partition", 0, index=2)
    ask("an unknown topic", 0, name=probe.name("unknown"))


def describe_log_dirs(probe: Probe) -> None:
    topic = probe.create_topic("log", partitions=2)
    probe.append(topic, batch())
    probe.ask("a topic", topics=[{"topic": topic, "partitions": [0, 1]}])
    probe.ask("an unknown partition", topics=[{"topic": topic, "partitions": [0, 2]}])
    probe.ask("no partitions", topics=[{"topic": topic, "partitions": []}])
    probe.ask("an unknown topic", topics=[{"topic": probe.name("unknown"), "partitions": [0]}])
    probe.ask("no topics", topics=[])
    [directory] = probe.ask("every topic", topics=None)["results"]
    directory["topics"] = probe.own(directory["topics"])


def alter_replica_log_dirs(probe: Probe) -> None:
    topic = probe.create_topic("placed")
    [own] = probe.connection.ask("DescribeLogDirs", 4, topics=[])["results"]

    def ask(case: str, path: str, name: str, *indexes: int) -> None:
        topics = [{"name": name, "partitions": list(indexes)}]
        probe.ask(case, dirs=[{"path": path, "topics": topics}])

    ask("where it is", own["log_dir"], topic, 0)
    ask("an unknown directory", "/no/such", topic, 0)
    ask("an unknown partition", own["log_dir"], topic, 0, 1)
    ask("an unknown topic", own["log_dir"], probe.name("unknown"), 0)
    probe.ask("no directories", dirs=[])
