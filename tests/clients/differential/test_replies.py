"""Every version of every API that Chiplog advertises, against Kafka."""

import re

import pytest

from differential import (
    assigned_groups,
    classic_groups,
    cluster,
    configs,
    group_admin,
    offsets,
    reads,
    topics,
    transactions,
    writes,
)
from differential.compare import differences
from differential.intended import BY_REASON
from differential.kafka_broker import COORDINATOR_SETTINGS, running_kafka
from differential.members import wait_for_coordinator
from differential.probe import Probe
from harness import SOURCES
from harness.cluster import Cluster
from harness.wire import Connection, message_class

pytestmark = pytest.mark.differential

SCRIPTS = {
    "Produce": writes.produce,
    "InitProducerId": writes.init_producer_id,
    "DeleteRecords": writes.delete_records,
    "Fetch": reads.fetch,
    "ListOffsets": reads.list_offsets,
    "OffsetForLeaderEpoch": reads.offset_for_leader_epoch,
    "DescribeLogDirs": reads.describe_log_dirs,
    "ApiVersions": cluster.api_versions,
    "Metadata": cluster.metadata,
    "DescribeTopicPartitions": cluster.describe_topic_partitions,
    "DescribeCluster": cluster.describe_cluster,
    "DescribeAcls": cluster.describe_acls,
    "ElectLeaders": cluster.elect_leaders,
    "AlterPartitionReassignments": cluster.alter_reassignments,
    "ListPartitionReassignments": cluster.list_reassignments,
    "CreateTopics": topics.create_topics,
    "CreatePartitions": topics.create_partitions,
    "DeleteTopics": topics.delete_topics,
    "DescribeConfigs": configs.describe_configs,
    "AlterConfigs": configs.alter_configs,
    "IncrementalAlterConfigs": configs.incremental_alter_configs,
    "FindCoordinator": classic_groups.find_coordinator,
    "JoinGroup": classic_groups.join_group,
    "SyncGroup": classic_groups.sync_group,
    "Heartbeat": classic_groups.heartbeat,
    "LeaveGroup": classic_groups.leave_group,
    "OffsetCommit": offsets.offset_commit,
    "OffsetFetch": offsets.offset_fetch,
    "OffsetDelete": offsets.offset_delete,
    "DescribeGroups": group_admin.describe_groups,
    "ListGroups": group_admin.list_groups,
    "DeleteGroups": group_admin.delete_groups,
    "ConsumerGroupHeartbeat": assigned_groups.consumer_group_heartbeat,
    "ConsumerGroupDescribe": assigned_groups.consumer_group_describe,
    "AddPartitionsToTxn": transactions.add_partitions_to_txn,
    "AddOffsetsToTxn": transactions.add_offsets_to_txn,
    "EndTxn": transactions.end_txn,
    "TxnOffsetCommit": transactions.txn_offset_commit,
    "WriteTxnMarkers": transactions.write_txn_markers,
    "DescribeProducers": transactions.describe_producers,
    "DescribeTransactions": transactions.describe_transactions,
    "ListTransactions": transactions.list_transactions,
}


def key_of(api):
    return message_class(f"{api}Request").API_KEY


@pytest.fixture(scope="module")
def chiplog(tmp_path_factory):
    with Cluster.start(tmp_path_factory.mktemp("chiplog"), [2], COORDINATOR_SETTINGS) as running:
        wait_for_coordinator(running.bootstrap)
        transactions.wait_for_coordinator(running.bootstrap)
        yield running


@pytest.fixture(scope="module")
def kafka(tmp_path_factory):
    with running_kafka(tmp_path_factory.mktemp("kafka")) as address:
        wait_for_coordinator(address)
        transactions.wait_for_coordinator(address)
        yield address


@pytest.fixture(scope="module")
def advertised(chiplog):
    with Connection(chiplog.bootstrap) as connection:
        listed = connection.ask("ApiVersions", 0)["api_keys"]
    return {api["api_key"]: range(api["min_version"], api["max_version"] + 1) for api in listed}


def run_script(address, api, version):
    probe = Probe(address, api, version)
    try:
        SCRIPTS[api](probe)
    finally:
        probe.connection.close()
    return probe


@pytest.mark.parametrize("api", SCRIPTS)
def test_replies_differ_only_on_purpose(kafka, chiplog, advertised, api):
    rules = [rule for rules in BY_REASON.values() for rule in rules if re.fullmatch(rule.api, api)]
    unused, unintended = set(rules), {}
    for version in advertised[key_of(api)]:
        probes = [run_script(address, api, version) for address in (kafka, chiplog.bootstrap)]
        for found in differences(*probes):
            covering = {rule for rule in rules if rule.covers(version, found)}
            unused -= covering
            if not covering:
                line = "{}: {}: Kafka {!r:.200}, Chiplog {!r:.200}".format(*found)
                unintended.setdefault(line.replace(probes[0].name(""), ""), []).append(version)
    if unintended:
        lines = (f"{line} at {versions}" for line, versions in unintended.items())
        pytest.fail("\n".join(lines), pytrace=False)
    assert not unused, "these no longer differ"


def test_every_advertised_api_is_compared(advertised):
    assert set(advertised) == set(map(key_of, SCRIPTS))


def test_the_docs_give_every_reason():
    page = " ".join((SOURCES / "../../docs/kafka.md").read_text().split())
    assert [reason for reason in BY_REASON if reason not in page] == []
