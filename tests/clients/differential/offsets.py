"""Requests about committed offsets."""

from typing import Any

from differential.members import (
    assigned_member,
    commit,
    empty_group,
    joined_member,
    note_offsets,
    offsets,
    rebalancing,
    stable_member,
    subscription,
)
from differential.probe import Probe
from harness import Json


def offset_commit(probe: Probe) -> None:
    topic, group = probe.create_topic("read", partitions=2), probe.name("group")

    def ask(case: str, topics: list[Json], to: str = group) -> None:
        probe.ask(case, group_id=to, topics=topics)
        note_offsets(probe, f"the offsets after {case}", to)

    def ask_as(case: str, member: Json, **changed: Any) -> None:
        fields = {**member, **changed}
        epoch = fields.pop("generation_id" if "generation_id" in fields else "member_epoch")
        probe.ask(case, **fields, generation_id_or_member_epoch=epoch, topics=offsets(topic, 1))

    ask("a tool", offsets(topic, 5, 0, 1, committed_metadata="note", committed_leader_epoch=0))
    ask("null metadata", offsets(topic, 6, committed_metadata=None))
    ask("the longest metadata", offsets(topic, 7, committed_metadata="x" * 4096))
    ask("metadata that is too long", offsets(topic, 8, committed_metadata="x" * 4097))
    ask("a negative offset", offsets(topic, -5))
    ask("unknown partitions", offsets(topic, 9, 0, 2, -1))
    ask("a partition twice", offsets(topic, 10, 0, 0))
    ask("an unknown topic", offsets(probe.name("unknown"), 1))
    ask("no topics", [])
    ask("an empty name", offsets(topic, 1), "")
    ask("an empty group", offsets(topic, 1), empty_group(probe, "empty"))

    member = stable_member(probe, "classic")
    ask_as("a member", member)
    ask_as("a stranger", member, member_id="stranger")
    ask_as("another generation", member, generation_id=9)
    ask_as("no generation", member, generation_id=-1)
    ask_as("a member of an unknown group", member, group_id=probe.name("unknown"))
    ask_as("a member of an empty group", member, group_id=probe.name("empty"))
    ask_as("a named tool", member, group_id=probe.name("empty"), generation_id=-1)
    ask("a tool in a group with members", offsets(topic, 2), member["group_id"])
    ask_as("before the assignment", joined_member(probe, "unshared"))
    with rebalancing(probe, member["group_id"]):
        ask_as("a rebalance", member)
    if probe.version >= 7:
        static = stable_member(probe, "static", "one")
        ask_as("a static member", static)
        ask_as("a fenced instance", static, member_id="stranger")

    assigned = assigned_member(probe, "assigned", topic)
    ask_as("an assigned member", assigned)
    ask_as("a stranger to an assigned group", assigned, member_id="stranger")
    ask_as("an old epoch", assigned, member_epoch=0)
    ask_as("a future epoch", assigned, member_epoch=9)
    ask("a tool in an assigned group with members", offsets(topic, 2), assigned["group_id"])


def offset_fetch(probe: Probe) -> None:
    topic, group = probe.create_topic("read", partitions=2), probe.name("group")
    commit(probe, group, offsets(topic, 5, committed_metadata="note", committed_leader_epoch=0))

    def wanted(name: str, *indexes: int) -> list[Json]:
        return [{"name": name, "partition_indexes": list(indexes)}]

    def ask(case: str, of: str, topics: list[Json] | None, **member: Any) -> None:
        groups = [{"group_id": of, "topics": topics, **member}]
        probe.ask(case, group_id=of, topics=topics, groups=groups, require_stable=True)

    ask("one with an offset and one without", group, wanted(topic, 0, 1))
    ask("unknown partitions", group, wanted(topic, 2, -1))
    ask("a partition twice", group, wanted(topic, 0, 0))
    ask("no partitions", group, wanted(topic))
    ask("an unknown topic", group, wanted(probe.name("unknown"), 0))
    ask("no topics", group, [])
    ask("an unknown group", probe.name("unknown"), wanted(topic, 0))
    ask("an empty name", "", wanted(topic, 0))
    if probe.version >= 2:
        ask("every topic", group, None)
        ask("every topic of an unknown group", probe.name("unknown"), None)
    if probe.version >= 8:
        several = [{"group_id": each, "topics": None} for each in (group, "unknown")]
        probe.ask("several groups", groups=several)
        probe.ask(
            "a group twice",
            groups=[{"group_id": group, "topics": wanted(topic, i)} for i in (0, 1)],
        )
    if probe.version >= 9:
        assigned, first = probe.name("assigned"), wanted(topic, 0)
        epoch = assigned_member(probe, "assigned", topic)["member_epoch"]
        ask("a member", assigned, first, member_id="first", member_epoch=epoch)
        ask("a tool", assigned, first, member_id=None)
        ask("a stranger", assigned, first, member_id="stranger", member_epoch=epoch)
        ask("another epoch", assigned, first, member_id="first", member_epoch=9)
        ask("a stranger to a classic group", group, first, member_id="stranger", member_epoch=1)


def offset_delete(probe: Probe) -> None:
    read, other = probe.create_topic("read", partitions=2), probe.create_topic("other")

    def ask(case: str, group: str, topic: str, *indexes: int) -> None:
        parts = [{"partition_index": index} for index in indexes]
        probe.ask(case, group_id=group, topics=[{"name": topic, "partitions": parts}])
        note_offsets(probe, f"the offsets after {case}", group)

    for suffix in ("group", "classic", "assigned", "foreign"):
        commit(probe, probe.name(suffix), offsets(read, 1, 0, 1) + offsets(other, 2))
    group = probe.name("group")
    ask("an offset", group, read, 0)
    ask("no offset", group, read, 0)
    ask("unknown partitions", group, read, 2, -1)
    ask("an unknown topic", group, probe.name("unknown"), 0)
    ask("an unknown group", probe.name("unknown"), read, 0)
    probe.ask("an empty name", group_id="", topics=[])
    stable_member(probe, "classic", protocol_type="consumer", metadata=subscription(read))
    assigned_member(probe, "assigned", read)
    stable_member(probe, "foreign")
    for kind in ("classic", "assigned", "foreign"):
        ask(f"a topic that the {kind} group reads", probe.name(kind), read, 0)
        ask(f"a topic that the {kind} group does not read", probe.name(kind), other, 0)
