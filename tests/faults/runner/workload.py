"""Idempotent producers at acks=all and assigned consumers on one topic, and copiers on others."""

import json
import subprocess
import threading
import zlib
from base64 import b64encode
from contextlib import ExitStack, suppress
from pathlib import Path
from random import Random

from checker.history import Ack, Read, Recorder, Refusal, Send, Unknown
from harness import CHIPLOG, Json
from harness.clients import CONFLUENT, NATIVE, Client
from harness.cluster import Cluster
from harness.process import wait_for
from runner.copying import Copier
from runner.plan import NODES

TOPIC = "faults"
ASSIGNMENT = ("1:2:3", "2:3:1", "3:1:2", "1:3:2", "2:1:3", "3:2:1")
PARTITIONS = len(ASSIGNMENT)

# By default librdkafka sits out each fault for up to half a minute.
QUICK_RETRIES = {
    "reconnect.backoff.ms": 50,
    "reconnect.backoff.max.ms": 200,
    "retry.backoff.max.ms": 200,
    "topic.metadata.refresh.interval.ms": 1000,
    "socket.connection.setup.timeout.ms": 1000,
    "log_level": 4,
}
PRODUCING = {**QUICK_RETRIES, "delivery.timeout.ms": 0}
CONSUMING = {**QUICK_RETRIES, "fetch.error.backoff.ms": 100, "check.crcs": True}

Role = tuple[Client, Json]
PRODUCERS: dict[str, Role] = {
    "kafka": (CONFLUENT, {"codec": "none", "settings": PRODUCING}),
    # It leaves a silent broker, and so sends again what may be stored already.
    "kafka-restless": (
        CONFLUENT,
        {"codec": "lz4", "settings": {**PRODUCING, "socket.timeout.ms": 1000}},
    ),
    "native": (NATIVE, {}),
    # It gives records up, so that there are refusals and unknown outcomes to check.
    "native-impatient": (
        NATIVE,
        {"codec": "zstd", "delivery_timeout_ms": 400, "request_timeout_ms": 1500},
    ),
}
CONSUMERS: dict[str, Role] = {
    "kafka-live": (CONFLUENT, {"settings": CONSUMING}),
    "kafka-live-rack": (CONFLUENT, {"settings": CONSUMING, "rack": "b"}),
    "native-live": (NATIVE, {}),
    "native-live-rack": (NATIVE, {"rack": "c"}),
}
FINAL_READS: dict[str, Role] = {
    "kafka-final": (CONFLUENT, {"settings": CONSUMING}),
    "native-final": (NATIVE, {}),
}
COPIERS: dict[str, Role] = {
    "kafka-copier": (CONFLUENT, {"settings": QUICK_RETRIES, "stuck_s": 5}),
    "native-copier": (NATIVE, {}),
}
REPLICAS = {node: f"replica-{node}" for node in NODES}
READERS = [*CONSUMERS, *FINAL_READS, *REPLICAS.values()]

TICK_S = 0.04
RECORDS_A_TICK = 2
RECORDS_A_BURST = 3 * PARTITIONS
# A producer with this many unanswered records sends only bursts.
WINDOW = 200
# By their weights. The largest bypass the journal.
VALUE_BYTES = {100: 900, 3_000: 95, 100_000: 5}
FILLER = b64encode(Random(0).randbytes(max(VALUE_BYTES) * 2)).decode()


def digest(value: object) -> int:
    return zlib.crc32(str(value).encode())


def read_of(reader: str, record: Json) -> Read:
    key, value = str(record["key"]), record["value"]
    return Read(reader, record["partition"], record["offset"], key, digest(value))


