"""What each API tells a user whom no ACL allows anything."""

from differential import acls, logins, quotas
from differential.batches import batch
from differential.configs import BROKER, resource, setting
from differential.members import first_beat, joining, offsets
from differential.probe import TIMEOUT_MS, Probe
from differential.reads import fetching, part
from harness import Json

NEEDING_NO_PERMISSION = ("ApiVersions", "SaslHandshake", "SaslAuthenticate")


def about_topics(probe: Probe, topic: str) -> dict[str, Json]:
    def first(*, named: str = "name", **fields: object) -> Json:
        return {"topics": [{named: topic, "partitions": [fields]}]}

    written = [{"name": topic, "partition_data": [{"index": 0, "records": batch()}]}]
    indexes = [{"name": topic, "partition_indexes": [0]}]
    both = [{"name": topic}, {"name": probe.name("unknown")}]
    change = [setting("message.max.bytes", "2000")]
    changes = [resource(topic, configs=[setting("retention.ms", "1")])]
    changes.append(resource("", BROKER, configs=change))
    new = {"name": probe.name("new"), "num_partitions": 1, "replication_factor": 1}
    marker = {"producer_id": 1, "producer_epoch": 0, "transaction_result": False, "topics": indexes}
    patient = {"timeout_ms": TIMEOUT_MS}
    return {
        "Produce": {"acks": -1, "topic_data": written, **patient},
        "Fetch": fetching(probe, topic, part()),
        "ListOffsets": {"replica_id": -1, **first(partition_index=0, timestamp=-1)},
        "OffsetForLeaderEpoch": first(named="topic", partition=0, leader_epoch=0),
        "DeleteRecords": {**first(partition_index=0, offset=0), **patient},
        "Metadata": {"topics": both},
        "DescribeTopicPartitions": {"topics": both, "cursor": None},
        "DescribeProducers": {"topics": indexes},
        "CreateTopics": {"topics": [new], **patient},
        "CreatePartitions": {
            "topics": [{"name": topic, "count": 2, "assignments": None}],
            **patient,
        },
        "DeleteTopics": {"topics": [{"name": topic}], "topic_names": [topic], **patient},
        "DescribeConfigs": {
            "resources": [
                resource(topic, configuration_keys=None),
                resource("1", BROKER, configuration_keys=None),
            ]
        },
        "AlterConfigs": {"resources": changes},
        "IncrementalAlterConfigs": {"resources": changes},
        "DescribeLogDirs": {"topics": None},
        "AlterReplicaLogDirs": {
            "dirs": [{"path": "/no/such", "topics": [{"name": topic, "partitions": [0]}]}]
        },
        "ElectLeaders": {"topic_partitions": [{"topic": topic, "partitions": [0]}], **patient},
        "AlterPartitionReassignments": {**first(partition_index=0, replicas=[1]), **patient},
        "ListPartitionReassignments": {"topics": indexes, **patient},
        "WriteTxnMarkers": {"markers": [marker]},
    }


def about_groups(group: str, topic: str) -> dict[str, Json]:
    member = {"group_id": group, "member_id": "first"}
    fetched = {"group_id": group, "topics": [{"name": topic, "partition_indexes": [0]}]}
    deleted = [{"name": topic, "partitions": [{"partition_index": 0}]}]
    return {
        "FindCoordinator": {"key": group, "coordinator_keys": [group]},
        "JoinGroup": joining(group),
        "SyncGroup": {**member, "protocol_type": "probe", "protocol_name": "first"},
        "Heartbeat": member,
        "LeaveGroup": {**member, "members": [{"member_id": "first"}]},
        "OffsetCommit": {"group_id": group, "topics": offsets(topic, 1)},
        "OffsetFetch": {**fetched, "groups": [fetched]},
        "OffsetDelete": {"group_id": group, "topics": deleted},
        "DescribeGroups": {"groups": [group]},
        "ListGroups": {},
        "DeleteGroups": {"groups_names": [group]},
        "ConsumerGroupHeartbeat": first_beat(group, topic),
        "ConsumerGroupDescribe": {"group_ids": [group]},
    }


def about_transactions(name: str, group: str, topic: str) -> dict[str, Json]:
    claim = {"transactional_id": name, "producer_id": 1, "producer_epoch": 0}
    added = {**claim, "topics": [{"name": topic, "partitions": [0]}]}
    return {
        "InitProducerId": {"transactional_id": name, "transaction_timeout_ms": TIMEOUT_MS},
        "AddPartitionsToTxn": {f"v3_and_below_{key}": value for key, value in added.items()},
        "AddOffsetsToTxn": {**claim, "group_id": group},
        "EndTxn": {**claim, "committed": True},
        "TxnOffsetCommit": {**claim, "group_id": group, "topics": offsets(topic, 1)},
        "DescribeTransactions": {"transactional_ids": [name]},
        "ListTransactions": {},
    }


def about_the_cluster(probe: Probe) -> dict[str, Json]:
    return {
        "DescribeCluster": {"include_cluster_authorized_operations": True},
        "DescribeAcls": acls.any_rule(),
        "CreateAcls": {"creations": [acls.rule(probe)]},
        "DeleteAcls": {"filters": [acls.any_rule()]},
        "DescribeClientQuotas": {"components": []},
        "AlterClientQuotas": {"entries": [quotas.entry(quotas.rate(1000), user="ann")]},
        "DescribeUserScramCredentials": {"users": [{"name": "ann"}]},
        "AlterUserScramCredentials": {"upsertions": [logins.credential("ann")]},
    }


def ask_without_permission(probe: Probe) -> None:
    topic, group = probe.create_topic("forbidden"), probe.name("group")
    requests = {
        **about_topics(probe, topic),
        **about_groups(group, topic),
        **about_transactions(probe.name("id"), group, topic),
        **about_the_cluster(probe),
    }
    logins.log_in(probe)
    probe.ask("no permission", **requests[probe.api])
