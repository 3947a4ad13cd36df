"""Record batches, whole and damaged."""

from collections.abc import Sequence

from kafka.record.default_records import DefaultRecordBatchBuilder
from kafka.record.util import calc_crc32c

from harness import CODECS

# The position and size of a header's fields.
FIELDS = {
    "base_offset": (0, 8),
    "length": (8, 4),
    "leader_epoch": (12, 4),
    "magic": (16, 1),
    "crc": (17, 4),
    "attributes": (21, 2),
    "last_offset_delta": (23, 4),
    "max_timestamp": (35, 8),
    "record_count": (57, 4),
}
CHECKED_FROM = FIELDS["attributes"][0]


def batch(
    times: Sequence[int] = (1000,),
    codec: str = "none",
    producer: tuple[int, int, int] = (-1, -1, -1),
    value: bytes = b"value " * 20,
) -> bytes:
    """A record for each time. The producer is its id, epoch and sequence."""
    builder = DefaultRecordBatchBuilder(2, CODECS.index(codec), False, *producer, 1 << 24)
    for offset, time in enumerate(times):
        builder.append(offset, time, b"key", value, [("header", b"1")])
    return bytes(builder.build())


def altered(original: bytes, **fields: int) -> bytes:
    """The checksum is made right again, unless it is one of the fields."""
    data = bytearray(original)
    for name, value in fields.items():
        start, size = FIELDS[name]
        data[start : start + size] = value.to_bytes(size, signed=value < 0)
    if "crc" in fields:
        return bytes(data)
    return altered(bytes(data), crc=calc_crc32c(bytes(data[CHECKED_FROM:])))