class Producer:
    """Sends to each partition in turn, from a thread of its own."""

    def __init__(self, name: str, cluster: Cluster, history: Recorder, seed: int) -> None:
        self.name, self._history, self._random = name, history, Random(f"{name} {seed}")
        self.sent = self._answered = 0
        # For each partition, the number of the latest record that was acked.
        self._acked = [-1] * PARTITIONS
        self.burst_due, self._is_ending = threading.Event(), False
        client, options = PRODUCERS[name]
        self.driver = client.start("attempt", cluster, self._on_outcome, topic=TOPIC, **options)
        self._sender = threading.Thread(target=self._keep_sending, daemon=True)
        self._sender.start()

    def _keep_sending(self) -> None:
        # The end of the driver is reported by whoever waits for it.
        with suppress(BrokenPipeError):
            while not self._is_ending:
                if self.burst_due.wait(TICK_S):
                    self.burst_due.clear()
                    self.driver.send(self._next_record() for _ in range(RECORDS_A_BURST))
                elif self.sent - self._answered < WINDOW:
                    self.driver.send(self._next_record() for _ in range(RECORDS_A_TICK))

    def _next_record(self) -> Json:
        [size] = self._random.choices(list(VALUE_BYTES), list(VALUE_BYTES.values()))
        start = self._random.randrange(len(FILLER) - size)
        value = FILLER[start : start + self._random.randint(size // 2, size)]
        key, partition = f"{self.name}/{self.sent}", self.sent % PARTITIONS
        self._history.add(Send(self.name, key, partition, digest(value)))
        self.sent += 1
        return {"partition": partition, "key": key, "value": value}

    def _on_outcome(self, line: Json) -> None:
        if "error" in line:
            kind = Unknown if line["may_be_stored"] else Refusal
            self._history.add(kind(line["key"], line["error"]))
        else:
            self._history.add(Ack(line["key"], line["partition"], line["offset"]))
            number = int(line["key"].rpartition("/")[2])
            self._acked[line["partition"]] = max(number, self._acked[line["partition"]])
        self._answered += 1

    def is_acked_everywhere_after(self, number: int) -> bool:
        return min(self._acked) > number

    def stop_sending(self) -> None:
        self._is_ending = True
        wait_for(f"{self.name} to take its input", lambda: not self._sender.is_alive())

    def kill(self) -> None:
        self.driver.kill()
        self.stop_sending()


class Consumer:
    def __init__(self, name: str, role: Role, cluster: Cluster, history: Recorder) -> None:
        self.name, self._history = name, history
        self._positions = [0] * PARTITIONS
        client, options = role
        self.driver = client.start(
            "consume", cluster, self._on_record, topic=TOPIC, partitions=PARTITIONS, **options
        )

    def _on_record(self, line: Json) -> None:
        self._history.add(read_of(self.name, line))
        self._positions[line["partition"]] = line["offset"] + 1

    def read_to(self, ends: list[int]) -> None:
        def is_there() -> bool:
            self.driver.check_running()
            return all(at >= end for at, end in zip(self._positions, ends, strict=True))

        wait_for(f"{self.name} to read to {ends}", is_there)
        self.driver.finish()


class Workload:
    def __init__(self, cluster: Cluster, history: Recorder, seed: int, ending: ExitStack) -> None:
        """Its processes end with `ending`."""
        self._cluster, self._history, self._ending = cluster, history, ending
        cluster.create_topic(TOPIC, ",".join(ASSIGNMENT))
        self._consumers = self._start_consumers(CONSUMERS)
        self._producers = [Producer(name, cluster, history, seed) for name in PRODUCERS]
        for producer in self._producers:
            ending.callback(producer.kill)
        self._copiers = [Copier(*each, cluster, ending) for each in COPIERS.items()]

    def _start_consumers(self, roles: dict[str, Role]) -> list[Consumer]:
        consumers = [Consumer(*each, self._cluster, self._history) for each in roles.items()]
        for consumer in consumers:
            self._ending.enter_context(consumer.driver)
        return consumers

    def stir(self) -> None:
        for producer in self._producers:
            producer.burst_due.set()

    def wait_until_served(self) -> None:
        """Until each partition has acked a record that each producer sends from now on, and each
        copier has committed."""
        marks = {producer: producer.sent for producer in self._producers}

        def is_served() -> bool:
            for broker in self._cluster.brokers.values():
                broker.check_running()
            for consumer in self._consumers:
                consumer.driver.check_running()
            for producer in self._producers:
                producer.driver.check_running()
            return all(each.is_acked_everywhere_after(mark) for each, mark in marks.items())

        def have_committed() -> bool:
            for copier in self._copiers:
                copier.supervise()
            return all(copier.commits > count for copier, count in commits.items())

        commits = {copier: copier.commits for copier in self._copiers}
        wait_for("acks for every producer from every partition", is_served)
        for copier in self._copiers:
            copier.feed()
        wait_for("a commit by every copier", have_committed)

    def finish(self) -> None:
        """Awaits every outcome, and has old and new consumers read to the end."""
        for producer in self._producers:
            producer.stop_sending()
            producer.driver.finish()
        self._cluster.wait_until_whole()
        for copier in self._copiers:
            copier.finish(self._history)
        ends = wait_for("the partitions' ends", self._ends)
        for consumer in self._consumers + self._start_consumers(FINAL_READS):
            consumer.read_to(ends)

    def _ends(self) -> list[int] | None:
        ends = [each["end_offset"] for each in self._cluster.describe(TOPIC)["partitions"]]
        return None if None in ends else ends

    def read_replica(self, node: int, log_dir: Path) -> None:
        """From the files of a stopped broker."""
        command = [CHIPLOG, "log", "dump", "--records", "--json", str(log_dir)]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as dump:
            assert dump.stdout
            for line in map(json.loads, dump.stdout):
                if line["topic"] == TOPIC and "offset" in line:
                    self._history.add(read_of(REPLICAS[node], line))
        if dump.returncode:
            raise subprocess.CalledProcessError(dump.returncode, command)
