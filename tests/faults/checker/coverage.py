"""The run meant something: the faults met writes, and the cluster served again after each."""

from collections import Counter
from collections.abc import Iterator
from itertools import product

from checker.facts import Anomaly, Facts


def every_planned_fault_came_and_went(facts: Facts) -> Iterator[Anomaly]:
    struck = Counter(strike.fault.kind for strike in facts.strikes)
    if missing := Counter(facts.plan.faults) - struck:
        yield Anomaly("incomplete", f"these faults never came: {dict(missing)}")
    for strike in facts.in_force:
        yield Anomaly("incomplete", f"{strike.fault} was never healed")


def each_kind_of_fault_met_writes(facts: Facts) -> Iterator[Anomaly]:
    idle = {strike.fault.kind for strike in facts.strikes}
    idle -= {strike.fault.kind for strike in facts.strikes if strike.in_flight}
    for kind in sorted(idle):
        yield Anomaly("idle", f"no write was in flight at any {kind}")


def everyone_is_served_between_faults(facts: Facts) -> Iterator[Anomaly]:
    """Before the first and after the last too."""
    everyone = set(product(facts.plan.producers, range(facts.plan.partitions)))
    for calm in facts.calms:
        if starved := sorted(everyone - calm.served):
            yield Anomaly("unavailable", f"no ack in the calm from {calm.since} s for {starved}")


CHECKS = (
    every_planned_fault_came_and_went,
    each_kind_of_fault_met_writes,
    everyone_is_served_between_faults,
)
