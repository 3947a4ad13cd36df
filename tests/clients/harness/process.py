"""Child processes that end with the tests, and waiting for conditions."""

import json
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self, TypeVar

from harness import INSTALLED, Json

T = TypeVar("T")

# Only a failure takes this long, even on a loaded machine.
PATIENCE_S = 180


def wait_for(what: str, condition: Callable[[], T | None]) -> T:
    deadline = time.monotonic() + PATIENCE_S
    while not (found := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.05)
    return found


def dying_with_us(command: Iterable[str]) -> list[str]:
    return ["setpriv", "--pdeathsig", "KILL", *command]


def java(*arguments: str) -> list[str]:
    """Tuned for a short life."""
    return [
        *("java", "-XX:TieredStopAtLevel=1", "-Xshare:auto", "-XX:+UseSerialGC", "-Xmx1g"),
        *("-Dfile.encoding=UTF-8", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"),
        *("-cp", f"{INSTALLED}/classes:{INSTALLED}/jars/*", *arguments),
    ]


class Server:
    """A process that can be started again, and whose output goes to a file."""

    def __init__(self, command: list[str], log: Path) -> None:
        self.command, self.log = dying_with_us(command), log
        self.start()

    def command_line(self) -> list[str]:
        return self.command

    def start(self) -> None:
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                self.command_line(), stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def check_running(self) -> None:
        if (status := self.process.poll()) is not None:
            last_lines = "\n".join(self.log.read_text().splitlines()[-40:])
            raise ChildProcessError(f"a server exited with {status}. {self.log}:\n{last_lines}")

    @contextmanager
    def paused(self) -> Iterator[None]:
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def stop(self) -> None:
        self.process.terminate()
        assert self.process.wait(PATIENCE_S) == 0, self.log.read_text()

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


class JsonProcess:
    """A process that reads and prints lines of JSON. pytest captures its standard error."""

    def __init__(self, command: list[str], on_line: Callable[[Json], None] | None = None) -> None:
        """What it prints is kept in `lines`, unless `on_line` takes it, on another thread."""
        self.process = subprocess.Popen(
            dying_with_us(command), stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        assert self.process.stdin and self.process.stdout
        self._input, self._output = self.process.stdin, self.process.stdout
        self.lines: list[Json] = []
        self._on_line = on_line or self.lines.append
        self._reader = threading.Thread(target=self._collect, daemon=True)
        self._reader.start()

    def _collect(self) -> None:
        for line in self._output:
            self._on_line(json.loads(line))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def check_running(self) -> None:
        if not self._reader.is_alive():
            raise ChildProcessError(f"{self.process.args!r} has ended, or printed nonsense")

    def send(self, lines: Iterable[object]) -> None:
        self._input.write("".join(f"{json.dumps(line)}\n" for line in lines).encode())
        self._input.flush()

    def wait_for_lines(self, count: int) -> None:
        wait_for(f"{count} lines", lambda: not self._reader.is_alive() or len(self.lines) >= count)
        assert len(self.lines) >= count, f"it ended after {len(self.lines)} of {count} lines"

    def finish(self) -> list[Json]:
        """Ends its input, and returns all that it has printed."""
        self._input.close()
        assert self.process.wait(PATIENCE_S) == 0, f"{self.process.args!r} failed"
        self._reader.join()
        return self.lines
