"""A history, indexed for the checks."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from checker.history import (
    Ack,
    Copies,
    Entry,
    Failure,
    Fault,
    Heal,
    Plan,
    Read,
    Refusal,
    Send,
    Unknown,
)

Outcome = Ack | Refusal | Unknown


class Anomaly(NamedTuple):
    kind: str
    detail: str


@dataclass(slots=True)
class Write:
    send: Send
    # Its place among all sends.
    rank: int
    sent_at: float
    # More than one is an anomaly, and so is none.
    outcomes: list[Outcome] = field(default_factory=list)


@dataclass
class Strike:
    fault: Fault
    at: float
    is_overlapping: bool
    in_flight: int
    # Of the writes that were unanswered at some time while it was in force.
    longest_wait: float = 0


@dataclass
class Calm:
    """A time with no fault in force."""

    since: float
    first_rank: int
    # The producers and partitions with a write that was both sent and acked in it.
    served: set[tuple[str, int]] = field(default_factory=set)


class Facts:
    def __init__(self, entries: Iterable[Entry]) -> None:
        entries = iter(entries)
        _, plan = next(entries, (0, None))
        if not isinstance(plan, Plan):
            raise ValueError("it does not begin with a plan")
        self.plan, self.duration = plan, 0.0
        self.writes: dict[str, Write] = {}
        self.acks: list[Ack] = []
        self.reads: dict[tuple[str, int], list[Read]] = defaultdict(list)
        self.copies: list[Copies] = []
        self.failures: list[str] = []
        self.strikes: list[Strike] = []
        self.calms = [Calm(0, 0)]
        self.in_force: list[Strike] = []
        # The writes without an outcome, each with the faults that it has met.
        self._unanswered: dict[str, list[Strike]] = {}
        for self.duration, event in entries:
            match event:
                case Read():
                    self.reads[event.reader, event.partition].append(event)
                case Send() if event.key not in self.writes:
                    self.writes[event.key] = Write(event, len(self.writes), self.duration)
                    self._unanswered[event.key] = list(self.in_force)
                case Ack() | Refusal() | Unknown() if event.key in self.writes:
                    self._conclude(self.writes[event.key], event)
                case Copies():
                    self.copies.append(event)
                case Fault():
                    self._strike(event)
                case Heal() if self.in_force:
                    self.in_force.pop()
                    if not self.in_force:
                        self.calms.append(Calm(self.duration, len(self.writes)))
                case Failure():
                    self.failures.append(event.what)
                case _:
                    raise ValueError(f"{event} does not fit what came before it")

    def _conclude(self, write: Write, outcome: Outcome) -> None:
        write.outcomes.append(outcome)
        for strike in self._unanswered.pop(outcome.key, []):
            strike.longest_wait = max(strike.longest_wait, self.duration - write.sent_at)
        if isinstance(outcome, Ack):
            self.acks.append(outcome)
            if not self.in_force and write.rank >= self.calms[-1].first_rank:
                self.calms[-1].served.add((write.send.producer, write.send.partition))

    def _strike(self, fault: Fault) -> None:
        strike = Strike(fault, self.duration, bool(self.in_force), len(self._unanswered))
        self.strikes.append(strike)
        self.in_force.append(strike)
        for met in self._unanswered.values():
            met.append(strike)

    def all_reads(self) -> Iterable[Read]:
        return (read for reads in self.reads.values() for read in reads)
