"""The requests of a classic group's members."""

from typing import Any

from differential.members import (
    assigned_member,
    empty_group,
    joined_member,
    joining,
    leave_assigned,
    rebalancing,
    stable_member,
    state_of,
    subscription,
)
from differential.probe import Probe
from harness import Json


def find_coordinator(probe: Probe) -> None:
    def ask(case: str, key: str, kind: int = 0) -> None:
        probe.ask(case, key=key, coordinator_keys=[key], key_type=kind)

    ask("a group", probe.name("group"))
    ask("an empty name", "")
    if probe.version >= 1:
        ask("an unknown kind of key", "key", 9)
    if probe.version >= 4:
        probe.ask("several groups, one twice", coordinator_keys=["a", "b", "a"])
        probe.ask("no groups", coordinator_keys=[])


def join_group(probe: Probe) -> None:
    group = probe.name("group")

    def ask(case: str, to: str = group, **fields: Any) -> Json:
        return probe.ask(case, **joining(to, **fields))

    def enter(case: str, to: str) -> str:
        member: str = ask(case, to)["member_id"]
        if probe.version >= 4:
            ask(f"{case}, with its id", to, member_id=member)
        return member

    ask("an empty name", "")
    ask("a short session", session_timeout_ms=1)
    ask("a long session", session_timeout_ms=2**31 - 1)
    ask("a stranger to an unknown group", member_id="stranger")
    ask("no protocols", probe.name("no-protocols"), protocols=[])
    ask("no protocol type", probe.name("no-type"), protocol_type="")
    member = enter("the first member", group)
    ask("the same again", member_id=member)
    ask("other metadata", member_id=member, metadata=b"changed")
    ask("a stranger", member_id="stranger")
    ask("another protocol type", protocol_type="other")
    ask("no common protocol", protocols=[{"name": "other", "metadata": b""}])
    with rebalancing(probe, group) as newcomer:
        ask("the leader of two", member_id=member)
        probe.note("the follower", newcomer.receive("JoinGroup", 3))
    enter("a group that has emptied", empty_group(probe, "emptied"))
    leader = stable_member(probe, "stable")
    ask("a stable group's leader", leader["group_id"], member_id=leader["member_id"])

    assigned = assigned_member(probe, "assigned", "absent")
    ask("another protocol type in an assigned group", assigned["group_id"])
    mixed = assigned_member(probe, "mixed", "absent")["group_id"]
    ask(
        "a consumer in an assigned group",
        mixed,
        protocol_type="consumer",
        metadata=subscription("absent"),
    )
    # Only Kafka has made up an id, which must not shift the numbers of the later ones.
    probe.replies["a consumer in an assigned group"].pop("member_id")
    leave_assigned(probe, assigned)
    enter("an assigned group that has emptied", assigned["group_id"])
    if probe.version >= 5:
        ask("a static member", probe.name("new"), group_instance_id="one")
        old = stable_member(probe, "static", "one")
        static, old_id = old["group_id"], old["member_id"]
        ask("a static member returns", static, group_instance_id="one")
        ask("the one that it replaced", static, group_instance_id="one", member_id=old_id)
        ask("an unknown instance", static, group_instance_id="two", member_id=old_id)


def ask_as_impostors(probe: Probe, member: Json, has_instances: bool, **common: str) -> None:
    for case, changed in {
        "an empty name": {"group_id": ""},
        "an unknown group": {"group_id": probe.name("unknown")},
        "an empty group": {"group_id": empty_group(probe, "empty")},
        "an assigned group": {"group_id": assigned_member(probe, "assigned", "absent")["group_id"]},
        "a stranger": {"member_id": "stranger"},
        "no member": {"member_id": ""},
        "an old generation": {"generation_id": 0},
        "a future generation": {"generation_id": 9},
    }.items():
        probe.ask(case, **{**member, **changed}, **common)
    if has_instances:
        static = {**stable_member(probe, "static", "one"), **common}
        probe.ask("a static member", **static)
        probe.ask("a fenced instance", **{**static, "member_id": "stranger"})
        probe.ask("an unknown instance", **{**static, "group_instance_id": "two"})


def sync_group(probe: Probe) -> None:
    member = joined_member(probe, "group")
    protocol = {"protocol_type": "probe", "protocol_name": "first"}
    ask_as_impostors(probe, member, probe.version >= 3, **protocol)
    if probe.version >= 5:
        probe.ask("no protocol", **stable_member(probe, "unnamed"))
        probe.ask("another protocol type", **member, protocol_type="other", protocol_name="first")
        probe.ask("another protocol", **member, protocol_type="probe", protocol_name="other")
    shares = [{"member_id": to, "assignment": b"share"} for to in (member["member_id"], "stranger")]
    probe.ask("the leader", **member, **protocol, assignments=shares)
    probe.ask("a stable group", **member, **protocol)
    probe.ask("no share for itself", **joined_member(probe, "unshared"), **protocol)
    with rebalancing(probe, member["group_id"]):
        probe.ask("a rebalance", **member, **protocol)


def heartbeat(probe: Probe) -> None:
    member = stable_member(probe, "group")
    probe.ask("a member", **member)
    ask_as_impostors(probe, member, probe.version >= 3)
    probe.ask("before the assignment", **joined_member(probe, "unshared"))
    with rebalancing(probe, member["group_id"]):
        probe.ask("a rebalance", **member)


def leave_group(probe: Probe) -> None:
    def ask(case: str, group: str, member: str, instance: str | None = None) -> None:
        members = [{"member_id": member, "group_instance_id": instance}]
        probe.ask(case, group_id=group, member_id=member, members=members)
        probe.note(f"the state after {case}", {"state": group and state_of(probe, group)})

    group, member = probe.name("group"), stable_member(probe, "group")["member_id"]
    ask("an empty name", "", member)
    ask("an unknown group", probe.name("unknown"), member)
    ask("a stranger", group, "stranger")
    ask("no member", group, "")
    ask("a member", group, member)
    ask("a member that has left", group, member)
    invited = probe.connection.ask("JoinGroup", 4, **joining(group))["member_id"]
    ask("one that is only invited", group, invited)
    assigned = assigned_member(probe, "assigned", "absent")
    ask("a member of an assigned group", assigned["group_id"], assigned["member_id"])
    if probe.version >= 3:
        static = stable_member(probe, "static", "one")["group_id"]
        probe.ask("nobody", group_id=static, members=[])
        ask("a fenced instance", static, "stranger", "one")
        ask("an unknown instance", static, "", "two")
        ask("an instance", static, "", "one")
        assigned = assigned_member(probe, "assigned-static", "absent", instance_id="one")
        ask("an instance of an assigned group", assigned["group_id"], "", "one")
