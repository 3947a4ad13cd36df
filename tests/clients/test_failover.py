"""Each client through the SIGKILL of a leader that has replicated a write and not answered it."""

from contextlib import ExitStack

import pytest

from harness.clients import CLIENTS
from harness.process import wait_for
from harness.records import PARTITIONS, by_partition, numbered, positions
from harness.wire import committed_batches, stored_bytes

STEP = 30


class Load:
    """Sends while it waits, since some drivers see their acknowledgements only as they send."""

    def __init__(self, producer):
        self.producer, self.sent = producer, []

    def send_until(self, what, condition):
        def send_and_check():
            records = numbered(range(len(self.sent), len(self.sent) + STEP))
            self.producer.send(records)
            self.sent += records
            return condition()

        wait_for(what, send_and_check)

    def send_until_new_records_are_acked(self):
        first_new = len(self.sent) // PARTITIONS

        def acked_partitions():
            return {ack["partition"] for ack in self.producer.lines if ack["offset"] >= first_new}

        self.send_until("acks from all partitions", lambda: len(acked_partitions()) == PARTITIONS)


def has_uncommitted_records(follower, leader, topic):
    return any(
        stored_bytes(follower.address, topic, partition)
        > len(committed_batches(leader.address, topic, partition))
        for partition in range(PARTITIONS)
    )


@pytest.mark.parametrize("client", CLIENTS, ids=str)
def test_nothing_is_lost_or_doubled_when_a_leader_is_killed(cluster, name, client):
    # Each broker takes its turn as the leader, and so each count of shards.
    replicas = [1 + (CLIENTS.index(client) + step) % 3 for step in range(3)]
    leader, heir, laggard = (cluster.brokers[node] for node in replicas)
    cluster.create_topic(name, ",".join([":".join(map(str, replicas))] * PARTITIONS))

    with ExitStack() as running:
        producer = client.start("produce", cluster, topic=name, codec=client.codecs[-1])
        load, consumer = Load(running.enter_context(producer)), None
        load.send_until_new_records_are_acked()
        if client.can_assign:
            consumer = client.start("consume", cluster, topic=name, partitions=PARTITIONS)
            running.enter_context(consumer).wait_for_lines(1)

        # The producer must send again what the next leader already has.
        with laggard.paused():
            load.send_until("a held write", lambda: has_uncommitted_records(heir, leader, name))
            leader.kill()
        load.send_until_new_records_are_acked()
        acks = producer.finish()
        assert replicas[0] not in cluster.leaders(name)
        cluster.restart(replicas[0])

        stored = cluster.records(name)
        if consumer:
            consumer.wait_for_lines(len(stored))
            assert by_partition(consumer.finish()) == by_partition(stored)

    assert len(set(positions(acks))) == len(acks) == len(load.sent)
    assert set(positions(acks)) <= set(positions(stored))
    if client.is_idempotent:
        assert by_partition(stored, ["key"]) == by_partition(load.sent, ["key"])
    else:
        assert {each["key"] for each in stored} == {each["key"] for each in load.sent}
