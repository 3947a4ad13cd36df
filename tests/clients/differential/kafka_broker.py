"""A real Kafka of one node."""

import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from harness.cluster import RACKS, listeners, write_properties
from harness.ports import lease_address
from harness.process import PATIENCE_S, Server, java, wait_for
from harness.wire import Connection

CLUSTER_ID = "ZGlmZmVyZW50aWFsLXRlcw"
# For both brokers.
COORDINATOR_SETTINGS = {
    "offsets.topic.num.partitions": 1,
    "offsets.topic.replication.factor": 1,
    "transaction.state.log.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "group.initial.rebalance.delay.ms": 0,
}


@contextmanager
def running_kafka(
    directory: Path,
    more_settings: Mapping[str, object] = COORDINATOR_SETTINGS,
    second_listener: str = "",
) -> Iterator[str]:
    """Gives its address."""
    address, controller = lease_address(), lease_address()
    settings = {
        "process.roles": "broker,controller",
        "node.id": 1,
        "broker.rack": RACKS[1],
        "log.dirs": directory / "data",
        "listeners": listeners(f"PLAINTEXT://{address}", second_listener, controller),
        "controller.listener.names": "CONTROLLER",
        "controller.quorum.voters": f"1@{controller}",
        "broker.session.timeout.ms": 60_000,
        "log.retention.ms": -1,
        # Or what a heartbeat is told would depend on when it arrives.
        "group.consumer.assignment.interval.ms": 0,
        "group.consumer.assignor.offload.enable": "false",
        **more_settings,
    }
    file = str(write_properties(directory / "server.properties", settings))
    formatting = java("kafka.tools.StorageTool", "format", "-t", CLUSTER_ID, "-c", file)
    subprocess.run(formatting, check=True, timeout=PATIENCE_S)
    server = Server(java("kafka.Kafka", file), directory / "kafka.log")

    def is_serving() -> bool:
        server.check_running()
        try:
            with Connection(address) as connection:
                # Its first block of producer ids is the last thing that it gets.
                return not connection.ask("InitProducerId", 4, transactional_id=None)["error_code"]
        except ConnectionError:
            return False

    try:
        wait_for("Kafka to start", is_serving)
        yield address
    finally:
        server.kill()
