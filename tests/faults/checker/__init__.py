"""Judges a history. It sees nothing else of a run, and needs only the standard library."""

from checker import coverage, safety
from checker.facts import Anomaly, Facts

CHECKS = (*safety.CHECKS, *coverage.CHECKS)


def judge(facts: Facts) -> list[Anomaly]:
    return [anomaly for check in CHECKS for anomaly in check(facts)]
