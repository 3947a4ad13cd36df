"""Kafka's shell tools. What each changes is checked through the native protocol."""

import json
import re

import pytest

from harness import CODECS
from harness.clients import JAVA
from harness.cluster import Cluster
from harness.process import wait_for
from harness.records import PADDING, record


def wait_until_shown(cluster, topic, condition):
    """A change is certain to show only on the broker that took it, and a tool asks any."""
    nodes = cluster.brokers
    wait_for(
        "a change to spread", lambda: all(condition(cluster.describe(topic, n)) for n in nodes)
    )


@pytest.mark.smoke
def test_topics_creates_describes_alters_and_deletes(cluster, kafka):
    created = kafka(
        "topics --create --topic new-topic --replication-factor 3 --config min.insync.replicas=2"
    )
    assert "Created topic new-topic." in created
    wait_for("the topic to spread", lambda: cluster.is_listed_everywhere("new-topic"))
    assert "new-topic" in kafka("topics --list").split()
    assert "already exists" in kafka("topics --create --topic new-topic", status=1)

    described, own = kafka("topics --describe --topic new-topic"), cluster.describe("new-topic")
    assert f"TopicId: {own['id']}\tPartitionCount: 1\tReplicationFactor: 3" in described
    assert "Configs: min.insync.replicas=2" in described
    [partition] = own["partitions"]
    replicas, isr = (",".join(map(str, partition[field])) for field in ("replicas", "isr"))
    assert f"Leader: {partition['leader']}\tReplicas: {replicas}\tIsr: {isr}" in described

    kafka("topics --alter --topic new-topic --partitions 4")
    wait_until_shown(cluster, "new-topic", lambda shown: len(shown["partitions"]) == 4)
    assert "PartitionCount: 4" in kafka("topics --describe --topic new-topic")

    kafka("topics --delete --topic new-topic")
    wait_for("the topic to go", lambda: "new-topic" not in cluster.chiplog("topic", "list").split())


def test_topics_finds_the_partitions_at_their_default_minimum_of_replicas(cluster, kafka, name):
    # The minimum is 2 of three replicas, and 1 of one.
    for suffix, assignment in [("three", "1:2:3"), ("one", "1")]:
        cluster.create_topic(f"{name}-{suffix}", assignment)
    found = kafka(f"topics --describe --at-min-isr-partitions --topic {name}-.*")
    assert re.findall(r"Topic: (\S+)", found) == [f"{name}-one"]


def test_topics_names_a_setting_that_does_not_exist(kafka, name):
    assert "no.such" in kafka(f"topics --create --topic {name} --config no.such=1", status=1)


def test_configs_adds_describes_and_deletes_a_topics_settings(cluster, kafka, topic):
    configs = f"configs --entity-type topics --entity-name {topic}"
    kafka(f"{configs} --alter --add-config retention.ms=86400000,max.message.bytes=2000")
    both = ["max.message.bytes", "retention.ms"]
    wait_until_shown(cluster, topic, lambda shown: sorted(shown["overridden"]) == both)
    shown = dict(re.findall(r"^  (\S+)=(\S*) sensitive", kafka(f"{configs} --describe"), re.M))
    assert shown == {"max.message.bytes": "2000", "retention.ms": "86400000"}

    kafka(f"{configs} --alter --delete-config retention.ms")
    wait_until_shown(cluster, topic, lambda shown: shown["overridden"] == ["max.message.bytes"])
    assert "  retention.ms=-1 " in kafka(f"{configs} --describe --all")


def test_configs_describes_a_broker(kafka):
    described = kafka("configs --entity-type brokers --entity-name 2 --describe --all")
    assert "auto.create.topics.enable=true" in described
    assert "broker.rack=b" in described


@pytest.mark.parametrize(
    ("time", "offset"),
    [("earliest", 0), ("latest", 4), ("-3", 2), ("-4", 0), ("1500", 1), ("5000", None)],
)
def test_get_offsets_finds_a_time(cluster, kafka, topic, time, offset):
    for timestamp in (1000, 2000, 4000, 3000):
        cluster.chiplog("produce", topic, "--partition", 1, "--timestamp", timestamp, stdin="x\n")
    found = kafka(f"get-offsets --topic-partitions {topic}:1 --time {time}")
    assert found.split() == ([] if offset is None else [f"{topic}:1:{offset}"])


