"""Consumers on a compacted topic, whose offsets have gaps."""

import pytest

from harness.clients import CONFLUENT, JAVA
from harness.process import wait_for


@pytest.mark.parametrize("client", [JAVA, CONFLUENT], ids=str)
def test_a_consumer_reads_across_the_gaps(cluster, name, client):
    settings = ["cleanup.policy=compact", "max.compaction.lag.ms=500"]
    options = ["--replica-assignment", "1:2:3", *(f"--config={each}" for each in settings)]
    cluster.chiplog("topic", "create", name, *options)
    wait_for("the topic to spread", lambda: cluster.is_listed_everywhere(name))
    # Batches that lose all, their first and last, all again, and nothing.
    for keys, codec in [("ab", "none"), ("acdb", "zstd"), ("ab", "gzip"), ("ab", "lz4")]:
        lines = "".join(f"{key}:{codec}\n" for key in keys)
        cluster.chiplog(
            "produce", name, "--key-separator", ":", "--compression", codec, stdin=lines
        )
    kept = [(3, "c"), (4, "d"), (8, "a"), (9, "b")]
    wait_for("a compaction", lambda: len(cluster.records(name)) == len(kept))

    read = client.consume(cluster, name, len(kept))
    assert [(each["offset"], each["key"]) for each in read] == kept
    assert read == cluster.records(name)
