"""Exactly once, while workers and brokers are killed."""

import json
from collections import Counter
from contextlib import ExitStack

import pytest

from harness.clients import CONFLUENT, JAVA, TRANSACTIONAL
from harness.groups import INTERVAL_MS, SESSION_MS, committed_offsets
from harness.process import wait_for

ROUND = 90


def read(cluster, topic, *options):
    lines = cluster.chiplog("consume", topic, "--until-end", "--json", *options).splitlines()
    return [json.loads(line) for line in lines]


def kill_and_restart(cluster, node):
    cluster.brokers[node].kill()
    cluster.restart(node)


class Copying:
    """Workers that copy a topic, and abort a quarter of their transactions."""

    def __init__(self, cluster, topic, client, running):
        self.cluster, self.topic, self.client, self.running = cluster, topic, client, running
        self.output, self.sent, self.workers = f"{topic}-copy", [], {}
        cluster.create_topic(self.output)

    def start(self, number):
        options = {"topic": self.topic, "output": self.output, "id": f"{self.topic}-{number}"}
        options |= {"group": self.topic, "session": SESSION_MS, "interval": INTERVAL_MS}
        worker = self.client.start(
            "transform", self.cluster, protocol="classic", aborts=0.25, **options
        )
        self.workers[number] = self.running.enter_context(worker)

    def wait_for(self, what, condition):
        def check():
            for worker in self.workers.values():
                worker.check_running()
            return condition()

        wait_for(what, check)

    def transactions(self):
        return sum(len(worker.lines) for worker in self.workers.values())

    def feed(self):
        """Returns once they are at work on it."""
        before, values = self.transactions(), range(len(self.sent), len(self.sent) + ROUND)
        lines = "".join(f"{value}:{value}\n" for value in values)
        self.cluster.chiplog("produce", self.topic, "--key-separator", ":", stdin=lines)
        self.sent += map(str, values)
        self.wait_for("a transaction", lambda: self.transactions() > before)

    def finish(self):
        def copied():
            return [each["value"] for each in read(self.cluster, self.output, "--read-committed")]

        def is_done():
            offsets = committed_offsets(self.cluster, self.topic)
            return sum(offsets.values()) == len(self.sent) and set(copied()) == set(self.sent)

        self.wait_for("all to be copied", is_done)
        assert sorted(copied()) == sorted(self.sent)


@pytest.mark.smoke
@pytest.mark.parametrize("client", [JAVA, CONFLUENT], ids=str)
def test_a_transactional_copy_has_each_record_once_to_its_own_clients_consumer(
    cluster, topic, client
):
    with ExitStack() as running:
        copying = Copying(cluster, topic, client, running)
        copying.start(1)
        copying.feed()
        copying.finish()
    seen = client.consume(cluster, copying.output, ROUND, isolation="read_committed")
    assert sorted(each["value"] for each in seen) == sorted(copying.sent)


@pytest.mark.parametrize("client", TRANSACTIONAL, ids=str)
def test_x2_each_input_appears_once_while_workers_and_brokers_are_killed(cluster, topic, client):
    with ExitStack() as running:
        copying = Copying(cluster, topic, client, running)
        copying.start(1)
        copying.start(2)
        for node in cluster.brokers:
            copying.feed()
            kill_and_restart(cluster, node)
        copying.feed()
        copying.workers[1].kill()
        copying.start(1)
        copying.finish()
    assert len(read(cluster, copying.output)) > len(copying.sent), "nothing was aborted"


def test_kafka_streams_counts_exactly_once_through_a_brokers_death(cluster, topic, tmp_path):
    output, expected = f"{topic}-counts", Counter()
    cluster.create_topic(output)

    def counts():
        streams.check_running()
        return {it["key"]: int(it["value"]) for it in read(cluster, output, "--read-committed")}

    options = {"topic": topic, "output": output, "group": topic, "directory": str(tmp_path)}
    with JAVA.start("count", cluster, replicas=2, **options) as streams:
        for node in (None, *cluster.brokers):
            lines = [f"w{number % 7} w{number % 11}" for number in range(2000)]
            expected.update(" ".join(lines).split())
            cluster.chiplog("produce", topic, stdin="\n".join(lines))
            if node:
                kill_and_restart(cluster, node)
            wait_for("the counts", lambda: sum(counts().values()) >= expected.total())
            assert counts() == expected

    listed = cluster.chiplog("topic", "list").split()
    internal = [name for name in listed if name.startswith(f"{topic}-KSTREAM")]
    assert sorted(name.rsplit("-", 1)[1] for name in internal) == ["changelog", "repartition"]
    for name in internal:
        assert {len(each["replicas"]) for each in cluster.describe(name)["partitions"]} == {2}


def test_kafkas_tool_lists_and_describes_transactions_and_finds_none_hanging(cluster, topic, tools):
    def transactions(words):
        return tools.run(f"transactions --bootstrap-server {cluster.bootstrap} {words}")

    tools.run(
        f"producer-perf-test --topic {topic} --num-records 30 --record-size 10 --throughput -1"
        f" --transactional-id {topic} --transaction-duration-ms 60000"
        f" --bootstrap-server {cluster.bootstrap}"
    )
    assert topic in transactions("list")
    describe = f"describe --transactional-id {topic}"
    wait_for("its markers", lambda: "CompleteCommit" in transactions(describe))
    partition = read(cluster, topic)[0]["partition"]
    assert "None" in transactions(f"describe-producers --topic {topic} --partition {partition}")
    assert topic not in transactions(f"find-hanging --topic {topic} --max-transaction-timeout 0")
