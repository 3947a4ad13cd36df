"""Requests about the cluster and what it has."""

from typing import Any

from differential.probe import TIMEOUT_MS, UNKNOWN_ID, Probe
from harness import Json

FIRST_FLEXIBLE = 3


def api_versions(probe: Probe) -> None:
    software = {"client_software_name": "probe", "client_software_version": "1.0"}
    probe.ask("a client", **software)
    if probe.version >= FIRST_FLEXIBLE:
        probe.ask("an illegal name", **{**software, "client_software_name": "not legal"})
    frame = probe.connection.encode(probe.api, FIRST_FLEXIBLE, **software)
    probe.ask_raw("version 99", frame[:2] + (99).to_bytes(2) + frame[4:], reply_version=0)


def metadata(probe: Probe) -> None:
    topic = probe.create_topic("known", partitions=2)

    def ask(case: str, *names: str, create: bool = False, **fields: bool) -> None:
        topics = [{"name": name} for name in names]
        probe.ask(case, topics=topics, allow_auto_topic_creation=create, **fields)

    ask("a topic", topic)
    ask("a topic twice", topic, topic)
    ask("an illegal name", "not legal")
    ask("an empty name", "")
    ask("an illegal name to create", "not legal", create=True)
    ask("a topic to create", probe.name("new"), create=True)
    probe.wait_until_led(probe.name("new"))
    ask("a topic that was created", probe.name("new"))
    everything = probe.ask("every topic", topics=None if probe.version > 0 else [])
    everything["topics"] = probe.own(everything["topics"])
    if probe.version >= 1:
        ask("no topics")
    if probe.version >= 4:
        ask("an unknown topic", probe.name("unknown"))
    if probe.version >= 8:
        operations = {f"include_{of}_authorized_operations": True for of in ("topic", "cluster")}
        ask("what is allowed", topic, probe.name("unknown"), **operations)
    if probe.version >= 10:
        probe.ask("an id", topics=[{"name": None, "topic_id": probe.topic_ids[topic]}])
        probe.ask("an unknown id", topics=[{"name": None, "topic_id": UNKNOWN_ID}])


def describe_topic_partitions(probe: Probe) -> None:
    first, second = probe.create_topic("a", partitions=3), probe.create_topic("b", partitions=2)

    def ask(case: str, *names: str, limit: int = 100, at: tuple[str, int] | None = None) -> Json:
        cursor = at and {"topic_name": at[0], "partition_index": at[1]}
        topics = [{"name": name} for name in names]
        return probe.ask(case, topics=topics, response_partition_limit=limit, cursor=cursor)

    ask("two topics", second, first)
    ask("a topic twice", first, first)
    ask("an unknown topic", probe.name("unknown"), first)
    ask("an illegal name", "not legal")
    ask("a page that ends inside a topic", first, second, limit=2)
    ask("a page that ends with a topic", first, second, limit=3)
    ask("a page that ends with the last topic", first, second, limit=5)
    ask("a limit of 0", first, limit=0)
    ask("a second page", first, second, limit=2, at=(first, 2))
    ask("a cursor beyond its topic", first, second, at=(first, 9))
    ask("a cursor on another topic", second, at=(first, 0))
    ask("a negative cursor", first, at=(first, -1))
    ask("a page of every topic", limit=4, at=(first, 0))


def describe_cluster(probe: Probe) -> None:
    probe.ask("the brokers")
    probe.ask("what is allowed", include_cluster_authorized_operations=True)
    if probe.version >= 1:
        probe.ask("the controllers", endpoint_type=2)
        probe.ask("an unknown kind of endpoint", endpoint_type=9)
    if probe.version >= 2:
        probe.ask("fenced brokers too", include_fenced_brokers=True)


def elect_leaders(probe: Probe) -> None:
    topic = probe.create_topic("led", partitions=2)

    def ask(case: str, name: str, *indexes: int, **fields: Any) -> None:
        asked = [{"topic": name, "partitions": list(indexes)}]
        probe.ask(case, topic_partitions=asked, timeout_ms=TIMEOUT_MS, **fields)

    ask("a preferred leader", topic, 0, 1)
    ask("an unknown partition", topic, 2)
    ask("an unknown topic", probe.name("unknown"), 0)
    ask("no partitions", topic)
    everything = probe.ask("every partition", topic_partitions=None, timeout_ms=TIMEOUT_MS)
    results = everything["replica_election_results"]
    results[:] = probe.own(results, "topic")
    if probe.version >= 1:
        ask("an unclean election", topic, 0, election_type=1)
        ask("an unknown kind of election", topic, 0, election_type=9)


def alter_reassignments(probe: Probe) -> None:
    topic = probe.create_topic("moved")

    def ask(case: str, name: str, index: int, replicas: list[int] | None) -> None:
        topics = [{"name": name, "partitions": [{"partition_index": index, "replicas": replicas}]}]
        probe.ask(case, topics=topics, timeout_ms=TIMEOUT_MS)

    ask("where it is", topic, 0, [1])
    ask("an unknown broker", topic, 0, [2])
    ask("a broker twice", topic, 0, [1, 1])
    ask("no broker", topic, 0, [])
    ask("nothing to cancel", topic, 0, None)
    ask("an unknown partition", topic, 1, [1])
    ask("an unknown topic", probe.name("unknown"), 0, [1])


def list_reassignments(probe: Probe) -> None:
    names = (probe.create_topic("resting"), probe.name("unknown"))
    topics = [{"name": name, "partition_indexes": [0, 1]} for name in names]
    probe.ask("some partitions", topics=topics, timeout_ms=TIMEOUT_MS)
    probe.ask("every partition", topics=None, timeout_ms=TIMEOUT_MS)
