"""Nothing is lost, doubled, reordered or made up."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import chain

from checker.facts import Anomaly, Facts, Write
from checker.history import Ack, Read, Refusal

# A partition, an offset, and the key of the record there.
Placement = tuple[int, int, str]


@cache
def placements(facts: Facts) -> list[Placement]:
    """Every claim that any ack or read makes about the log, in the log's order."""
    claims: Iterator[Ack | Read] = chain(facts.acks, facts.all_reads())
    return sorted({(it.partition, it.offset, it.key) for it in claims if it.offset is not None})


def each_offset_has_one_record(facts: Facts) -> Iterator[Anomaly]:
    keys: dict[tuple[int, int], str] = {}
    for partition, offset, key in placements(facts):
        if (other := keys.setdefault((partition, offset), key)) != key:
            yield Anomaly("conflict", f"{partition}@{offset} holds both {other} and {key}")


def each_record_has_one_offset(facts: Facts) -> Iterator[Anomaly]:
    places: dict[str, str] = {}
    for partition, offset, key in placements(facts):
        if (other := places.setdefault(key, here := f"{partition}@{offset}")) != here:
            yield Anomaly("duplicate", f"{key} is at both {other} and {here}")


def each_reader_ends_with_every_record(facts: Facts) -> Iterator[Anomaly]:
    """A record that was read is as committed as one that was acked."""
    acked = {ack.key for ack in facts.acks}
    for key in sorted(acked - {key for _, _, key in placements(facts)}):
        yield Anomaly("lost", f"{key} was acked with no offset, and nobody has read it")
    expected = defaultdict(list)
    for partition, offset, key in placements(facts):
        expected[partition].append((offset, key))
    for partition, records in expected.items():
        lacking = defaultdict(list)
        for reader in facts.plan.readers:
            held = {(read.offset, read.key) for read in facts.reads.get((reader, partition), [])}
            for record in records:
                if record not in held:
                    lacking[record].append(reader)
        for (offset, key), readers in sorted(lacking.items()):
            kind = "lost" if key in acked else "divergent"
            yield Anomaly(kind, f"{key} at {partition}@{offset} is not in {', '.join(readers)}")


def only_what_was_sent_is_read(facts: Facts) -> Iterator[Anomaly]:
    for read in facts.all_reads():
        if (write := facts.writes.get(read.key)) is None:
            yield Anomaly("never-sent", str(read))
        elif (read.partition, read.digest) != (write.send.partition, write.send.digest):
            yield Anomaly("altered", f"{read} is not {write.send}")
        elif write.outcomes and isinstance(write.outcomes[0], Refusal):
            yield Anomaly("refused-but-read", f"{read} after {write.outcomes[0]}")


def readers_take_each_offset_in_turn(facts: Facts) -> Iterator[Anomaly]:
    for reads in facts.reads.values():
        expected = 0
        for read in reads:
            if read.offset != expected:
                kind = "skip" if read.offset > expected else "reversal"
                yield Anomaly(kind, f"{read} in place of offset {expected}")
            expected = read.offset + 1


def each_producers_records_are_in_order(facts: Facts) -> Iterator[Anomaly]:
    latest: dict[tuple[str, int], Write] = {}
    for partition, offset, key in placements(facts):
        if write := facts.writes.get(key):
            before = latest.get((write.send.producer, partition), write)
            if before.rank > write.rank:
                detail = f"{key} at {partition}@{offset} was sent before {before.send.key}"
                yield Anomaly("reordered", detail)
            latest[write.send.producer, partition] = write


def each_send_has_one_outcome(facts: Facts) -> Iterator[Anomaly]:
    for write in facts.writes.values():
        if not write.outcomes:
            yield Anomaly("unanswered", str(write.send))
        elif len(write.outcomes) > 1:
            yield Anomaly("answered-twice", str(write.outcomes))


def each_input_is_copied_once(facts: Facts) -> Iterator[Anomaly]:
    for copier, inputs, values in facts.copies:
        expected, found = Counter(range(inputs)), Counter(values)
        yield from (Anomaly("lost", f"{copier} has no copy of {it}") for it in expected - found)
        yield from (Anomaly("duplicate", f"{copier} has an extra {it}") for it in found - expected)


def nothing_failed_by_itself(facts: Facts) -> Iterator[Anomaly]:
    return (Anomaly("failure", what) for what in facts.failures)


CHECKS = (
    nothing_failed_by_itself,
    each_offset_has_one_record,
    each_record_has_one_offset,
    each_reader_ends_with_every_record,
    only_what_was_sent_is_read,
    readers_take_each_offset_in_turn,
    each_producers_records_are_in_order,
    each_send_has_one_outcome,
    each_input_is_copied_once,
)
