"""Requests about the groups that the coordinator assigns."""

from typing import Any

from differential.members import (
    LEAVING,
    LEAVING_FOR_A_WHILE,
    assigned_member,
    empty_group,
    first_beat,
    leave_assigned,
    stable_member,
)
from differential.probe import Probe
from harness import Json


def refuse_bad_first_beats(probe: Probe, topic: str) -> None:
    owned = [{"topic_id": probe.topic_ids[topic], "partitions": [0]}]
    cases: dict[str, Json] = {
        "an empty name": {"group_id": ""},
        "an empty instance": {"instance_id": ""},
        "an empty rack": {"rack_id": ""},
        "no rebalance time-out": {"rebalance_timeout_ms": -1},
        "no subscription": {"subscribed_topic_names": None},
        "no list of partitions": {"topic_partitions": None},
        "partitions from the start": {"topic_partitions": owned},
        "an unknown assignor": {"server_assignor": "unknown"},
        "an epoch of -3": {"member_epoch": -3},
        "an epoch in an unknown group": {"member_epoch": 5},
        "leaving an unknown group": {"member_epoch": LEAVING},
        "a pause with no instance": {"member_epoch": LEAVING_FOR_A_WHILE},
        "a classic group": {"group_id": stable_member(probe, "classic")["group_id"]},
    }
    if probe.version >= 1:
        cases["a malformed pattern"] = {"subscribed_topic_regex": "("}
    for index, (case, fields) in enumerate(cases.items()):
        probe.ask(case, **first_beat(probe.name(f"refused-{index}"), topic, **fields))


def consumer_group_heartbeat(probe: Probe) -> None:
    topic, group = probe.create_topic("read", partitions=2), probe.name("group")
    refuse_bad_first_beats(probe, topic)
    probe.ask("no member id", **first_beat(probe.name("unnamed"), topic, member_id=""))
    probe.ask("an unknown topic", **first_beat(probe.name("waiting"), "absent"))
    probe.ask("no topics", **first_beat(probe.name("idle"), topic, subscribed_topic_names=[]))
    probe.ask("a classic group that has emptied", **first_beat(empty_group(probe, "empty"), topic))

    def beat(case: str, member: str, epoch: int, *held: int, **fields: Any) -> int:
        if held:
            fields["topic_partitions"] = [
                {"topic_id": probe.topic_ids[topic], "partitions": list(held)}
            ]
        reply = probe.ask(case, group_id=group, member_id=member, member_epoch=epoch, **fields)
        return int(reply["member_epoch"])

    def enter(case: str, member: str, **fields: Any) -> int:
        request = first_beat(group, topic, member_id=member, server_assignor="range", **fields)
        return int(probe.ask(case, **request)["member_epoch"])

    first = enter("the first member", "first")
    beat("it has its partitions", "first", first, 0, 1)
    beat("nothing new", "first", first)
    beat("a stranger", "stranger", first)
    beat("a stranger leaves", "stranger", LEAVING)
    second = enter("the second member", "second")
    beat("a partition is to go", "first", first)
    beat("it has not gone yet", "second", second)
    beat("it is given up", "first", first, 0)
    beat("a retry in the last epoch", "first", first, 0)
    beat("it is taken", "second", second)
    beat("a future epoch", "second", second + 9)
    beat("a member leaves", "first", LEAVING)
    beat("its partition is taken", "second", second)

    group = probe.name("static")
    enter("a static member", "first", instance_id="one")
    enter("an instance that is in use", "second", instance_id="one")
    beat("a fenced instance", "second", first, instance_id="one")
    beat("an unknown instance", "first", first, instance_id="two")
    beat("a pause", "first", LEAVING_FOR_A_WHILE, instance_id="one")
    enter("the instance returns", "third", instance_id="one")


def consumer_group_describe(probe: Probe) -> None:
    topic, group = probe.create_topic("read", partitions=2), probe.name("group")
    assigned_member(probe, "group", topic, instance_id="one", rack_id="a", server_assignor="range")
    probe.ask("a stable group", group_ids=[group])
    probe.ask("a group twice", group_ids=[group, group])
    probe.ask("what is allowed", group_ids=[group, "unknown"], include_authorized_operations=True)
    assigned_member(probe, "group", topic, member_id="second", server_assignor="range")
    probe.ask("a group that is reconciling", group_ids=[group])
    leave_assigned(probe, assigned_member(probe, "empty", topic))
    probe.ask("an empty group", group_ids=[probe.name("empty")])
    probe.ask("a classic group", group_ids=[stable_member(probe, "classic")["group_id"]])
    probe.ask("an unknown group", group_ids=[probe.name("unknown")])
    probe.ask("an empty name", group_ids=[""])
    probe.ask("no groups", group_ids=[])
