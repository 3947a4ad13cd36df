"""Workers that copy a topic in transactions, and abort some. Faults find most of them open."""

import json
from contextlib import ExitStack

from checker.history import Copies, Recorder
from harness import Json
from harness.clients import Client
from harness.cluster import Cluster
from harness.groups import INTERVAL_MS, SESSION_MS, committed_offsets
from harness.process import JsonProcess, wait_for

OPEN_MS = 30
ABORTS = 0.2
# Enough for a round of faults.
BACKLOG = 150


class Copier:
    """Its name is that of its input, its group and its transactional id."""

    def __init__(
        self, name: str, role: tuple[Client, Json], cluster: Cluster, ending: ExitStack
    ) -> None:
        self.name, self._role, self._cluster, self._ending = name, role, cluster, ending
        self._output, self._inputs, self.commits = f"{name}-copy", 0, 0
        cluster.create_topic(name)
        cluster.create_topic(self._output)
        self._worker = self._start()

    def _start(self) -> JsonProcess:
        client, options = self._role
        options = options | {"topic": self.name, "group": self.name, "id": self.name}
        options |= {"output": self._output, "aborts": ABORTS, "open_ms": OPEN_MS}
        options |= {"protocol": "classic", "session": SESSION_MS, "interval": INTERVAL_MS}
        worker = client.start("transform", self._cluster, self._on_outcome, **options)
        return self._ending.enter_context(worker)

    def _on_outcome(self, line: Json) -> None:
        self.commits += line["committed"]

    def supervise(self) -> None:
        """A worker may end on an error, as an application would. Its successor fences it."""
        if self._worker.process.poll() is not None:
            self._worker = self._start()

    def feed(self) -> None:
        values = range(self._inputs, max(self.commits + BACKLOG, self._inputs + 1))
        lines = "".join(f"{value}:{value}\n" for value in values)
        self._cluster.chiplog("produce", self.name, "--key-separator", ":", stdin=lines)
        self._inputs = values.stop

    def _read_copies(self) -> list[int]:
        flags = ("--read-committed", "--until-end", "--json")
        lines = self._cluster.chiplog("consume", self._output, *flags).splitlines()
        return [int(json.loads(line)["value"]) for line in lines]

    def finish(self, history: Recorder) -> None:
        def has_committed_all() -> bool:
            self.supervise()
            return sum(committed_offsets(self._cluster, self.name).values()) == self._inputs

        try:
            wait_for(f"{self.name} to commit all its input", has_committed_all)
            wait_for("its last markers", lambda: len(set(self._read_copies())) == self._inputs)
        finally:
            history.add(Copies(self.name, self._inputs, self._read_copies()))
