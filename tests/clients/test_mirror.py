"""MirrorMaker 2 with the settings that are shipped, between a real Kafka and Chiplog."""

import re

import pytest

from differential.kafka_broker import running_kafka
from harness import SOURCES
from harness.process import Server, java, wait_for

SHIPPED = SOURCES / "../../examples/mm2.properties"
SETTINGS = ("min.insync.replicas=1", "retention.ms=123456789")
RECORDS = 100


@pytest.fixture(scope="module")
def real_kafka(tmp_path_factory):
    with running_kafka(tmp_path_factory.mktemp("kafka")) as address:
        yield address


@pytest.mark.parametrize("direction", ["in", "out"])
def test_topics_settings_and_offsets_are_mirrored(
    cluster, real_kafka, tools, name, tmp_path, direction
):
    old, new = (real_kafka, cluster.bootstrap)[:: 1 if direction == "in" else -1]

    def at(address, command):
        return tools.run(f"{command} --bootstrap-server {address}")

    def records(address):
        options = f"--from-beginning --max-messages {RECORDS} --timeout-ms 60000"
        lines = at(address, f"console-consumer --topic {name} {options}").splitlines()
        return [line for line in lines if re.fullmatch("[A-Z]{20}", line)]

    def has_offset():
        mirror.check_running()
        described = name in at(new, "consumer-groups --list").split() and at(
            new, f"consumer-groups --describe --group {name}"
        )
        return described and re.search(rf"{name} +0 +{RECORDS} +{RECORDS} +0", described)

    configs = " ".join(f"--config {setting}" for setting in SETTINGS)
    at(old, f"topics --create --topic {name} --partitions 1 {configs}")
    load = f"--num-records {RECORDS} --record-size 20 --throughput -1"
    at(old, f"producer-perf-test --topic {name} {load}")
    at(old, f"consumer-groups --group {name} --topic {name} --reset-offsets --to-latest --execute")

    own = {"old.bootstrap.servers": old, "new.bootstrap.servers": new}
    own |= {"old->new.topics": name, "old->new.groups": name}
    file = tmp_path / "mm2.properties"
    file.write_text(SHIPPED.read_text() + "".join(f"{k} = {v}\n" for k, v in own.items()))
    main_class = "org.apache.kafka.connect.mirror.MirrorMaker"
    mirror = Server(java(main_class, str(file)), tmp_path / "mirror.log")
    try:
        wait_for("the group's offset", has_offset)
    finally:
        mirror.kill()
        print(mirror.log.read_text())

    assert len(records(old)) == RECORDS and records(new) == records(old)
    described = at(new, f"topics --describe --topic {name}")
    assert all(setting in described for setting in SETTINGS), described
    assert f"ReplicationFactor: {3 if direction == 'in' else 1}" in described
