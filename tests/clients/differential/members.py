"""Puts groups into the states that a script asks about."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from differential.probe import TIMEOUT_MS, Probe
from harness import Json
from harness.process import wait_for
from harness.wire import Connection

LEAVING, LEAVING_FOR_A_WHILE = -1, -2


def subscription(topic: str) -> bytes:
    """Version 0 of a consumer's, with no data of its own."""
    return b"\0\0\0\0\0\1" + len(topic).to_bytes(2) + topic.encode() + b"\xff\xff\xff\xff"


def joining(group: str, metadata: bytes = b"mine", **fields: Any) -> Json:
    timeouts = {"session_timeout_ms": TIMEOUT_MS, "rebalance_timeout_ms": TIMEOUT_MS}
    protocols = [{"name": "first", "metadata": metadata}]
    usual = {"member_id": "", "protocol_type": "probe", "protocols": protocols}
    return {"group_id": group, **timeouts, **usual, **fields}


def expect_success(probe: Probe, api: str, version: int, /, **fields: Any) -> Json:
    reply = probe.connection.ask(api, version, **fields)
    assert reply["error_code"] == 0, reply
    return reply


def joined_member(probe: Probe, suffix: str, instance: str | None = None, **fields: Any) -> Json:
    """The only member of a new classic group, as the fields that name it in a request."""
    group = probe.name(suffix)
    request = joining(group, group_instance_id=instance, **fields)
    reply = expect_success(probe, "JoinGroup", 5 if instance else 3, **request)
    member = {"group_id": group, "generation_id": reply["generation_id"]}
    return {**member, "member_id": reply["member_id"], "group_instance_id": instance}


def stable_member(probe: Probe, suffix: str, instance: str | None = None, **fields: Any) -> Json:
    member = joined_member(probe, suffix, instance, **fields)
    shares = [{"member_id": member["member_id"], "assignment": b"share"}]
    expect_success(probe, "SyncGroup", 3, **member, assignments=shares)
    return member


def empty_group(probe: Probe, suffix: str) -> str:
    member = stable_member(probe, suffix)
    expect_success(
        probe, "LeaveGroup", 2, group_id=member["group_id"], member_id=member["member_id"]
    )
    return probe.name(suffix)


def state_of(probe: Probe, group: str) -> str:
    return str(
        probe.connection.ask("DescribeGroups", 5, groups=[group])["groups"][0]["group_state"]
    )


@contextmanager
def rebalancing(probe: Probe, group: str) -> Iterator[Connection]:
    """A newcomer joins, and waits on this connection for its reply, which is of version 3."""
    with Connection(probe.address) as newcomer:
        newcomer.send(newcomer.encode("JoinGroup", 3, **joining(group, b"the newcomer's")))
        wait_for("a rebalance", lambda: state_of(probe, group) == "PreparingRebalance")
        yield newcomer


def first_beat(group: str, topic: str, **fields: Any) -> Json:
    member = {"group_id": group, "member_id": "first", "member_epoch": 0}
    wishes = {"rebalance_timeout_ms": TIMEOUT_MS, "subscribed_topic_names": [topic]}
    return {**member, **wishes, "topic_partitions": [], **fields}


def assigned_member(probe: Probe, suffix: str, topic: str, **fields: Any) -> Json:
    """A member of a group that the coordinator assigns, as the fields that name it."""
    request = first_beat(probe.name(suffix), topic, **fields)
    reply = expect_success(probe, "ConsumerGroupHeartbeat", 1, **request)
    named = {field: reply[field] for field in ("member_id", "member_epoch")}
    return {"group_id": probe.name(suffix), **named}


def leave_assigned(probe: Probe, member: Json) -> None:
    expect_success(probe, "ConsumerGroupHeartbeat", 1, **{**member, "member_epoch": LEAVING})


def offsets(topic: str, offset: int, *indexes: int, **fields: Any) -> list[Json]:
    parts = [{"partition_index": i, "committed_offset": offset, **fields} for i in indexes or [0]]
    return [{"name": topic, "partitions": parts}]


def commit(probe: Probe, group: str, topics: list[Json], **member: Any) -> None:
    reply = probe.connection.ask("OffsetCommit", 9, group_id=group, topics=topics, **member)
    assert not any(p["error_code"] for t in reply["topics"] for p in t["partitions"]), reply


def note_offsets(probe: Probe, case: str, group: str) -> None:
    probe.note(case, probe.connection.ask("OffsetFetch", 7, group_id=group, topics=None))


def wait_for_coordinator(address: str) -> None:
    """For a broker whose offsets topic has one partition."""
    with Connection(address) as connection:
        wait_for(
            "a coordinator",
            lambda: (
                not connection.ask("FindCoordinator", 3, key="any")["error_code"]
                and not connection.ask("OffsetFetch", 7, group_id="any", topics=None)["error_code"]
            ),
        )
