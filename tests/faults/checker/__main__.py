"""Prints the verdict on a history, and exits 1 if it has anomalies."""

import argparse
import sys
from pathlib import Path

from checker import history, judge, report
from checker.facts import Facts

parser = argparse.ArgumentParser(prog="tests/faults/check", description=__doc__)
parser.add_argument("history", type=Path)
path = parser.parse_args().history
try:
    facts = Facts(history.load(path))
except (OSError, ValueError) as error:
    parser.error(f"cannot read {path}: {error}")
anomalies = judge(facts)
print(*report.summary(facts), *report.verdict(anomalies), sep="\n")
sys.exit(1 if anomalies else 0)
