#!/usr/bin/env python3
"""Runs the workloads of docs/performance.md, each on fresh brokers of one shard.

    bench/measure.py [--turns 3] [--seconds 30] [--dir DIR] [WORKLOAD]...

W5 stands for all rows that begin with W5-, and so on. `saturation` takes ten times
--seconds, and runs only when named. Prints a JSON object for each turn. Nothing
else should run meanwhile.
"""

import argparse
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
CHIPLOG = os.environ.get("CHIPLOG", str(ROOT / "target/release/chiplog"))
NEEDED_FREE_BYTES = 40 << 30
# For the rows at a fixed rate.
LITTLE_FREE_BYTES = 4 << 30
START_PATIENCE_S = 30
WARMUP_S = 5

Figures = dict[str, Any]

LOADS = {
    "W1-2k": "--partitions 16 --rate 2000",
    "W1": "--partitions 16 --rate 10000",
    "W2-1k": "--partitions 1000 --rate 10000",
    "W2-10k": "--partitions 10000 --rate 10000",
    "W3": "--partitions 16 --rate max",
    "W4": "--partitions 1000 --rate max --record-bytes 100 --spread key"
    " --producers 100",
}
# With the number of brokers, which is the replication factor too.
CLUSTER_LOADS = {
    "W5-1": (3, "--partitions 1 --rate 200"),
    "W5-100": (3, "--partitions 100 --rate 5000"),
    "W6": (3, "--partitions 100 --rate max"),
    "W7-10": (2, "--partitions 10 --rate 5000"),
    "W7-1k": (2, "--partitions 1000 --rate 5000"),
}
# The signal, and whether it goes to the controller's broker.
FAILOVERS = {
    f"F4-{ending.name[3:].lower()}{suffix}": (ending, bool(suffix))
    for suffix in ("", "-controller")
    for ending in (signal.SIGKILL, signal.SIGTERM, signal.SIGSTOP)
}
BULKY = {"W3", "W4", "W6", "F2-F3", "saturation"}


def unused_addresses(count: int) -> list[str]:
    with ExitStack() as held:
        sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
        return [f"127.0.0.1:{held.enter_context(s).getsockname()[1]}" for s in sockets]


def wait_until(what: str, holds: Callable[[], bool], pause_s: float) -> None:
    deadline = time.monotonic() + START_PATIENCE_S
    while not holds():
        if time.monotonic() > deadline:
            sys.exit(f"gave up waiting until {what}")
        time.sleep(pause_s)


