"""What happened in a run, in order: an object a line, with `event`, `at` and the event's fields."""

import json
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, TextIO, get_args


class Plan(NamedTuple):
    """What the run sets out to do. `faults` has the kind of each."""

    seed: int
    faults: list[str]
    partitions: int
    producers: list[str]
    # Consumers, final reads and replicas' logs. Each must hold every record in the end.
    readers: list[str]


class Send(NamedTuple):
    """No two have the same key. `digest` stands for the value."""

    producer: str
    key: str
    partition: int
    digest: int


class Ack(NamedTuple):
    key: str
    partition: int
    # librdkafka has none for a record that only a later one's ack proves to be stored.
    offset: int | None


class Refusal(NamedTuple):
    """The client is sure that the record was not stored."""

    key: str
    error: str


class Unknown(NamedTuple):
    """The client has given up, and the record may or may not be stored."""

    key: str
    error: str


class Read(NamedTuple):
    reader: str
    partition: int
    offset: int
    key: str
    digest: int


class Copies(NamedTuple):
    """What a reader of committed records finds in the end, of inputs numbered from 0."""

    copier: str
    inputs: int
    values: list[int]


class Fault(NamedTuple):
    """Written once it has taken effect."""

    kind: str
    nodes: list[int]


class Heal(NamedTuple):
    """The latest fault that was in force is over."""

    kind: str


class Failure(NamedTuple):
    """A process that ended by itself, damaged files, or a wait that was given up."""

    what: str


Event = Plan | Send | Ack | Refusal | Unknown | Read | Copies | Fault | Heal | Failure
# With the seconds since the run began, which only reports use: the order is what counts.
Entry = tuple[float, Event]

EVENTS = {kind.__name__: kind for kind in get_args(Event)}


class Recorder:
    """Any thread may add to it."""

    def __init__(self, file: TextIO) -> None:
        self._file, self._lock, self._start = file, threading.Lock(), time.monotonic()

    def add(self, event: Event) -> None:
        with self._lock:
            at = round(time.monotonic() - self._start, 3)
            line = json.dumps({"at": at, "event": type(event).__name__, **event._asdict()})
            self._file.write(f"{line}\n")


def load(path: Path) -> Iterator[Entry]:
    with path.open() as file:
        for number, line in enumerate(file, 1):
            try:
                fields = json.loads(line)
                yield fields.pop("at"), EVENTS[fields.pop("event")](**fields)
            except (ValueError, LookupError, TypeError, AttributeError) as error:
                raise ValueError(f"line {number} is not an event: {error!r}") from error
