"""Brings each fault about, and mends it."""

import json
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from random import Random

from checker.history import Fault, Heal, Recorder
from harness.cluster import Cluster
from harness.process import PATIENCE_S, wait_for
from runner.machines import CLIENTS, Machines
from runner.plan import NODES, Action, Step

Nodes = Sequence[int]

SHARD_COUNTS = (1, 2, 3)
RESHARDING_SHARE = 0.3
# With none, writes go on until the file system itself refuses.
RESERVES_BYTES = (0, 16 << 20)
# About as long as a start takes.
START_S = 0.3


def peers_of(node: int) -> list[int]:
    return [other for other in NODES if other != node]


def both_ways(node: int, others: Nodes) -> list[tuple[int, int]]:
    return [link for other in others for link in ((node, other), (other, node))]


class Nemesis:
    """A fault is in force while its generator waits. After an error the run ends unmended."""

    def __init__(
        self,
        cluster: Cluster,
        machines: Machines | None,
        history: Recorder,
        stir: Callable[[], None],
    ) -> None:
        """`stir` puts writes in flight."""
        self._cluster, self._machines, self._history, self._stir = cluster, machines, history, stir
        self._random = Random()

    @property
    def machines(self) -> Machines:
        assert self._machines, "this fault needs --root"
        return self._machines

    def play(self, steps: Sequence[Step]) -> None:
        """Each later step happens halfway through the one before."""
        step, *inner = steps
        action = step.kind.action
        nodes = [self._controller()] if action is Action.ISOLATE_CONTROLLER else list(step.nodes)
        self._random.seed(step.seed)
        self._stir()
        time.sleep(self._random.uniform(0, 0.005))
        with self._cause(action, nodes):
            self._history.add(Fault(step.kind.name, nodes))
            time.sleep(step.seconds / 2)
            if inner:
                self.play(inner)
            time.sleep(step.seconds / 2)
        self._history.add(Heal(step.kind.name))

    @contextmanager
    def _cause(self, action: Action, nodes: Nodes) -> Iterator[None]:
        first = nodes[0]
        match action:
            case Action.KILL:
                yield from self._kill(nodes)
            case Action.KILL_TWICE:
                yield from self._kill(nodes)
                time.sleep(self._random.uniform(0, START_S))
                for _ in self._kill(nodes):
                    pass
            case Action.TERMINATE:
                self._signal(nodes, signal.SIGTERM)
                yield
                self._reap(nodes, 0)
                self._start(nodes)
            case Action.PAUSE:
                self._signal(nodes, signal.SIGSTOP)
                yield
                self._signal(nodes, signal.SIGCONT)
            case Action.ISOLATE:
                yield from self._drop(both_ways(first, [CLIENTS, *peers_of(first)]))
            case Action.ISOLATE_CONTROLLER | Action.CUT_FROM_PEERS:
                yield from self._drop(both_ways(first, peers_of(first)))
            case Action.CUT_LINK:
                yield from self._drop(both_ways(first, nodes[1:]))
            case Action.CUT_ONE_WAY:
                outward = [(first, peer) for peer in peers_of(first)]
                inward = [(peer, first) for peer in peers_of(first)]
                yield from self._drop(self._random.choice((outward, inward)))
            case Action.CUT_REPLIES:
                yield from self._drop([(first, CLIENTS)])
            case Action.CUT_POWER:
                # Frozen first, so that they neither act on the disks' errors nor say goodbye.
                self._signal(nodes, signal.SIGSTOP)
                yield from self._shut_down_disks(nodes)
            case Action.FAIL_DISK:
                yield from self._shut_down_disks(nodes)
            case Action.FILL_DISK:
                for node in nodes:
                    self.machines.disks[node].fill()
                yield
                for node in nodes:
                    self.machines.disks[node].free()

    def _kill(self, nodes: Nodes) -> Iterator[None]:
        self._signal(nodes, signal.SIGKILL)
        yield
        self._reap(nodes, -signal.SIGKILL)
        self._start(nodes)

    def _drop(self, links: Sequence[tuple[int, int]]) -> Iterator[None]:
        with self.machines.network.dropping(links):
            yield

    def _shut_down_disks(self, nodes: Nodes) -> Iterator[None]:
        for node in nodes:
            self.machines.disks[node].shut_down()
        yield
        self._signal(nodes, signal.SIGKILL)
        self._reap(nodes, -signal.SIGKILL)
        for node in nodes:
            self.machines.disks[node].remount()
        self._start(nodes)

    def _signal(self, nodes: Nodes, number: signal.Signals) -> None:
        for node in nodes:
            self._cluster.brokers[node].check_running()
            self._cluster.brokers[node].process.send_signal(number)

    def _reap(self, nodes: Nodes, expected: int) -> None:
        for node in nodes:
            if (status := self._cluster.brokers[node].process.wait(PATIENCE_S)) != expected:
                raise ChildProcessError(f"broker {node} exited with {status}, not {expected}")

    def _start(self, nodes: Nodes) -> None:
        for node in nodes:
            broker = self._cluster.brokers[node]
            # Another number of shards needs room for a second set of journals.
            has_room = not (self._machines and self._machines.disks[node].is_filled)
            if self._random.random() < RESHARDING_SHARE and has_room:
                broker.overrides["cores"] = self._random.choice(SHARD_COUNTS)
            broker.overrides["log.dir.reserve.bytes"] = self._random.choice(RESERVES_BYTES)
            broker.start()

    def _controller(self) -> int:
        def ask() -> int | None:
            status = json.loads(self._cluster.chiplog("cluster", "status", "--json"))
            controller: int | None = status["controller"]
            return controller

        return wait_for("a controller", ask)
