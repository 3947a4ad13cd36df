"""Strikes three real brokers with faults under load, and judges what their clients saw."""

import argparse
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from checker.history import Recorder
from runner.machines import enter_own_namespaces, leave_mounts
from runner.plan import KINDS, Kind, make_plan
from runner.session import record_run

# The load of that many fills half of each disk.
MAX_FAULTS = 1000


def parse_arguments() -> tuple[argparse.Namespace, list[Kind]]:
    parser = argparse.ArgumentParser(prog="tests/faults/run", description=__doc__)
    add = parser.add_argument
    add("--faults", type=int, default=20, metavar="N", help=f"up to {MAX_FAULTS}; 20 by default")
    add("--seed", type=int, default=random.getrandbits(32), metavar="S", help="orders the faults")
    add("--only", metavar="KIND,...", help=f"some of {', '.join(kind.name for kind in KINDS)}")
    add("--root", action="store_true", help="adds the faults of networks and disks, as root")
    add("--keep", action="store_true", help="keeps the history and logs of a run that passes")
    arguments = parser.parse_args()
    if not 1 <= arguments.faults <= MAX_FAULTS:
        parser.error(f"--faults must be from 1 to {MAX_FAULTS}")
    kinds = {kind.name: kind for kind in KINDS if arguments.root or not kind.needs_root}
    names = arguments.only.split(",") if arguments.only else list(kinds)
    if unknown := [name for name in names if name not in kinds]:
        parser.error(f"{unknown[0]!r} is no fault, or needs --root: choose from {', '.join(kinds)}")
    if arguments.root:
        try:
            enter_own_namespaces()
        except PermissionError:
            parser.error("--root cannot make its namespaces: run it as root, or without --root")
    return arguments, [kinds[name] for name in names]


@contextmanager
def errors_in(path: Path) -> Iterator[None]:
    """The clients and commands complain of every fault."""
    original = os.dup(2)
    with path.open("a") as log:
        os.dup2(log.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(original, 2)


def main() -> int:
    arguments, kinds = parse_arguments()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    os.makedirs(os.environ["SCRATCH"], exist_ok=True)
    directory = Path(tempfile.mkdtemp(prefix="faults.", dir=os.environ["SCRATCH"]))
    history = directory / "history.jsonl"
    print(f"seed {arguments.seed}, in {directory}", flush=True)
    rounds = make_plan(arguments.seed, arguments.faults, kinds)
    try:
        with history.open("w") as file, errors_in(directory / "clients.log"):
            record_run(directory, Recorder(file), arguments.seed, rounds, arguments.root)
        status = subprocess.call([sys.executable, "-P", "-m", "checker", history])
        is_kept = arguments.keep or status != 0
    except KeyboardInterrupt:
        status, is_kept = 130, arguments.keep
    if is_kept:
        print(f"the history, the logs and the data are in {directory}")
    else:
        leave_mounts(directory)
        shutil.rmtree(directory)
    return status


sys.exit(main())
