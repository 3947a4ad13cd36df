"""Reads from the follower in the consumer's rack."""

import pytest

from harness.clients import CONSUMERS
from harness.cluster import RACKS
from harness.traffic import bytes_sent

LEADER, FOLLOWER = 1, 3
RECORDS, RECORD_BYTES = 100, 10_000


@pytest.mark.parametrize(
    ("rack", "source"), [(RACKS[FOLLOWER], FOLLOWER), ("nowhere", LEADER)], ids=["near", "far"]
)
@pytest.mark.parametrize("client", CONSUMERS, ids=str)
def test_records_come_from_the_replica_in_the_rack_or_else_the_leader(
    cluster, name, client, rack, source
):
    cluster.create_topic(name, "1:2:3")
    cluster.chiplog("produce", name, stdin=f"{'x' * RECORD_BYTES}\n" * RECORDS)

    with client.start("consume", cluster, topic=name, partitions=1, rack=rack) as consumer:
        consumer.wait_for_lines(RECORDS)
        sent = {node: bytes_sent(broker) for node, broker in cluster.brokers.items()}
        assert consumer.finish() == cluster.records(name)

    assert cluster.leaders(name) == [LEADER]
    assert sent.pop(source) >= RECORDS * RECORD_BYTES
    assert max(sent.values()) < RECORDS * RECORD_BYTES / 10
