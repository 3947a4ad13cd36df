"""Real Chiplog brokers, and the `chiplog` commands that look at them."""

import json
import subprocess
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from harness import CHIPLOG, Json
from harness.ports import lease_address
from harness.process import PATIENCE_S, Server, wait_for

RACKS = {1: "a", 2: "b", 3: "c"}


def write_properties(path: Path, settings: Mapping[str, object]) -> Path:
    path.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    return path


def listeners(first: str, second: str, controller: str) -> str:
    return ",".join(filter(None, (first, second, f"CONTROLLER://{controller}")))


@dataclass(frozen=True)
class Host:
    """Where a broker runs. By default on loopback, with its data beside its settings."""

    # What comes before the broker's command line.
    launcher: Sequence[str] = ()
    new_address: Callable[[], str] = lease_address
    log_dir: Path | None = None


LOOPBACK = Host()


class Broker(Server):
    """Serves a settings file. What Kafka has no key for is given on the command line."""

    def __init__(self, settings: Path, address: str, shards: int, host: Host = LOOPBACK) -> None:
        self.address, self.native_address = address, host.new_address()
        # Those that change count from the next start.
        self.overrides: dict[str, object] = {
            "cores": shards,
            "cores.pin": "false",
            "journal.bytes": 16777216,
            "admin.listener": "",
            "native.listeners": f"PLAINTEXT://{self.native_address}",
        }
        command = [*host.launcher, CHIPLOG, "serve", str(settings)]
        super().__init__(command, settings.with_suffix(".log"))

    def command_line(self) -> list[str]:
        overrides = (f"--override={key}={value}" for key, value in self.overrides.items())
        return [*self.command, *overrides]


class Cluster:
    def __init__(self, directory: Path, brokers: Mapping[int, Broker]) -> None:
        self.directory, self.brokers = directory, brokers
        self.bootstrap = ",".join(broker.address for broker in brokers.values())
        self.native_bootstrap = ",".join(broker.native_address for broker in brokers.values())

    @classmethod
    def start(
        cls,
        directory: Path,
        shards: Sequence[int],
        settings: Mapping[str, object] = {},
        hosts: Mapping[int, Host] = {},
        listener: str = "PLAINTEXT",
        second_listener: str = "",
    ) -> Self:
        """One broker for each count of shards, with ids from 1. A second listener is for one."""
        hosts = {node: hosts.get(node, LOOPBACK) for node in range(1, len(shards) + 1)}
        peers = {node: host.new_address() for node, host in hosts.items()}
        brokers = {}
        for (node, peer), count in zip(peers.items(), shards, strict=True):
            address = hosts[node].new_address()
            own = {
                "node.id": node,
                "broker.rack": RACKS[node],
                "log.dirs": hosts[node].log_dir or directory / f"data-{node}",
                "listeners": listeners(f"{listener}://{address}", second_listener, peer),
                "controller.quorum.voters": ",".join(f"{n}@{at}" for n, at in peers.items()),
                # Load must not fence a broker. One that is killed is noticed at once all the same.
                "broker.session.timeout.ms": 30_000,
                "replica.lag.time.max.ms": 60_000,
                "auto.leader.rebalance.enable": "false",
                # Records carry fixed times, which are long past.
                "log.retention.ms": -1,
            }
            file = write_properties(directory / f"broker-{node}.properties", {**own, **settings})
            brokers[node] = Broker(file, address, count, hosts[node])
        return cls(directory, brokers)

    def __enter__(self) -> Self:
        try:
            self.wait_until_whole()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for broker in self.brokers.values():
            broker.kill()

    def logs(self) -> str:
        return "".join(f"broker {n}:\n{each.log.read_text()}" for n, each in self.brokers.items())

    def command_line(self, *arguments: object, via: int | None = None) -> list[str]:
        bootstrap = self.brokers[via].native_address if via else self.native_bootstrap
        return [CHIPLOG, *map(str, arguments), "--bootstrap", bootstrap]

    def chiplog(self, *arguments: object, stdin: str = "", via: int | None = None) -> str:
        command = self.command_line(*arguments, via=via)
        return subprocess.check_output(command, input=stdin, text=True, timeout=PATIENCE_S)

    def wait_until_whole(self) -> None:
        """Until each broker knows that all are live, and that every replica is in sync."""

        def is_whole(node: int) -> bool:
            for broker in self.brokers.values():
                broker.check_running()
            try:
                status = json.loads(self.chiplog("cluster", "status", "--json", via=node))
            except subprocess.CalledProcessError:
                return False
            live = [each["id"] for each in status["brokers"] if each["state"] == "live"]
            return live == list(self.brokers) and not status["partitions"]["under_replicated"]

        wait_for("a whole cluster", lambda: all(map(is_whole, self.brokers)))

    def restart(self, node: int) -> None:
        self.brokers[node].start()
        self.wait_until_whole()

    def create_topic(self, name: str, assignment: str = "1:2:3,2:3:1,3:1:2") -> None:
        self.chiplog("topic", "create", name, "--replica-assignment", assignment)
        # sarama, for one, gives up on a broker that has yet to hear of it.
        wait_for(f"every broker to list {name}", lambda: self.is_listed_everywhere(name))

    def is_listed_everywhere(self, topic: str) -> bool:
        return all(topic in self.chiplog("topic", "list", via=n).split() for n in self.brokers)

    def describe(self, topic: str, via: int | None = None) -> Json:
        described: Json = json.loads(self.chiplog("topic", "describe", topic, "--json", via=via))
        return described

    def leaders(self, topic: str) -> list[int]:
        return [partition["leader"] for partition in self.describe(topic)["partitions"]]

    def records(self, topic: str) -> list[Json]:
        """All that is committed, as the native protocol reads it, in the form of a driver's."""
        lines = self.chiplog("consume", topic, "--until-end", "--json").splitlines()
        records = [json.loads(line) for line in lines]
        return [{key: value for key, value in each.items() if key != "topic"} for each in records]
