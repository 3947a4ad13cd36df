"""The members of a consumer group, and what the brokers say of it."""

import json
from collections.abc import Sequence

from harness import Json
from harness.cluster import Cluster
from harness.process import JsonProcess, wait_for
from harness.records import PARTITIONS
from harness.wire import Connection

# A takeover waits this long, and no live member is this late on a loaded machine.
SESSION_MS = 10_000
# Between heartbeats, and between automatic commits.
INTERVAL_MS = 300
QUICK_GROUPS = {
    "group.min.session.timeout.ms": 1000,
    "group.initial.rebalance.delay.ms": 0,
    "group.consumer.session.timeout.ms": SESSION_MS,
    "group.consumer.heartbeat.interval.ms": INTERVAL_MS,
    "offsets.topic.num.partitions": 3,
}


class Member(JsonProcess):
    """A driver that runs `join`."""

    @property
    def records(self) -> list[Json]:
        return [line for line in self.lines if "offset" in line]

    @property
    def changes(self) -> list[Json]:
        return [line for line in self.lines if "offset" not in line]

    @property
    def partitions(self) -> set[int]:
        """Those that it believes it has now."""
        assert self.process.poll() is None, f"{self.process.args!r} has ended"
        held: set[int] = set()
        for change in self.changes:
            held = (held - set(change.get("revoked", []))) | set(change.get("assigned", []))
        return held

    def wait_for_records(self, count: int) -> None:
        wait_for(
            f"{count} records",
            lambda: self.process.poll() is not None or len(self.records) >= count,
        )
        assert len(self.records) >= count, f"it ended after {len(self.records)} of {count} records"


def describe_group(cluster: Cluster, group: str) -> Json:
    described: Json = json.loads(cluster.chiplog("group", "describe", group, "--json"))
    return described


def committed_offsets(cluster: Cluster, group: str) -> dict[int, int]:
    """By partition, for a group that reads one topic."""
    partitions = describe_group(cluster, group)["partitions"]
    return {each["partition"]: each["offset"] for each in partitions if each["offset"] is not None}


def coordinator_of(cluster: Cluster, group: str) -> int:
    with Connection(cluster.brokers[1].address) as connection:
        found = connection.ask("FindCoordinator", 3, key=group)
    assert found["error_code"] == 0, found
    return int(found["node_id"])


def write_round(cluster: Cluster, topic: str, number: int) -> None:
    """Gives each partition one record. Rounds count from 0, so the number is its offset."""
    for partition in range(PARTITIONS):
        cluster.chiplog("produce", topic, "--partition", partition, stdin=f"{partition}.{number}\n")


def wait_until_committed(cluster: Cluster, group: str, offset: int) -> None:
    ends = dict.fromkeys(range(PARTITIONS), offset)
    wait_for(f"commits of offset {offset}", lambda: committed_offsets(cluster, group) == ends)


def wait_until_shared(
    cluster: Cluster, group: str, members: Sequence[Member], shares: list[int]
) -> Json:
    """Until the members and the coordinator agree on these counts. Returns its description."""

    def settled() -> Json | None:
        held = [member.partitions for member in members]
        if sorted(map(len, held)) != shares or set().union(*held) != set(range(PARTITIONS)):
            return None
        described = describe_group(cluster, group)
        counts = sorted(each["partition_count"] for each in described["members"])
        return described if (described["state"], counts) == ("Stable", shares) else None

    return wait_for(f"shares of {shares}", settled)
