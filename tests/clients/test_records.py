"""Each client's records, as it and the native protocol read them."""

import time

import pytest

from harness.clients import CLIENTS, JAVA
from harness.records import CONTENT, PADDING, by_partition, positions, record, varied
from harness.wire import stored_codecs

CLIENTS_AND_CODECS = [
    pytest.param(client, codec, marks=[pytest.mark.smoke] if codec == client.codecs[-1] else [])
    for client in CLIENTS
    for codec in client.codecs
]


@pytest.mark.parametrize(("client", "codec"), CLIENTS_AND_CODECS, ids=str)
def test_records_come_back_as_they_were_sent(cluster, topic, client, codec):
    sent, began_ms = varied(with_empty=not client.writes_lines), time.time_ns() // 10**6
    acks = client.produce(cluster, topic, sent, codec)

    stored = cluster.records(topic)
    fields = [field for field in CONTENT if field != "timestamp" or not client.writes_lines]
    assert by_partition(stored, fields) == by_partition(sent, fields)
    if client.writes_lines:
        assert all(began_ms <= each["timestamp"] <= time.time() * 1000 for each in stored)
    assert positions(acks) == positions(stored)
    for partition, leader in enumerate(cluster.leaders(topic)):
        assert stored_codecs(cluster.brokers[leader].address, topic, partition) == {codec}
    assert by_partition(client.consume(cluster, topic, len(sent))) == by_partition(stored)


@pytest.mark.parametrize("client", CLIENTS, ids=str)
def test_a_client_reads_what_the_native_protocol_wrote(cluster, topic, client):
    expected = []
    for index, codec in enumerate(client.codecs):
        partition, timestamp, headers = index % 3, 1000 - index, [("by", "us"), ("by", codec)]
        options = ["--partition", partition, "--compression", codec, "--timestamp", timestamp]
        options += ["--key-separator", ":", *(f"--header={k}={v}" for k, v in headers)]
        cluster.chiplog("produce", topic, *options, stdin=f"clé:{PADDING}\nno key\nempty:\n")
        for key, value in [("clé", PADDING), (None, "no key"), ("empty", "")]:
            expected.append(record(partition, key, value, headers, timestamp))

    read = client.consume(cluster, topic, len(expected))
    assert by_partition(read, CONTENT) == by_partition(expected)


@pytest.mark.parametrize("partitions", [7, 12])
def test_a_key_goes_to_the_same_partition_as_with_java(cluster, name, partitions):
    cluster.create_topic(name, ",".join(str(1 + index % 3) for index in range(partitions)))
    # Of every length modulo four, and with bytes that Java takes as negative.
    keys = ["", *(f"{'é' * (number % 3)}{'k' * (number % 5)}{number}" for number in range(300))]
    JAVA.produce(cluster, name, [record(None, key, "java") for key in keys])
    lines = "".join(f"{key}:native\n" for key in keys)
    cluster.chiplog("produce", name, "--key-separator", ":", stdin=lines)

    placed = {"java": {}, "native": {}}
    for each in cluster.records(name):
        placed[each["value"]][each["key"]] = each["partition"]
    assert placed["native"] == placed["java"]
    assert set(placed["java"]) == set(keys)
    assert set(placed["java"].values()) == set(range(partitions))
