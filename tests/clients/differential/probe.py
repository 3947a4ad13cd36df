"""Puts one version of one API to one broker, and keeps what it answers."""

from typing import Any, NamedTuple
from uuid import UUID

from harness import Json
from harness.process import wait_for
from harness.wire import Connection

TIMEOUT_MS = 60_000
UNKNOWN_ID = UUID(int=0xC0FFEE)
CLOSED = {"connection": "closed"}


class Node(NamedTuple):
    address: str
    # Of a second listener, with SASL.
    login_address: str = ""


class Probe:
    def __init__(self, node: Node, api: str, version: int) -> None:
        self.address, self.login_address = node
        self.api, self.version = api, version
        self.connection = Connection(self.address)
        self.replies: dict[str, Json] = {}
        self.topic_ids: dict[str, UUID] = {}
        self.member_names: dict[str, str] = {}

    def ask(self, case: str, /, **fields: Any) -> Json:
        """Sends the API under test. Its reply is compared."""
        return self.ask_raw(case, self.connection.encode(self.api, self.version, **fields))

    def ask_raw(self, case: str, frame: bytes, reply_version: int | None = None) -> Json:
        try:
            self.connection.send(frame)
            version = self.version if reply_version is None else reply_version
            reply = self.connection.receive(self.api, version)
        except ConnectionError:
            self.connect(self.address)
            reply = CLOSED
        self.note(case, reply)
        return reply

    def connect(self, address: str) -> None:
        self.connection.close()
        self.connection = Connection(address)

    def note(self, case: str, observed: Json) -> None:
        """Adds an effect to what is compared."""
        assert case not in self.replies
        self.replies[case] = observed

    def name(self, suffix: str) -> str:
        return f"{self.api}-{self.version}-{suffix}"

    def own(self, topics: list[Json], field: str = "name") -> list[Json]:
        """Leaves out those of other probes."""
        return [topic for topic in topics if topic[field].startswith(self.name(""))]

    def create_topic(self, suffix: str, partitions: int = 1, configs: Json | None = None) -> str:
        name = self.name(suffix)
        listed = [{"name": key, "value": value} for key, value in (configs or {}).items()]
        topic = {"name": name, "num_partitions": partitions, "replication_factor": 1}
        topics = [{**topic, "configs": listed}]
        reply = self.connection.ask("CreateTopics", 7, topics=topics, timeout_ms=TIMEOUT_MS)
        [made] = reply["topics"]
        assert made["error_code"] == 0, made
        self.topic_ids[name] = made["topic_id"]
        self.wait_until_led(name, partitions)
        return name

    def wait_until_led(self, topic: str, partitions: int = 1) -> None:
        """Kafka answers a change before its broker has acted on it."""
        ends = [{"partition_index": index, "timestamp": -1} for index in range(partitions)]

        def is_led() -> bool:
            topics = [{"name": topic, "partitions": ends}]
            reply = self.connection.ask("ListOffsets", 6, replica_id=-1, topics=topics)
            return not any(each["error_code"] for each in reply["topics"][0]["partitions"])

        wait_for(f"a leader of {topic}", is_led)

    def settle(self) -> None:
        """Returns once every earlier change shows, since changes are applied in order."""
        self.create_topic(f"marker-{len(self.topic_ids)}")

    def append(self, topic: str, *batches: bytes, partition: int = 0) -> None:
        for records in batches:
            data = [{"name": topic, "partition_data": [{"index": partition, "records": records}]}]
            reply = self.connection.ask(
                "Produce", 9, acks=-1, timeout_ms=TIMEOUT_MS, topic_data=data
            )
            assert reply["responses"][0]["partition_responses"][0]["error_code"] == 0, reply

    def trim(self, topic: str, offset: int, partition: int = 0) -> None:
        topics = [{"name": topic, "partitions": [{"partition_index": partition, "offset": offset}]}]
        reply = self.connection.ask("DeleteRecords", 2, topics=topics, timeout_ms=TIMEOUT_MS)
        assert reply["topics"][0]["partitions"][0]["low_watermark"] == offset, reply
