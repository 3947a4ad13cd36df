"""One run, from the start of the brokers to the reading of their files."""

import subprocess
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path

from checker.history import Failure, Plan, Recorder
from harness import CHIPLOG
from harness.cluster import Cluster
from harness.groups import QUICK_GROUPS
from runner.machines import Machines
from runner.nemesis import SHARD_COUNTS, Nemesis
from runner.plan import NODES, SESSION_S, Round
from runner.workload import PARTITIONS, PRODUCERS, READERS, Workload

# Short times and small files, so that a few seconds hold failovers, hand-backs and rolls.
SETTINGS = {
    # Only the run's own namespaces reach it.
    "unsafe.unauthenticated.listeners": "controller",
    "broker.session.timeout.ms": int(SESSION_S * 1000),
    "replica.lag.time.max.ms": int(SESSION_S * 1500),
    "auto.leader.rebalance.enable": "true",
    "leader.imbalance.check.interval.seconds": 2,
    **QUICK_GROUPS,
    "transaction.state.log.num.partitions": 3,
    "log.segment.bytes": 1 << 20,
    "log.dir.reserve.bytes": 0,
}


def record_run(
    directory: Path, history: Recorder, seed: int, rounds: list[Round], as_root: bool
) -> None:
    faults = [step.kind.name for each in rounds for step in each.steps]
    history.add(Plan(seed, faults, PARTITIONS, list(PRODUCERS), READERS))
    try:
        with ExitStack() as ending:
            run(directory, history, seed, rounds, as_root, ending)
    except (OSError, AssertionError, subprocess.SubprocessError) as error:
        history.add(Failure(str(error)))
    # A signal may have overtaken the abort.
    for log in sorted(directory.glob("broker-*.log")):
        for line in log.read_text().splitlines():
            if "panicked" in line:
                history.add(Failure(f"{log.name}: {line}"))


def run(
    directory: Path,
    history: Recorder,
    seed: int,
    rounds: list[Round],
    as_root: bool,
    ending: ExitStack,
) -> None:
    machines = Machines(directory, NODES) if as_root else None
    hosts = machines.hosts if machines else {}
    cluster = ending.enter_context(Cluster.start(directory, SHARD_COUNTS, SETTINGS, hosts))
    workload = Workload(cluster, history, seed, ending)
    nemesis = Nemesis(cluster, machines, history, workload.stir)

    workload.wait_until_served()
    for number, each in enumerate(rounds, 1):
        if each.from_whole:
            cluster.wait_until_whole()
        # In the form of the brokers' logs.
        now = datetime.now(UTC).time().isoformat("milliseconds")
        print(f"{now} round {number} of {len(rounds)}: {each}", flush=True)
        nemesis.play(each.steps)
        workload.wait_until_served()
    workload.finish()

    for broker in cluster.brokers.values():
        broker.check_running()
        broker.stop()
    for node in NODES:
        log_dir = machines.disks[node].log_dir if machines else directory / f"data-{node}"
        subprocess.run([CHIPLOG, "log", "verify", log_dir], stdout=subprocess.DEVNULL, check=True)
        workload.read_replica(node, log_dir)