def test_delete_records_moves_the_start(cluster, kafka, topic, tmp_path):
    cluster.chiplog("produce", topic, "--partition", 2, stdin="a\nb\nc\nd\n")
    plan = tmp_path / "offsets.json"
    plan.write_text(json.dumps({"partitions": [{"topic": topic, "partition": 2, "offset": 3}]}))
    assert "low_watermark: 3" in kafka(f"delete-records --offset-json-file {plan}")
    assert [each["value"] for each in cluster.records(topic)] == ["d"]


def test_log_dirs_gives_the_size_of_each_replica(cluster, kafka, name):
    cluster.create_topic(name, "2:3")
    cluster.chiplog("produce", name, stdin=f"{'x' * 5000}\n")
    report = json.loads(kafka(f"log-dirs --describe --topic-list {name}").splitlines()[-1])

    sizes = {}
    for broker in report["brokers"]:
        [directory] = broker["logDirs"]
        assert directory["logDir"] == str(cluster.directory / f"data-{broker['broker']}")
        assert directory["error"] is None
        sizes[broker["broker"]] = {p["partition"]: p["size"] for p in directory["partitions"]}
    assert sizes[1] == {}
    assert sizes[2] == sizes[3]
    assert 5000 < sizes[2][f"{name}-0"] < 5100


def test_leader_election_gives_a_partition_back_to_its_preferred_replica(cluster, kafka, topic):
    cluster.brokers[2].stop()
    wait_for("another leader", lambda: cluster.leaders(topic)[1] not in (2, None))
    cluster.restart(2)
    assert cluster.leaders(topic)[1] != 2

    election = f"leader-election --election-type preferred --topic {topic} --partition 1"
    assert "Successfully completed leader election" in kafka(election)
    wait_until_shown(cluster, topic, lambda shown: shown["partitions"][1]["leader"] == 2)
    assert "Valid replica already elected" in kafka(election)


@pytest.mark.parametrize(("count", "acks"), [(20_000, "all"), (10, "0")])
def test_producer_perf_test_stores_every_record(cluster, kafka, name, count, acks):
    report = kafka(
        f"producer-perf-test --topic {name} --num-records {count} --record-size 100"
        f" --throughput -1 --command-property acks={acks}"
    )
    assert re.search(rf"^{count} records sent", report, re.M)
    assert "Exception" not in report
    wait_for("the records", lambda: cluster.describe(name)["partitions"][0]["end_offset"] == count)


def test_cluster_gives_the_id(cluster, kafka):
    status = json.loads(cluster.chiplog("cluster", "status", "--json"))
    assert f"Cluster ID: {status['cluster_id']}" in kafka("cluster cluster-id")


def test_broker_api_versions_asks_every_broker(cluster, kafka):
    listed = kafka("broker-api-versions")
    assert listed.count("Fetch(1): 4 to 17 [usable: 17]") == len(cluster.brokers)


def test_dump_log_reads_the_segments_of_a_stopped_broker(tools, tmp_path):
    with Cluster.start(tmp_path, [2]) as cluster:
        cluster.create_topic("dumped", "1")
        for codec in CODECS:
            options = ["--compression", codec, "--key-separator", ":"]
            cluster.chiplog("produce", "dumped", *options, stdin=f"{codec}:{PADDING}\n")
        JAVA.produce(cluster, "dumped", [record(0, "java", "last", [("a", "1"), ("a", "2")])])
        cluster.brokers[1].stop()

    [segment] = (tmp_path / "data-1" / "dumped-0").glob("*.log")
    dump = tools.run(f"dump-log --print-data-log --files {segment}")
    batches = re.findall(r"^baseOffset: (\d+) .* compresscodec: (\w+) .* isvalid: true", dump, re.M)
    assert batches == [(str(offset), codec) for offset, codec in enumerate([*CODECS, "none"])]
    assert re.findall(r" key: (\w+) payload: ", dump) == [*CODECS, "java"]
    assert dump.rstrip().endswith("headerKeys: [a,a] key: java payload: last")
