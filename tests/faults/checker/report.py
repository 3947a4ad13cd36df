"""The lines that describe a history and its verdict."""

from collections import Counter
from collections.abc import Iterator
from statistics import median

from checker.facts import Anomaly, Facts

EXAMPLES = 5


def summary(facts: Facts) -> Iterator[str]:
    yield f"{'fault':<20}{'times':>7}{'with writes in flight':>23}{'longest wait, median':>22}"
    for kind in sorted({strike.fault.kind for strike in facts.strikes}):
        strikes = [strike for strike in facts.strikes if strike.fault.kind == kind]
        busy = sum(strike.in_flight > 0 for strike in strikes)
        wait = median(strike.longest_wait for strike in strikes)
        yield f"{kind:<20}{len(strikes):>7}{busy:>23}{wait:>20.1f} s"

    yield f"\n{'producer':<20}{'acked':>10}{'refused':>10}{'unknown':>10}"
    counts = Counter(
        (write.send.producer, type(outcome).__name__)
        for write in facts.writes.values()
        for outcome in write.outcomes
    )
    for producer in facts.plan.producers:
        cells = (f"{counts[producer, outcome]:>10}" for outcome in ("Ack", "Refusal", "Unknown"))
        yield f"{producer:<20}{''.join(cells)}"
    for copies in facts.copies:
        yield f"{copies.copier:<20}{len(copies.values):>10} copies, each in a transaction"

    overlapping = sum(strike.is_overlapping for strike in facts.strikes)
    yield (
        f"\nseed {facts.plan.seed}: {len(facts.strikes)} faults, {overlapping} of them during "
        f"another; {len(facts.acks)} records acked; {sum(map(len, facts.reads.values()))} reads "
        f"by {len(facts.plan.readers)} readers; {facts.duration:.0f} s"
    )


def verdict(anomalies: list[Anomaly]) -> Iterator[str]:
    if not anomalies:
        yield "no anomalies"
    elif any(anomaly.kind == "failure" for anomaly in anomalies):
        yield "A failure ends a run before its final reads, so what is missing may follow from it."
    for kind, count in Counter(anomaly.kind for anomaly in anomalies).items():
        yield f"ANOMALY {kind}: {count}"
        yield from [f"  {each.detail}" for each in anomalies if each.kind == kind][:EXAMPLES]
