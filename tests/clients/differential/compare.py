"""Finds where two replies differ, apart from what no two clusters share."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple
from uuid import UUID

from kafka.record import MemoryRecords

from differential.probe import UNKNOWN_ID, Probe
from harness import Json

ABSENT = "(absent)"
# Entries are matched by these, since Kafka answers in the order of its hash tables.
IDENTITIES = (
    *("name", "topic", "resource_name", "key", "api_key", "topic_id"),
    *("index", "partition", "partition_index", "partition_id", "group_id", "member_id", "user"),
)
FREE_TEXT = ("error_message", "batch_index_error_message")
# Of these, only whether there is a value is compared.
ARBITRARY = (
    *("cluster_id", "session_id", "producer_id", "log_append_time_ms"),
    *("log_dir", "total_bytes", "usable_bytes", "documentation"),
    *("last_timestamp", "transaction_start_time_ms"),
)
# What a coordinator makes up for a member ends with a UUID, in either of its spellings.
MADE_UP_ID = re.compile(r"[0-9a-f-]{32,36}$|^[\w-]{22}$")


class Difference(NamedTuple):
    case: str
    path: str
    kafka: object
    chiplog: object


def normalised(probe: Probe, field: str, value: Any) -> Any:
    if isinstance(value, dict):
        kept = {key: each for key, each in value.items() if key not in FREE_TEXT}
        return {key: normalised(probe, key, each) for key, each in kept.items()}
    if isinstance(value, list):
        if field == "members":
            # Made-up ids are numbered as they are met, and Kafka's order depends on them.
            value = sorted(value, key=lambda each: bytes(each.get("metadata") or b""))
        entries = [normalised(probe, field, each) for each in value]
        return by_identity(entries) if all(isinstance(e, dict) for e in entries) else entries
    if isinstance(value, UUID) and value != UNKNOWN_ID:
        names = (name for name, known in probe.topic_ids.items() if known == value)
        return f"the id of {next(names, 'a new topic')}"
    if field == "records" and value is not None:
        # Kafka may end with part of a batch, which clients ignore.
        return bytes(value[: MemoryRecords(bytes(value)).valid_bytes()]).hex()
    if field in ("member_id", "leader") and isinstance(value, str) and MADE_UP_ID.search(value):
        return probe.member_names.setdefault(value, f"member {len(probe.member_names)}")
    if field == "port" and f"127.0.0.1:{value}" in (probe.address, probe.login_address):
        return "its own"
    if field == "producer_id" and value >= 0:
        return "some"
    if field in ARBITRARY and value not in (None, "", 0, -1):
        return "some"
    return value


def by_identity(entries: list[Json]) -> Json:
    keyed, seen = {}, Counter[str]()
    for entry in entries:
        name = next((str(entry[key]) for key in IDENTITIES if entry.get(key) is not None), "")
        seen[name] += 1
        keyed[f"[{name}]" + "+" * (seen[name] - 1)] = entry
    return keyed


def _differences(case: str, path: str, kafka: object, chiplog: object) -> Iterator[Difference]:
    if isinstance(kafka, dict) and isinstance(chiplog, dict):
        if ("connection" in kafka) == ("connection" in chiplog):
            for key in {**kafka, **chiplog}:
                inner = f"{path}{key}" if key.startswith("[") or not path else f"{path}.{key}"
                yield from _differences(
                    case, inner, kafka.get(key, ABSENT), chiplog.get(key, ABSENT)
                )
            return
    if kafka != chiplog:
        yield Difference(case, path, kafka, chiplog)


def differences(kafka: Probe, chiplog: Probe) -> Iterator[Difference]:
    assert list(kafka.replies) == list(chiplog.replies)
    for case in kafka.replies:
        replies = (normalised(probe, "", probe.replies[case]) for probe in (kafka, chiplog))
        yield from _differences(case, "", *replies)
