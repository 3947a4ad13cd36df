"""A broker that is given the settings file of a Kafka installation."""

import time

from harness.clients import JAVA
from harness.cluster import Broker, Cluster, write_properties
from harness.ports import lease_address
from harness.records import CONTENT, by_partition, record


def test_the_keys_of_kafkas_stock_file_start_a_broker_for_its_clients(tmp_path):
    address, controller = lease_address(), lease_address()
    protocols = ["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"]
    protocol_map = ["CONTROLLER:PLAINTEXT", *(f"{each}:{each}" for each in protocols)]
    settings = {
        "process.roles": "broker,controller",
        "node.id": 1,
        "controller.quorum.bootstrap.servers": controller,
        "listeners": f"PLAINTEXT://{address},CONTROLLER://{controller}",
        "inter.broker.listener.name": "PLAINTEXT",
        "advertised.listeners": f"PLAINTEXT://{address},CONTROLLER://{controller}".replace(
            "127.0.0.1", "localhost"
        ),
        "controller.listener.names": "CONTROLLER",
        "listener.security.protocol.map": ",".join(protocol_map),
        "num.network.threads": 3,
        "num.io.threads": 8,
        "socket.send.buffer.bytes": 102400,
        "socket.receive.buffer.bytes": 102400,
        "socket.request.max.bytes": 104857600,
        "log.dirs": tmp_path / "kraft-combined-logs",
        "num.partitions": 1,
        "num.recovery.threads.per.data.dir": 1,
        "offsets.topic.replication.factor": 1,
        "share.coordinator.state.topic.replication.factor": 1,
        "share.coordinator.state.topic.min.isr": 1,
        "transaction.state.log.replication.factor": 1,
        "transaction.state.log.min.isr": 1,
        "log.retention.hours": 168,
        "log.segment.bytes": 1073741824,
        "log.retention.check.interval.ms": 300000,
    }
    file = write_properties(tmp_path / "server.properties", settings)
    with Cluster(tmp_path, {1: Broker(file, address, shards=1)}) as cluster:
        # Recent, since the file keeps records for a week.
        sent = [record(0, "key", "to a topic that nobody made", timestamp=int(time.time() * 1000))]
        JAVA.produce(cluster, "quickstart-events", sent)
        assert by_partition(JAVA.consume(cluster, "quickstart-events", 1), CONTENT) == sent
