"""The clients under test, each behind a driver with the same command line."""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass

from harness import CODECS, INSTALLED, SOURCES, Json
from harness.cluster import Cluster
from harness.groups import INTERVAL_MS, SESSION_MS, Member
from harness.process import JsonProcess, java


@dataclass(frozen=True)
class Client:
    name: str
    driver: list[str]
    codecs: tuple[str, ...] = CODECS
    is_idempotent: bool = True
    can_assign: bool = True
    # It reads lines, so it sets no timestamps and cannot tell empty from null.
    writes_lines: bool = False
    # "classic" is with its default assignor, and "cooperative" is classic too.
    protocols: tuple[str, ...] = ("classic",)
    is_native: bool = False

    def __str__(self) -> str:
        return self.name

    def _command_line(self, command: str, cluster: Cluster, options: Json) -> list[str]:
        bootstrap = cluster.native_bootstrap if self.is_native else cluster.bootstrap
        return [*self.driver, command, json.dumps({"bootstrap": bootstrap, **options})]

    def start(
        self,
        command: str,
        cluster: Cluster,
        on_line: Callable[[Json], None] | None = None,
        **options: object,
    ) -> JsonProcess:
        return JsonProcess(self._command_line(command, cluster, options), on_line)

    def join(self, cluster: Cluster, topic: str, protocol: str, **options: object) -> Member:
        """Unless the options say otherwise, the group has the topic's name."""
        usual = {"group": topic, "session": SESSION_MS, "interval": INTERVAL_MS}
        options = {"topic": topic, "protocol": protocol, **usual, **options}
        return Member(self._command_line("join", cluster, options))

    def produce(
        self, cluster: Cluster, topic: str, records: list[Json], codec: str = "none"
    ) -> list[Json]:
        """Returns the acknowledgements."""
        with self.start("produce", cluster, topic=topic, codec=codec) as producer:
            producer.send(records)
            return producer.finish()

    def consume(self, cluster: Cluster, topic: str, count: int, **options: object) -> list[Json]:
        """Reads every partition from its start, until it has `count` records."""
        if not self.can_assign:
            with self.join(cluster, topic, "classic") as member:
                member.wait_for_records(count)
                member.finish()
                return member.records
        partitions = len(cluster.leaders(topic))
        options |= {"topic": topic, "partitions": partitions}
        with self.start("consume", cluster, None, **options) as consumer:
            consumer.wait_for_lines(count)
            return consumer.finish()


def python(script: str) -> list[str]:
    return [sys.executable, f"{SOURCES}/drivers/python/{script}"]


def node(script: str) -> list[str]:
    modules = f"NODE_PATH={INSTALLED}/node/node_modules"
    return ["env", modules, "node", f"{SOURCES}/drivers/{script}"]


EVERY_PROTOCOL = ("classic", "cooperative", "consumer")
JAVA = Client("java", java("Driver"), protocols=EVERY_PROTOCOL)
CONFLUENT = Client("confluent-kafka", python("confluent_driver.py"), protocols=EVERY_PROTOCOL)
FRANZ_GO = Client("franz-go", [f"{INSTALLED}/go/franz-go"], protocols=("classic", "consumer"))
NATIVE = Client("native", [f"{INSTALLED.parent}/debug/examples/driver"], is_native=True)
TRANSACTIONAL = [JAVA, CONFLUENT, FRANZ_GO, NATIVE]
CLIENTS = [
    JAVA,
    CONFLUENT,
    Client("kcat", python("kcat_driver.py"), writes_lines=True),
    Client("kafka-python", python("kafka_python_driver.py")),
    FRANZ_GO,
    Client("sarama", [f"{INSTALLED}/go/sarama"], is_idempotent=False),
    Client("kafkajs", node("kafkajs/driver.js"), codecs=("none", "gzip"), can_assign=False),
]
CONSUMERS = [client for client in CLIENTS if client.can_assign]