class Broker:
    def __init__(self, directory: Path, address: str, settings: dict[str, str]) -> None:
        self.address = address
        self.log = directory.with_suffix(".log")
        settings = settings | {
            "log.dirs": str(directory),
            "cores": "1",
            "native.listeners": f"PLAINTEXT://{address}",
        }
        directory.mkdir()
        self.overrides = [
            f"--override={key}={value}" for key, value in settings.items()
        ]
        self.process: subprocess.Popen[bytes] | None = None

    def spawn(self) -> None:
        with self.log.open("wb") as log:
            command = [CHIPLOG, "serve", *self.overrides]
            self.process = subprocess.Popen(command, stderr=log)

    def is_serving(self) -> bool:
        assert self.process is not None
        if self.process.poll() is not None:
            sys.exit("a broker ended: try `chiplog doctor`")
        return b"serving on" in self.log.read_bytes()

    def start(self) -> None:
        """Returns once it says that it serves."""
        self.spawn()
        wait_until("the broker serves", self.is_serving, 0.001)

    def kill(self) -> None:
        if self.process is not None:
            self.process.kill()
            self.process.wait()
            self.process = None

    def run(self, command: str) -> str:
        arguments = [CHIPLOG, *command.split(), "--bootstrap", self.address]
        done = subprocess.run(arguments, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            sys.exit(f"`chiplog {command}` failed:\n{done.stderr}")
        return done.stdout

    def proc(self, name: str) -> Path:
        assert self.process is not None
        return Path("/proc", str(self.process.pid), name)

    def cpu_seconds(self) -> float:
        fields = self.proc("stat").read_text().rsplit(")", 1)[1].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def footprint(self) -> Figures:
        resident_pages = int(self.proc("statm").read_text().split()[1])
        return {
            "memory_mb": round(resident_pages * os.sysconf("SC_PAGE_SIZE") / 1e6),
            "open_files": len(list(self.proc("fd").iterdir())),
        }

    def limits(self) -> Figures:
        """The floor and the disk's limit. The broker must not be running."""
        command = [CHIPLOG, "doctor", "--json", *self.overrides]
        output = subprocess.run(command, capture_output=True, check=False).stdout
        findings = [json.loads(line) for line in output.splitlines()]
        probes = [finding for finding in findings if len(finding) > 3]
        return {
            p["check"]: {k: v for k, v in p.items() if not isinstance(v, str)}
            for p in probes
        }


class Cluster:
    """Brokers from node id 1 up, all voters, and unpinned if there are several."""

    def __init__(self, directory: str, size: int, settings: dict[str, str]) -> None:
        addresses = unused_addresses(3 * size)
        natives, admins, peers = addresses[::3], addresses[1::3], addresses[2::3]
        voters = ",".join(f"{node}@{peer}" for node, peer in enumerate(peers, 1))
        self.brokers = []
        for place in range(size):
            own = {
                "node.id": str(place + 1),
                "admin.listener": admins[place],
                "listeners": f"CONTROLLER://{peers[place]}",
                "controller.listener.names": "CONTROLLER",
                "controller.quorum.voters": voters,
                "cores.pin": "true" if size == 1 else "false",
            }
            path = Path(directory, f"broker-{place + 1}")
            self.brokers.append(Broker(path, natives[place], own | settings))
        self.run = self.brokers[0].run

    def start(self) -> None:
        for broker in self.brokers:
            broker.spawn()
        wait_until("all brokers are live", self.is_whole, 0.05)
        # Lets the journal's first pass end, which a new broker makes once.
        time.sleep(2)

    def is_whole(self) -> bool:
        if not all(broker.is_serving() for broker in self.brokers):
            return False
        status = self.status()
        live = [broker for broker in status["brokers"] if broker["state"] == "live"]
        return status["controller"] is not None and len(live) == len(self.brokers)

    def status(self) -> Figures:
        status: Figures = json.loads(self.run("cluster status --json"))
        return status

    def changes(self) -> Figures:
        """Running totals over the partitions of the load."""
        partitions = json.loads(self.run("topic describe load --json"))["partitions"]
        elections = sum(partition["leader_epoch"] for partition in partitions)
        changes = sum(partition["version"] for partition in partitions)
        return {"leader_changes": elections, "isr_changes": changes - elections}

    def bench(self, flags: str, warmup_s: int, seconds: int) -> str:
        return (
            f"bench --json --topic load --replication-factor {len(self.brokers)}"
            f" --warmup {warmup_s}s --duration {seconds}s {flags}"
        )

    def cpu_seconds(self) -> float:
        return sum(broker.cpu_seconds() for broker in self.brokers)

    def footprint(self) -> Figures:
        """Of all brokers together."""
        each = [broker.footprint() for broker in self.brokers]
        return {key: sum(figures[key] for figures in each) for key in each[0]}

    def kill(self) -> None:
        for broker in self.brokers:
            broker.kill()


def seconds_of(work: Callable[[], object]) -> float:
    began = time.monotonic()
    work()
    return round(time.monotonic() - began, 3)


def load(cluster: Cluster, flags: str, seconds: int) -> Figures:
    if "--rate 2000" in flags:
        # So that it goes round the journal twice, as the others do.
        seconds = seconds * 7 // 3
    cluster.start()
    changes_before: Figures = {}
    if len(cluster.brokers) > 1:
        # Makes the topic, which itself counts as a change to each partition.
        cluster.run(cluster.bench(f"{flags} --consumers 0", 0, 1))
        changes_before = cluster.changes()
    cpu_before = cluster.cpu_seconds()
    figures: Figures = json.loads(cluster.run(cluster.bench(flags, WARMUP_S, seconds)))
    record_bytes = 100 if "--record-bytes 100" in flags else 1024
    cpu_seconds = cluster.cpu_seconds() - cpu_before
    figures["broker_cores"] = round(cpu_seconds / (WARMUP_S + seconds), 2)
    figures["cpu_s_per_gb"] = round(
        cpu_seconds / (figures["acked"] * record_bytes / 1e9), 2
    )
    figures |= cluster.footprint()
    changes = cluster.changes() if changes_before else {}
    return figures | {key: changes[key] - changes_before[key] for key in changes}


def saturation(cluster: Cluster, seconds: int) -> Figures:
    # Retention keeps it from filling the disk.
    flags = f"{CLUSTER_LOADS['W6'][1]} --config retention.bytes={32 << 20}"
    return load(cluster, f"{flags} --config segment.bytes={16 << 20}", seconds * 10)


def failover(
    cluster: Cluster, ending: signal.Signals, hits_controller: bool, seconds: int
) -> Figures:
    """The load of W5-100, with a signal to one broker a second after the warm-up."""
    cluster.start()
    controller = cluster.status()["controller"]
    node = controller if hits_controller else controller % len(cluster.brokers) + 1
    victim = cluster.brokers[node - 1].process
    assert victim is not None
    command = cluster.bench(CLUSTER_LOADS["W5-100"][1], 2, max(2, min(seconds, 8)))
    bootstrap = ",".join(broker.address for broker in cluster.brokers)
    arguments = [CHIPLOG, *command.split(), "--bootstrap", bootstrap]
    pipe = subprocess.PIPE
    with subprocess.Popen(arguments, stdout=pipe, stderr=pipe, text=True) as bench:
        assert bench.stdout is not None and bench.stderr is not None
        before = ""
        for line in bench.stderr:
            before += line
            if "commit lag" in line:
                victim.send_signal(ending)
                break
        after, report = bench.stderr.read(), bench.stdout.read()
    if bench.returncode != 0 or "commit lag" not in before:
        sys.exit(f"`chiplog {command}` failed:\n{before}{after}{report}")
    figures: Figures = json.loads(report)
    longest_s = round(figures["commit_lag_us"]["max"] / 1e6, 3)
    return {"longest_commit_lag_s": longest_s} | figures


def empty(broker: Broker) -> Figures:
    def first_topic() -> None:
        broker.start()
        broker.run("topic create first")

    seconds = seconds_of(first_topic)
    time.sleep(2)
    return {"first_topic_s": seconds} | broker.footprint()


def restart(broker: Broker) -> float:
    def until_it_answers() -> None:
        broker.start()
        broker.run("consume idle --partition 9999 --count 1 --json")

    broker.kill()
    return seconds_of(until_it_answers)


def idle_and_restarts(broker: Broker) -> Figures:
    write = (
        "bench --topic idle --partitions 10000 --rate 10000 --warmup 0s --duration 10s"
    )
    broker.start()
    broker.run(write)
    # Past the checkpoints that follow the last write.
    time.sleep(45)
    cpu_before = broker.cpu_seconds()
    time.sleep(20)
    figures = {"idle_cpu_percent": round((broker.cpu_seconds() - cpu_before) * 5, 2)}
    figures |= broker.footprint()
    figures["restart_idle_s"] = restart(broker)
    broker.run(write)
    figures["restart_busy_s"] = restart(broker)
    stored_bytes = 0
    while stored_bytes < 10e9:
        bulk = "bench --json --topic bulk --rate max --warmup 0s --duration 5s"
        stored_bytes += json.loads(broker.run(bulk))["acked"] * 1024
    broker.run(write)
    figures["restart_busy_10gb_s"] = restart(broker)
    return figures


def cpu_ticks() -> tuple[int, int]:
    """The machine's stolen and total ticks."""
    ticks = [int(field) for field in Path("/proc/stat").read_text().split()[1:9]]
    return ticks[7], sum(ticks)


def new_cluster(name: str, directory: str, seconds: int) -> Cluster:
    if name.startswith("W7"):
        # Small enough to be gone round twice, as far as its least size allows.
        written_mib = 5000 * (WARMUP_S + seconds) // 1024
        journal_mib = max(16, min(256, written_mib // 2 // 16 * 16))
        return Cluster(directory, 2, {"journal.bytes": str(journal_mib << 20)})
    if name == "saturation":
        return Cluster(directory, 3, {"log.retention.check.interval.ms": "5000"})
    return Cluster(
        directory, 3 if name in CLUSTER_LOADS or name in FAILOVERS else 1, {}
    )


def measure(name: str, cluster: Cluster, seconds: int) -> Figures:
    if name == "F1":
        return empty(cluster.brokers[0])
    if name == "F2-F3":
        return idle_and_restarts(cluster.brokers[0])
    if name == "saturation":
        return saturation(cluster, seconds)
    if name in FAILOVERS:
        return failover(cluster, *FAILOVERS[name], seconds)
    flags = LOADS[name] if name in LOADS else CLUSTER_LOADS[name][1]
    return load(cluster, flags, seconds)


def turn(name: str, parent: str, seconds: int) -> Figures:
    with tempfile.TemporaryDirectory(dir=parent) as directory:
        cluster = new_cluster(name, directory, seconds)
        # A failover takes far longer than anything that the probe would show.
        limits = {} if name in FAILOVERS else cluster.brokers[0].limits()
        stolen_before, total_before = cpu_ticks()
        try:
            figures = measure(name, cluster, seconds)
        except SystemExit:
            for broker in cluster.brokers:
                if broker.log.exists():
                    print(broker.log.read_text()[-4000:], file=sys.stderr)
            raise
        finally:
            cluster.kill()
        stolen, total = cpu_ticks()
    os.sync()
    steal_percent = round(100 * (stolen - stolen_before) / (total - total_before), 1)
    return {"workload": name, "steal_percent": steal_percent} | figures | limits


def main() -> None:
    usual = [*LOADS, *CLUSTER_LOADS, "F1", "F2-F3", *FAILOVERS]
    names = [*usual, "saturation"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "workloads", nargs="*", metavar="WORKLOAD", help=", ".join(names)
    )
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--seconds", type=int, default=30)
    parser.add_argument(
        "--dir", default=str(ROOT / "target"), help="on the disk to measure"
    )
    args = parser.parse_args()
    rows = [] if args.workloads else usual
    for wanted in args.workloads:
        group = [name for name in names if name.startswith(f"{wanted}-")]
        if wanted not in names and not group:
            parser.error(f"no such workload: {wanted}")
        rows += [wanted] if wanted in names else group
    needed_bytes = NEEDED_FREE_BYTES if BULKY & set(rows) else LITTLE_FREE_BYTES
    if shutil.disk_usage(args.dir).free < needed_bytes:
        sys.exit(f"{args.dir} needs {needed_bytes >> 30} GiB free")
    for _ in range(args.turns):
        for name in rows:
            print(json.dumps(turn(name, args.dir, args.seconds)), flush=True)


if __name__ == "__main__":
    main()
