"""Single requests at any version, encoded by kafka-python from Kafka's own schemas."""

import socket
from typing import Any, Self

from kafka.protocol import admin, consumer, metadata, producer, sasl
from kafka.protocol.api_message import ApiMessage
from kafka.record import MemoryRecords

from harness import CODECS, Json
from harness.newer_messages import NEWER_APIS, newer_messages
from harness.process import PATIENCE_S

FAMILIES = (admin, consumer, metadata, producer, sasl)


def message_class(name: str) -> Any:
    if name.startswith(NEWER_APIS):
        return newer_messages()[name]
    return next(getattr(family, name) for family in FAMILIES if hasattr(family, name))


def _build(kind: Any, fields: Json, **version: int) -> Any:
    """Dictionaries become structures. A field that the version lacks is not encoded."""

    def convert(name: str, value: Any) -> Any:
        field = kind.fields[name]
        if value is not None and field.is_struct_array():
            return [_build(field.data_class, each) for each in value]
        return _build(field.data_class, value) if isinstance(value, dict) else value

    return kind(**{name: convert(name, value) for name, value in fields.items()}, **version)


class Connection:
    def __init__(self, address: str) -> None:
        host, port = address.split(":")
        self._socket = socket.create_connection((host, int(port)), PATIENCE_S)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._replies = self._socket.makefile("rb")
        self._correlation = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._replies.close()
        self._socket.close()

    def encode(self, api: str, version: int, /, **fields: Any) -> bytes:
        self._correlation += 1
        request = _build(message_class(f"{api}Request"), fields, version=version)
        request.with_header(self._correlation)
        return bytes(request.encode(header=True))

    def send(self, frame: bytes) -> None:
        self._socket.sendall(len(frame).to_bytes(4) + frame)

    def receive(self, api: str, version: int) -> Json:
        """The reply to the latest request. Raises ConnectionError if the broker hangs up."""
        if not (length := self._replies.read(4)):
            raise ConnectionResetError("the broker has closed the connection")
        frame = self._replies.read(int.from_bytes(length))
        # The plain decoder, since that of ApiVersions takes any error to be in version 0.
        reply = ApiMessage.decode.__func__(
            message_class(f"{api}Response"), frame, version=version, header=True
        )
        assert reply.header.correlation_id == self._correlation
        decoded: Json = reply.to_dict(json=False)
        return decoded

    def ask(self, api: str, version: int, /, **fields: Any) -> Json:
        self.send(self.encode(api, version, **fields))
        return self.receive(api, version)


def committed_batches(leader: str, topic: str, partition: int) -> bytes:
    """All those of a short partition, which a broker serves as it stores them."""
    wanted = [{"partition": partition, "partition_max_bytes": 1 << 23}]
    with Connection(leader) as connection:
        reply = connection.ask("Fetch", 12, topics=[{"topic": topic, "partitions": wanted}])
    [fetched] = reply["responses"][0]["partitions"]
    assert fetched["error_code"] == 0, fetched
    return bytes(fetched["records"])


def stored_codecs(leader: str, topic: str, partition: int) -> set[str]:
    batches = MemoryRecords(committed_batches(leader, topic, partition))
    return {CODECS[batch.compression_type] for batch in batches}


def stored_bytes(replica: str, topic: str, partition: int) -> int:
    """Whether or not they are committed."""
    with Connection(replica) as connection:
        asked = [{"topic": topic, "partitions": [partition]}]
        [directory] = connection.ask("DescribeLogDirs", 4, topics=asked)["results"]
    return int(directory["topics"][0]["partitions"][0]["partition_size"])
