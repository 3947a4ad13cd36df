"""Kafka's shell tools for consumers and their groups."""

import json
import re

import pytest

from harness.clients import CONFLUENT
from harness.cluster import Cluster
from harness.groups import (
    QUICK_GROUPS,
    committed_offsets,
    describe_group,
    wait_until_committed,
    wait_until_shared,
    write_round,
)
from harness.process import PATIENCE_S

KINDS = ["classic", "consumer"]
PATIENCE_MS = PATIENCE_S * 1000
OFFSET, CLASSIC_GROUP, ASSIGNED_GROUP = 1, 2, (3, 5, 6, 7, 8)


def rows(output, group):
    """The cells after the group's name, in each line of a table that begins with it."""
    return sorted(line.split()[1:] for line in output.splitlines() if line.startswith(f"{group} "))


def consume_one_round(cluster, topic, protocol):
    write_round(cluster, topic, 0)
    with CONFLUENT.join(cluster, topic, protocol) as member:
        member.wait_for_records(3)
        member.finish()


@pytest.mark.parametrize(("protocol", "assignor"), [("classic", "range"), ("consumer", "uniform")])
def test_consumer_groups_lists_and_describes(cluster, kafka, topic, protocol, assignor):
    group = f"consumer-groups --group {topic}"
    write_round(cluster, topic, 0)
    with CONFLUENT.join(cluster, topic, protocol) as member:
        [reader] = wait_until_shared(cluster, topic, [member], [3])["members"]
        wait_until_committed(cluster, topic, 1)
        assert topic in kafka("consumer-groups --list").split()
        listed = kafka("consumer-groups --list --type --state")
        assert rows(listed, topic) == [[protocol.title(), "Stable"]]

        who = [reader["id"], "/127.0.0.1", "rdkafka"]
        described = rows(kafka(f"{group} --describe"), topic)
        assert described == [[topic, str(index), "1", "1", "0", *who] for index in range(3)]
        assert rows(kafka(f"{group} --describe --members"), topic) == [[*who, "3"]]
        assert f"{topic}:0,1,2" in kafka(f"{group} --describe --members --verbose")
        [state] = rows(kafka(f"{group} --describe --state"), topic)
        assert state[-3:] == [assignor, "Stable", "1"]

        assert "GroupNotEmptyException" in kafka(f"{group} --delete")
        assert "subscribed" in kafka(f"{group} --delete-offsets --topic {topic}")
        assert "inactive" in kafka(f"{group} --reset-offsets --all-topics --to-earliest --execute")
        assert committed_offsets(cluster, topic) == {0: 1, 1: 1, 2: 1}


@pytest.mark.parametrize("protocol", KINDS)
def test_consumer_groups_resets_and_deletes(cluster, kafka, topic, protocol):
    group = f"consumer-groups --group {topic}"
    consume_one_round(cluster, topic, protocol)
    write_round(cluster, topic, 1)
    described = kafka(f"{group} --describe")
    assert "has no active members" in described
    assert [row[2:5] for row in rows(described, topic)] == [["1", "2", "1"]] * 3

    kafka(f"{group} --reset-offsets --all-topics --to-earliest --execute")
    kafka(f"{group} --reset-offsets --topic {topic}:1 --to-latest --execute")
    kafka(f"{group} --reset-offsets --topic {topic}:2 --shift-by 1 --execute")
    assert committed_offsets(cluster, topic) == {0: 0, 1: 2, 2: 1}
    assert describe_group(cluster, topic)["protocol"] == protocol

    assert "Successful" in kafka(f"{group} --delete-offsets --topic {topic}:1")
    assert committed_offsets(cluster, topic) == {0: 0, 2: 1}
    assert "was successful" in kafka(f"{group} --delete")
    assert topic not in kafka("consumer-groups --list").split()
    assert "GroupIdNotFoundException" in kafka(f"{group} --delete")


@pytest.mark.parametrize("protocol", KINDS)
def test_console_consumer_resumes_in_its_group(cluster, kafka, topic, protocol):
    for number in range(2):
        write_round(cluster, topic, number)
        printed = kafka(
            f"console-consumer --topic {topic} --group {topic} --from-beginning --max-messages 3"
            f" --command-property group.protocol={protocol}"
        )
        assert sorted(re.findall(r"^\d\.\d$", printed, re.M)) == [f"{p}.{number}" for p in range(3)]


def test_consumer_perf_test_reads_every_record(cluster, kafka, topic):
    cluster.chiplog("produce", topic, stdin=f"{'x' * 100}\n" * 20_000)
    report = kafka(
        f"consumer-perf-test --topic {topic} --num-records 20000 --timeout {PATIENCE_MS}"
    )
    names, values = (line.split(", ") for line in report.splitlines() if line.count(", ") > 5)
    assert dict(zip(names, values, strict=True))["data.consumed.in.nMsg"] == "20000"


def test_kafkas_decoders_read_the_offsets_topic(tools, tmp_path):
    def formatted(formatter, count):
        printed = tools.run(
            f"console-consumer --bootstrap-server {cluster.bootstrap} --topic __consumer_offsets"
            f" --partition 0 --offset earliest --max-messages {count}"
            f" --formatter org.apache.kafka.tools.consumer.{formatter}"
        )
        # They print nothing between records.
        return [
            json.loads(each) for each in re.findall(r'\{"key":.*?\}(?=\{"key":|\n|Pro)', printed)
        ]

    with Cluster.start(
        tmp_path, [2], {**QUICK_GROUPS, "offsets.topic.num.partitions": 1}
    ) as cluster:
        for protocol in KINDS:
            cluster.create_topic(protocol, "1,1,1")
            consume_one_round(cluster, protocol, protocol)
        count = cluster.describe("__consumer_offsets")["partitions"][0]["end_offset"]
        offsets = formatted("OffsetsMessageFormatter", count)
        groups = formatted("GroupMetadataMessageFormatter", count)
        cluster.brokers[1].stop()

    last_offsets = {
        tuple(each["key"]["data"][field] for field in ("group", "topic", "partition")): each[
            "value"
        ]["data"]["offset"]
        for each in offsets
    }
    assert last_offsets == {(kind, kind, index): 1 for kind in KINDS for index in range(3)}
    assert {each["key"]["data"]["group"] for each in groups} == {"classic"}
    [stable] = [each["value"]["data"] for each in groups if each["value"]["data"]["members"]]
    assert (stable["protocolType"], stable["protocol"]) == ("consumer", "range")
    assert [member["clientId"] for member in stable["members"]] == ["rdkafka"]

    [segment] = (tmp_path / "data-1" / "__consumer_offsets-0").glob("*.log")
    dump = tools.run(f"dump-log --offsets-decoder --files {segment}")
    kinds = [int(kind) for kind in re.findall(r' key: \{"type":"?(\d+)', dump)]
    assert len(kinds) == count, dump
    assert set(kinds) == {OFFSET, CLASSIC_GROUP, *ASSIGNED_GROUP}
    assert "Error" not in dump
    assert '"subscribedTopicNames":["consumer"]' in dump
    assert '"partitions":[0,1,2]' in dump
