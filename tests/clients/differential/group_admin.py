"""An operator's requests about groups."""

from differential.members import (
    assigned_member,
    commit,
    empty_group,
    joined_member,
    leave_assigned,
    note_offsets,
    offsets,
    rebalancing,
    stable_member,
)
from differential.probe import Probe


def make_every_kind(probe: Probe) -> list[str]:
    """Returns the suffixes of their names."""
    topic = probe.create_topic("read")
    stable_member(probe, "stable")
    stable_member(probe, "static", "one")
    joined_member(probe, "unshared")
    empty_group(probe, "empty")
    commit(probe, probe.name("offsets"), offsets(topic, 1))
    assigned_member(probe, "assigned", topic)
    leave_assigned(probe, assigned_member(probe, "left", topic))
    return ["stable", "static", "unshared", "empty", "offsets", "assigned", "left"]


def describe_groups(probe: Probe) -> None:
    for kind in [*make_every_kind(probe), "unknown"]:
        probe.ask(f"the group {kind!r}", groups=[probe.name(kind)])
    group = probe.name("stable")
    probe.ask("an empty name", groups=[""])
    probe.ask("no groups", groups=[])
    probe.ask("a group twice", groups=[group, group])
    if probe.version >= 3:
        probe.ask("what is allowed", groups=[group, "unknown"], include_authorized_operations=True)
    with rebalancing(probe, group):
        probe.ask("a rebalance", groups=[group])


def list_groups(probe: Probe) -> None:
    def ask(case: str, **filters: list[str]) -> None:
        reply = probe.ask(case, **filters)
        reply["groups"] = probe.own(reply["groups"], "group_id")

    make_every_kind(probe)
    ask("every group")
    if probe.version >= 4:
        ask("a state", states_filter=["Stable"])
        ask("states in other spellings", states_filter=["EMPTY", " completingrebalance "])
        ask("an unknown state", states_filter=["unknown"])
    if probe.version >= 5:
        ask("a type", types_filter=["Consumer"])
        ask("a type and a state", types_filter=["classic"], states_filter=["Empty"])
        ask("an unknown type", types_filter=["no such"])


def delete_groups(probe: Probe) -> None:
    for kind in [*make_every_kind(probe), "unknown"]:
        probe.ask(f"the group {kind!r}", groups_names=[probe.name(kind)])
    note_offsets(probe, "a deleted group's offsets", probe.name("offsets"))
    probe.ask("a deleted group", groups_names=[probe.name("empty")])
    probe.ask("an empty name", groups_names=[""])
    probe.ask("no groups", groups_names=[])
    probe.ask("a group twice", groups_names=[empty_group(probe, "twice")] * 2)
    listed = probe.connection.ask("ListGroups", 5)["groups"]
    probe.note("what is left", {"groups": probe.own(listed, "group_id")})
