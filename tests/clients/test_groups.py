"""Each client in a consumer group, with each protocol that it has."""

from contextlib import ExitStack

import pytest

from harness.clients import CLIENTS, CONFLUENT, JAVA
from harness.groups import (
    committed_offsets,
    coordinator_of,
    describe_group,
    wait_until_committed,
    wait_until_shared,
    write_round,
)
from harness.process import JsonProcess, wait_for
from harness.records import PARTITIONS, positions

CLIENTS_AND_PROTOCOLS = [(client, protocol) for client in CLIENTS for protocol in client.protocols]
EVERY_PARTITION = range(PARTITIONS)
KINDS = ["classic", "consumer"]


@pytest.fixture
def join(cluster, topic):
    """Starts a member of the group that has the topic's name."""
    with ExitStack() as running:
        yield lambda client, protocol, **options: running.enter_context(
            client.join(cluster, topic, protocol, **options)
        )


def rounds(*numbers, partitions=EVERY_PARTITION):
    return sorted((partition, number) for partition in partitions for number in numbers)


def read_by(members):
    return positions(record for member in members for record in member.records)


def pass_round(cluster, topic, members, number):
    """Each member reads a new record from each of its partitions, and no other, and commits."""
    expected = [rounds(number, partitions=member.partitions) for member in members]
    before = [len(member.records) for member in members]
    write_round(cluster, topic, number)
    wait_until_committed(cluster, topic, number + 1)
    for member, start, own in zip(members, before, expected, strict=True):
        member.wait_for_records(start + len(own))
        assert positions(member.records[start:]) == own


@pytest.mark.parametrize(("client", "protocol"), CLIENTS_AND_PROTOCOLS, ids=str)
def test_members_share_partitions_and_take_over_from_one_that_is_killed(
    cluster, topic, join, client, protocol
):
    members = [join(client, protocol)]
    for number, shares in enumerate([[1, 2], [1, 1, 1], [0, 1, 1, 1]]):
        members.append(join(client, protocol))
        described = wait_until_shared(cluster, topic, members, shares)
        pass_round(cluster, topic, members, number)
    assert described["protocol"] == ("consumer" if protocol == "consumer" else "classic")
    if protocol == "cooperative":
        assert described["assignor"] == "cooperative-sticky"

    victim = next(member for member in members if member.partitions)
    survivors = [member for member in members if member is not victim]
    victim.kill()
    # Written before the takeover, so starting at the end would miss a record.
    write_round(cluster, topic, 3)
    wait_until_shared(cluster, topic, survivors, [1, 1, 1])
    wait_until_committed(cluster, topic, 4)
    for member in survivors:
        member.finish()
    assert read_by(members) == rounds(0, 1, 2, 3)
    wait_for("the group to empty", lambda: describe_group(cluster, topic)["state"] == "Empty")


@pytest.mark.smoke
@pytest.mark.parametrize("protocol", KINDS)
def test_a_new_member_resumes_where_the_last_one_left(cluster, topic, join, protocol):
    for number in range(2):
        write_round(cluster, topic, number)
        member = join(CONFLUENT, protocol)
        member.wait_for_records(PARTITIONS)
        member.finish()
        assert read_by([member]) == rounds(number)


@pytest.mark.parametrize("protocol", KINDS)
def test_a_group_keeps_its_members_and_commits_when_its_coordinator_is_killed(
    cluster, topic, join, protocol
):
    members = [join(JAVA, protocol), join(CONFLUENT, protocol)]
    before = wait_until_shared(cluster, topic, members, [1, 2])
    pass_round(cluster, topic, members, 0)

    coordinator = coordinator_of(cluster, topic)
    cluster.brokers[coordinator].kill()
    assert committed_offsets(cluster, topic) == dict.fromkeys(range(PARTITIONS), 1)
    pass_round(cluster, topic, members, 1)
    cluster.restart(coordinator)

    after = wait_until_shared(cluster, topic, members, [1, 2])
    assert {each["id"] for each in after["members"]} == {each["id"] for each in before["members"]}
    assert read_by(members) == rounds(0, 1)


@pytest.mark.parametrize("protocol", KINDS)
def test_a_static_member_restarts_without_a_rebalance(cluster, topic, join, protocol):
    stayer, leaver = (join(JAVA, protocol, instance=each, session=60_000) for each in "ab")
    before = wait_until_shared(cluster, topic, [stayer, leaver], [1, 2])
    pass_round(cluster, topic, [stayer, leaver], 0)
    held, changes = leaver.partitions, stayer.changes

    leaver.finish()
    returner = join(JAVA, protocol, instance="b", session=60_000)
    after = wait_until_shared(cluster, topic, [stayer, returner], [1, 2])
    pass_round(cluster, topic, [stayer, returner], 1)
    assert read_by([returner]) == rounds(1, partitions=held)
    assert stayer.changes == changes
    assert after["epoch"] == before["epoch"]


def test_a_pattern_takes_the_topics_that_match_it_now_and_later(cluster, name):
    def create_with_record(suffix):
        cluster.create_topic(f"{name}-{suffix}", "1:2:3")
        cluster.chiplog("produce", f"{name}-{suffix}", stdin=f"{suffix}\n")

    create_with_record("1")
    create_with_record("1x")
    with JAVA.join(cluster, rf"{name}-\d", "consumer", group=name, is_pattern=True) as member:
        member.wait_for_records(1)
        create_with_record("2")
        member.wait_for_records(2)
        read = {each["topic"] for each in describe_group(cluster, name)["partitions"]}
        member.finish()
    assert [each["value"] for each in member.records] == ["1", "2"]
    assert read == {f"{name}-1", f"{name}-2"}


def partitions_by_reader(described):
    readers = {each["id"]: set() for each in described["members"]}
    for each in described["partitions"]:
        readers[each["member"]].add(each["partition"])
    return sorted(readers.values(), key=len)


def test_the_native_consumer_shares_a_group_with_kafkas(cluster, topic, join):
    java = join(JAVA, "consumer")
    wait_until_shared(cluster, topic, [java], [3])
    with JsonProcess(cluster.command_line("consume", topic, "--group", topic, "--json")) as native:

        def is_shared():
            counts = [each["partition_count"] for each in describe_group(cluster, topic)["members"]]
            return sorted(counts) == [1, 2] and len(java.partitions) == 2

        wait_for("a partition to move", is_shared)
        write_round(cluster, topic, 0)
        wait_until_committed(cluster, topic, 1)
        rest = set(range(PARTITIONS)) - java.partitions
        assert partitions_by_reader(describe_group(cluster, topic)) == [rest, java.partitions]
        native.wait_for_lines(1)
        assert positions(native.lines) == rounds(0, partitions=rest)
        assert read_by([java]) == rounds(0, partitions=java.partitions)


def test_the_native_tool_shows_who_reads_each_partition_in_a_classic_group(cluster, topic, join):
    members = [join(CONFLUENT, "classic") for _ in range(2)]
    described = wait_until_shared(cluster, topic, members, [1, 2])
    assert partitions_by_reader(described) == sorted((m.partitions for m in members), key=len)
