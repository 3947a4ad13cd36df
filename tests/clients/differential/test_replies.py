"""Every version of every API that Chiplog advertises, against Kafka."""

import re
from contextlib import contextmanager
from itertools import product

import pytest

from differential import (
    acls,
    assigned_groups,
    classic_groups,
    cluster,
    configs,
    group_admin,
    logins,
    offsets,
    quotas,
    reads,
    refusals,
    topics,
    transactions,
    writes,
)
from differential.compare import differences
from differential.intended import BY_REASON
from differential.kafka_broker import COORDINATOR_SETTINGS, running_kafka
from differential.members import wait_for_coordinator
from differential.probe import Node, Probe
from harness import SOURCES
from harness.cluster import Cluster
from harness.ports import lease_address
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
    "AlterReplicaLogDirs": reads.alter_replica_log_dirs,
    "ApiVersions": cluster.api_versions,
    "Metadata": cluster.metadata,
    "DescribeTopicPartitions": cluster.describe_topic_partitions,
    "DescribeCluster": cluster.describe_cluster,
    "DescribeAcls": acls.describe_without_authorizer,
    "CreateAcls": acls.create_without_authorizer,
    "DeleteAcls": acls.delete_without_authorizer,
    "DescribeClientQuotas": quotas.describe_quotas,
    "AlterClientQuotas": quotas.alter_quotas,
    "DescribeUserScramCredentials": logins.describe_users,
    "AlterUserScramCredentials": logins.alter_users,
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
SECURED_SCRIPTS = {
    "DescribeAcls": acls.describe_acls,
    "CreateAcls": acls.create_acls,
    "DeleteAcls": acls.delete_acls,
    "SaslHandshake": logins.sasl_handshake,
    "SaslAuthenticate": logins.sasl_authenticate,
}
APIS = list({**SCRIPTS, **SECURED_SCRIPTS})

MODULES = "org.apache.kafka.common.security"
JAAS = "listener.name.sasl_plaintext.{}.sasl.jaas.config"
# The first listener has no SASL, so a probe begins as the super user.
SECURITY_SETTINGS = {
    "listener.security.protocol.map": (
        "PLAINTEXT:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT"
    ),
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "super.users": "User:ANONYMOUS",
    "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
    JAAS.format("plain"): (
        f'{MODULES}.plain.PlainLoginModule required user_{logins.USER}="{logins.PASSWORD}";'
    ),
    JAAS.format("scram-sha-256"): f"{MODULES}.scram.ScramLoginModule required;",
    JAAS.format("scram-sha-512"): f"{MODULES}.scram.ScramLoginModule required;",
}


def key_of(api):
    return message_class(f"{api}Request").API_KEY


@contextmanager
def running_pair(directories, is_secured):
    """Kafka, and then Chiplog."""
    settings = {**COORDINATOR_SETTINGS, **(SECURITY_SETTINGS if is_secured else {})}
    login_addresses = [lease_address() if is_secured else "" for _ in range(2)]
    of_kafka, of_chiplog = (each and f"SASL_PLAINTEXT://{each}" for each in login_addresses)
    with (
        running_kafka(directories.mktemp("kafka"), settings, of_kafka) as kafka,
        Cluster.start(
            directories.mktemp("chiplog"), [2], settings, second_listener=of_chiplog
        ) as chiplog,
    ):
        addresses = (kafka, chiplog.bootstrap)
        for address in addresses:
            wait_for_coordinator(address)
            transactions.wait_for_coordinator(address)
        yield list(map(Node, addresses, login_addresses))


@pytest.fixture(scope="module")
def open_pair(tmp_path_factory):
    with running_pair(tmp_path_factory, is_secured=False) as nodes:
        yield nodes


@pytest.fixture(scope="module")
def secured_pair(tmp_path_factory):
    with running_pair(tmp_path_factory, is_secured=True) as nodes:
        yield nodes


@pytest.fixture(scope="module")
def advertised(open_pair):
    with Connection(open_pair[1].address) as connection:
        listed = connection.ask("ApiVersions", 0)["api_keys"]
    return {api["api_key"]: range(api["min_version"], api["max_version"] + 1) for api in listed}


def run_script(script, node, api, version):
    probe = Probe(node, api, version)
    try:
        script(probe)
    finally:
        probe.connection.close()
    return probe


@pytest.mark.parametrize("api", APIS)
def test_replies_differ_only_on_purpose(open_pair, secured_pair, advertised, api):
    refusal = None if api in refusals.NEEDING_NO_PERMISSION else refusals.ask_without_permission
    runs = [
        (SCRIPTS.get(api), open_pair),
        (SECURED_SCRIPTS.get(api), secured_pair),
        (refusal, secured_pair),
    ]
    rules = [rule for rules in BY_REASON.values() for rule in rules if re.fullmatch(rule.api, api)]
    unused, unintended = set(rules), {}
    for version, (script, pair) in product(advertised[key_of(api)], runs):
        if not script:
            continue
        probes = [run_script(script, node, api, version) for node in pair]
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
    assert set(advertised) == set(map(key_of, APIS))


def test_the_docs_give_every_reason():
    page = " ".join((SOURCES / "../../docs/kafka.md").read_text().split())
    assert [reason for reason in BY_REASON if reason not in page] == []
