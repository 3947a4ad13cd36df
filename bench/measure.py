#!/usr/bin/env python3
"""Runs the workloads of docs/performance.md, each against a fresh broker of one shard.

    bench/measure.py [--turns 3] [--seconds 30] [--dir DIR] [WORKLOAD]...

Prints a JSON object for each turn. Nothing else should run meanwhile.
"""

import argparse
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
CHIPLOG = os.environ.get("CHIPLOG", str(ROOT / "target/release/chiplog"))
NEEDED_FREE_BYTES = 40 << 30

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


class Broker:
    def __init__(self, directory: str) -> None:
        with socket.create_server(("127.0.0.1", 0)) as unused:
            self.address = f"127.0.0.1:{unused.getsockname()[1]}"
        with socket.create_server(("127.0.0.1", 0)) as unused:
            admin = f"127.0.0.1:{unused.getsockname()[1]}"
        settings = {
            "log.dirs": directory,
            "cores": "1",
            "native.listeners": f"PLAINTEXT://{self.address}",
            "admin.listener": admin,
        }
        self.overrides = [
            f"--override={key}={value}" for key, value in settings.items()
        ]
        self.process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        """Returns once it says that it serves."""
        self.process = subprocess.Popen(
            [CHIPLOG, "serve", *self.overrides], stderr=subprocess.PIPE
        )
        assert self.process.stderr is not None
        if not any(b"serving on" in line for line in self.process.stderr):
            sys.exit("the broker did not start: try `chiplog doctor`")

    def kill(self) -> None:
        if self.process is not None:
            self.process.kill()
            self.process.communicate()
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


def seconds_of(work: Callable[[], object]) -> float:
    began = time.monotonic()
    work()
    return round(time.monotonic() - began, 3)


def load(broker: Broker, flags: str, seconds: int) -> Figures:
    if "--rate 2000" in flags:
        # So that it goes round the journal twice, as the others do.
        seconds = seconds * 7 // 3
    broker.start()
    # Lets the journal's first pass end, which a new broker makes once.
    time.sleep(2)
    cpu_before = broker.cpu_seconds()
    command = f"bench --json --topic load --warmup 5s --duration {seconds}s {flags}"
    figures: Figures = json.loads(broker.run(command))
    record_bytes = 100 if "--record-bytes 100" in flags else 1024
    cpu_seconds = broker.cpu_seconds() - cpu_before
    figures["broker_cores"] = round(cpu_seconds / (5 + seconds), 2)
    figures["cpu_s_per_gb"] = round(
        cpu_seconds / (figures["acked"] * record_bytes / 1e9), 2
    )
    return figures | broker.footprint()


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


def turn(name: str, parent: str, seconds: int) -> Figures:
    with tempfile.TemporaryDirectory(dir=parent) as directory:
        broker = Broker(directory)
        limits = broker.limits()
        stolen_before, total_before = cpu_ticks()
        try:
            if name == "F1":
                figures = empty(broker)
            elif name == "F2-F3":
                figures = idle_and_restarts(broker)
            else:
                figures = load(broker, LOADS[name], seconds)
        finally:
            broker.kill()
        stolen, total = cpu_ticks()
    os.sync()
    steal_percent = round(100 * (stolen - stolen_before) / (total - total_before), 1)
    return {"workload": name, "steal_percent": steal_percent} | figures | limits


def main() -> None:
    names = [*LOADS, "F1", "F2-F3"]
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
    if unknown := set(args.workloads) - set(names):
        parser.error(f"no such workload: {', '.join(sorted(unknown))}")
    if shutil.disk_usage(args.dir).free < NEEDED_FREE_BYTES:
        sys.exit(f"{args.dir} needs {NEEDED_FREE_BYTES >> 30} GiB free")
    for _ in range(args.turns):
        for name in args.workloads or names:
            print(json.dumps(turn(name, args.dir, args.seconds)), flush=True)


if __name__ == "__main__":
    main()
