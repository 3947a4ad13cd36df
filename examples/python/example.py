"""Creates a topic, produces and consumes, with nothing but flatc's output.

flatc --python --gen-object-api --gen-onefile net/schema/native.fbs
PYTHONPATH=. python examples/python/example.py [HOST:PORT]
"""

import socket
import struct
import sys
from typing import Any

import flatbuffers  # type: ignore[import-untyped, import-not-found, unused-ignore]
import native_generated as wire  # type: ignore[import-not-found, unused-ignore]

VERSION = 1
ANY_SHARD = 0xFFFF
TOPIC = "greetings"


class BrokerError(Exception):
    """The broker refused a request, or one partition's part of it."""

    def __init__(self, code: int, message: bytes) -> None:
        super().__init__(f"{message.decode()} (error {code})")
        self.code = code


def checked(table: Any) -> Any:
    """Raises if a table has an error field that says anything but Success."""
    if getattr(table, "error", wire.ErrorCode.Success) != wire.ErrorCode.Success:
        raise BrokerError(table.error, table.message or b"")
    return table


class Connection:
    """Sends one request at a time, so it needs no correlation ids."""

    def __init__(self, stream: socket.socket) -> None:
        self.stream = stream
        self.reader = stream.makefile("rb")
        stream.sendall(struct.pack("<4sHH", b"CHIP", VERSION, ANY_SHARD))
        self.hello = self.receive()

    def call(self, kind: int, body: Any) -> Any:
        builder = flatbuffers.Builder()
        builder.Finish(wire.ClientFrameT(bodyType=kind, body=body).Pack(builder))
        message = builder.Output()
        self.stream.sendall(
            struct.pack("<II", 4 + len(message), len(message)) + message
        )
        return self.receive()

    def receive(self) -> Any:
        rest_size, message_size = struct.unpack("<II", self.read(8))
        message = self.read(rest_size - 4)[:message_size]
        return checked(wire.ServerFrameT.InitFromPackedBuf(message).body)

    def read(self, size: int) -> bytes:
        data = self.reader.read(size)
        if len(data) < size:
            raise ConnectionError("the broker closed the connection")
        return data


def first_partition(broker: Connection) -> Any:
    try:
        broker.call(wire.ClientBody.CreateTopic, wire.CreateTopicT(TOPIC, partitions=1))
    except BrokerError as error:
        if error.code != wire.ErrorCode.TopicAlreadyExists:
            raise
    metadata = broker.call(wire.ClientBody.Metadata, wire.MetadataT(topics=[TOPIC]))
    return wire.PartitionIdT(topic=checked(metadata.topics[0]).id, index=0)


def produce(broker: Connection, partition: Any, values: dict[str, str]) -> int:
    """Returns the first record's offset, once all are on disk."""
    records = [
        wire.RecordT(key=k.encode(), value=v.encode()) for k, v in values.items()
    ]
    request = wire.ProduceT(appends=[wire.AppendT(partition, records=records)])
    return int(checked(broker.call(wire.ClientBody.Produce, request).results[0]).offset)


def consume(broker: Connection, partition: Any, offset: int) -> None:
    """Prints the records from this offset to the end."""
    while True:
        request = wire.FetchT(reads=[wire.ReadT(partition, offset)], plain=True)
        result = checked(broker.call(wire.ClientBody.Fetch, request).results[0])
        for record in result.records:
            # A reply begins with a whole batch, which may hold earlier records.
            if record.offset >= offset:
                print(
                    record.offset,
                    bytes(record.key).decode(),
                    bytes(record.value).decode(),
                )
                offset = record.offset + 1
        if offset >= result.highWatermark:
            return


def main() -> None:
    address = sys.argv[1] if len(sys.argv) > 1 else "127.0.0.1:9192"
    host, _, port = address.rpartition(":")
    with socket.create_connection((host.strip("[]"), int(port)), timeout=30) as stream:
        broker = Connection(stream)
        partition = first_partition(broker)
        offset = produce(broker, partition, {"en": "hello", "de": "grüß dich"})
        consume(broker, partition, offset)


if __name__ == "__main__":
    main()
