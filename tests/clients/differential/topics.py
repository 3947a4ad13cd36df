"""Requests that create, grow and delete topics."""

from typing import Any

from differential.probe import TIMEOUT_MS, UNKNOWN_ID, Probe
from harness import Json


def note_partitions(probe: Probe) -> None:
    probe.settle()
    topics = probe.own(probe.connection.ask("Metadata", 12, topics=None)["topics"])
    probe.note("what exists", {each["name"]: len(each["partitions"]) for each in topics})


def create_topics(probe: Probe) -> None:
    def topic(suffix: str, partitions: int = 1, replicas: int = 1, **fields: Any) -> Json:
        counts = {"num_partitions": partitions, "replication_factor": replicas}
        return {"name": probe.name(suffix), **counts, **fields}

    def assigned(suffix: str, brokers: dict[int, list[int]], count: int = -1) -> Json:
        listed = [{"partition_index": index, "broker_ids": ids} for index, ids in brokers.items()]
        return topic(suffix, count, count, assignments=listed)

    def configured(suffix: str, name: str, value: str | None) -> Json:
        return topic(suffix, configs=[{"name": name, "value": value}])

    def ask(case: str, *topics: Json, **fields: bool) -> None:
        probe.ask(case, topics=list(topics), timeout_ms=TIMEOUT_MS, **fields)

    ask("a topic", topic("plain", 2))
    ask("a topic that exists", topic("plain"))
    ask("the default counts", topic("defaults", -1, -1))
    ask("a rehearsal", topic("rehearsed", 3), validate_only=True)
    ask("a rehearsal that fails", topic("plain"), validate_only=True)
    ask("a topic twice", topic("twice"), topic("twice"), topic("once"))
    ask("no topics")
    for count in (0, -2):
        ask(f"{count} partitions", topic("refused", count))
        ask(f"{count} replicas", topic("refused", 1, count))
    ask("more replicas than brokers", topic("refused", 1, 2))
    for name in ("", ".", "..", "not legal", "é", "x" * 250, "__cluster_metadata"):
        ask(f"the name {name[:20]!r}", topic("", name=name))
    ask("a name with a dot", topic("a.b"))
    ask("a name that differs by an underscore", topic("a_b"))
    ask("an assignment", assigned("assigned", {1: [1], 0: [1]}))
    ask("an assignment and counts", assigned("refused", {0: [1]}, count=1))
    ask("an assignment with a gap", assigned("refused", {0: [1], 2: [1]}))
    ask("an assignment to no broker", assigned("refused", {0: []}))
    ask("an assignment to an unknown broker", assigned("refused", {0: [9]}))
    ask("an assignment to a broker twice", assigned("refused", {0: [1, 1]}))
    ask("a setting", configured("configured", "retention.bytes", "1000"))
    ask("an unknown setting", configured("refused", "no.such", "1"))
    ask("a bad value", configured("refused", "retention.ms", "soon"))
    ask("a value out of range", configured("refused", "min.insync.replicas", "0"))
    ask("a null value", configured("refused", "retention.ms", None))
    note_partitions(probe)


def create_partitions(probe: Probe) -> None:
    topic = probe.create_topic("growing", partitions=2)

    def to(count: int, *brokers: list[int], name: str = topic) -> Json:
        assignments = [{"broker_ids": ids} for ids in brokers] or None
        return {"name": name, "count": count, "assignments": assignments}

    def ask(case: str, *topics: Json, **fields: bool) -> None:
        probe.ask(case, topics=list(topics), timeout_ms=TIMEOUT_MS, **fields)

    ask("more", to(3))
    ask("as many", to(3))
    ask("fewer", to(1))
    ask("a negative count", to(-1))
    ask("an assignment", to(4, [1]))
    ask("too short an assignment", to(6, [1]))
    ask("an empty assignment", {**to(5), "assignments": []})
    ask("an assignment to an unknown broker", to(5, [9]))
    ask("an assignment to a broker twice", to(5, [1, 1]))
    ask("a rehearsal", to(9), validate_only=True)
    ask("an unknown topic", to(2, name=probe.name("unknown")))
    ask("a topic twice", to(7), to(8))
    note_partitions(probe)


def delete_topics(probe: Probe) -> None:
    def ask(case: str, *names: str) -> None:
        topics = [{"name": name} for name in names]
        probe.ask(case, topic_names=list(names), topics=topics, timeout_ms=TIMEOUT_MS)

    def ask_by_id(case: str, *topics: Json) -> None:
        probe.ask(case, topics=[{"name": None, **each} for each in topics], timeout_ms=TIMEOUT_MS)

    doomed, spared = probe.create_topic("doomed"), probe.create_topic("spared")
    ask("a topic", doomed)
    ask("a topic that is gone", doomed)
    ask("an illegal name", "not legal")
    ask("a topic twice", spared, spared)
    ask("no topics")
    if probe.version >= 6:
        ask_by_id("an id", {"topic_id": probe.topic_ids[probe.create_topic("by-id")]})
        ask_by_id("an unknown id", {"topic_id": UNKNOWN_ID})
        spared_id = {"topic_id": probe.topic_ids[spared]}
        ask_by_id("an id twice", spared_id, spared_id)
        ask_by_id("a name and an id", {"name": spared, **spared_id})
        ask_by_id("neither", {})
    note_partitions(probe)
