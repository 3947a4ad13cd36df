"""Records to send, and ways to compare them."""

from collections.abc import Iterable, Sequence

from harness import Json

PARTITIONS = 3
FIRST_TIMESTAMP = 1_700_000_000_000
CONTENT = ("partition", "key", "value", "headers", "timestamp")

# Some clients send a batch uncompressed unless compression shrinks it, so every record has this.
PADDING = "pad " * 100


def record(
    partition: int | None,
    key: str | None,
    value: str | None,
    headers: Iterable[tuple[str, str]] = (),
    timestamp: int = FIRST_TIMESTAMP,
) -> Json:
    listed = [{"key": name, "value": text} for name, text in headers]
    return dict(zip(CONTENT, (partition, key, value, listed, timestamp), strict=True))


def varied(with_empty: bool) -> list[Json]:
    """Every shape of record for each partition, with timestamps that rise and fall."""
    repeated = [("trace", "1"), ("trace", "2"), ("unit", "°C")]
    shapes: list[tuple[str | None, str | None, list[tuple[str, str]]]] = [
        *((f"key {number}", f"{number} {PADDING}", []) for number in range(20)),
        (None, f"no key {PADDING}", []),
        (f"no value {PADDING}", None, []),
        ("clé", f"größe ✓ {PADDING}", repeated),
        ("large", PADDING * 200, repeated),
    ]
    if with_empty:
        shapes += [("", "", [("padding", PADDING), ("empty", "")])]
        shapes += [("", None, [("padding", PADDING)])]
    return [
        record(partition, *shape, timestamp=FIRST_TIMESTAMP + (index * 7 % 11) * 1000 + partition)
        for index, shape in enumerate(shapes)
        for partition in range(PARTITIONS)
    ]


def numbered(numbers: range) -> list[Json]:
    """Records that differ in their keys, for each partition in turn."""
    return [record(number % PARTITIONS, str(number), PADDING) for number in numbers]


def by_partition(records: Iterable[Json], fields: Sequence[str] | None = None) -> list[Json]:
    """Keeps the order within each partition, which is the only one that counts."""
    ordered = sorted(records, key=lambda each: each["partition"])
    return [{field: each[field] for field in fields or each} for each in ordered]


def positions(records: Iterable[Json]) -> list[tuple[int, int]]:
    return sorted((each["partition"], each["offset"]) for each in records)
