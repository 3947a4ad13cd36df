"""Each client through the SIGKILL of a leader that has its writes in hand."""

from contextlib import ExitStack

import pytest

from harness.clients import CLIENTS
from harness.process import wait_for
from harness.records import PARTITIONS, by_partition, numbered, positions

STEP = 30


@pytest.mark.parametrize("client", CLIENTS, ids=str)
def test_nothing_is_lost_or_doubled_when_a_leader_is_killed(cluster, topic, client):
    # Each broker takes its turn, and so each count of shards.
    victim = cluster.leaders(topic)[CLIENTS.index(client) % PARTITIONS]
    sent = []
    with ExitStack() as running:
        producer = running.enter_context(
            client.start("produce", cluster, topic=topic, codec=client.codecs[-1])
        )
        consumer = client.can_assign and running.enter_context(
            client.start("consume", cluster, topic=topic, partitions=PARTITIONS)
        )

        def send_more():
            records = numbered(range(len(sent), len(sent) + STEP))
            producer.send(records)
            sent.extend(records)

        def keep_sending_until_all_partitions_pass(count):
            # Some drivers see their acknowledgements only as they send.
            def has_passed():
                send_more()
                acked = {ack["partition"] for ack in producer.lines if ack["offset"] >= count}
                return len(acked) == PARTITIONS

            wait_for("acknowledgements from every partition", has_passed)

        keep_sending_until_all_partitions_pass(STEP)
        if consumer:
            consumer.wait_for_lines(STEP)
        send_more()
        cluster.brokers[victim].kill()
        keep_sending_until_all_partitions_pass(len(sent) // PARTITIONS + STEP)
        acks = producer.finish()
        assert victim not in cluster.leaders(topic)
        cluster.restart(victim)

        stored = cluster.records(topic)
        if consumer:
            consumer.wait_for_lines(len(stored))
            assert by_partition(consumer.finish()) == by_partition(stored)

    assert len(set(positions(acks))) == len(acks) == len(sent)
    assert set(positions(acks)) <= set(positions(stored))
    if client.is_idempotent:
        assert by_partition(stored, ["key"]) == by_partition(sent, ["key"])
    else:
        assert {each["key"] for each in stored} == {each["key"] for each in sent}
