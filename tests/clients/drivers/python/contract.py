"""What the Python drivers share. docs/testing.md has the contract."""

import json
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

Json = dict[str, Any]

_output_lock = threading.Lock()


def run(*commands: Callable[[Json], None]) -> None:
    _, name, options = sys.argv
    {command.__name__: command for command in commands}[name](json.loads(options))


def input_records() -> Iterator[Json]:
    return map(json.loads, sys.stdin)


def input_end() -> threading.Event:
    ended = threading.Event()

    def watch() -> None:
        sys.stdin.read()
        ended.set()

    threading.Thread(target=watch, daemon=True).start()
    return ended


def encoded(text: str | None) -> bytes | None:
    return None if text is None else text.encode()


def decoded(data: bytes | None) -> str | None:
    return None if data is None else data.decode()


def header_pairs(record: Json) -> list[tuple[str, Any]]:
    return [(header["key"], header["value"].encode()) for header in record["headers"]]


def header_objects(pairs: Iterable[Any] | None) -> list[Json]:
    return [{"key": key, "value": decoded(value)} for key, value in pairs or []]


def emit(**fields: object) -> None:
    with _output_lock:
        print(json.dumps(fields), flush=True)
