"""The APIs of transactions."""

from typing import Any

from differential.batches import altered, batch
from differential.probe import TIMEOUT_MS, Probe
from harness import Json
from harness.process import wait_for
from harness.wire import Connection

TRANSACTION_KEY = 1
TRANSACTIONAL = 1 << 4


def wait_for_coordinator(address: str) -> None:
    with Connection(address) as connection:

        def serves() -> bool:
            connection.ask("FindCoordinator", 3, key="any", key_type=TRANSACTION_KEY)
            fields = {"transactional_id": "any", "transaction_timeout_ms": TIMEOUT_MS}
            return not connection.ask("InitProducerId", 4, **fields)["error_code"]

        wait_for("the coordinator of transactions", serves)


class Holder:
    """A transactional producer in its second epoch, with a topic."""

    def __init__(self, probe: Probe) -> None:
        self.probe, self.id, self.topic = probe, probe.name("id"), probe.create_topic("log")
        for _ in range(2):
            given = probe.connection.ask(
                "InitProducerId", 4, transactional_id=self.id, transaction_timeout_ms=TIMEOUT_MS
            )
        self.producer, self.epoch = given["producer_id"], given["producer_epoch"]

    def claim(self, prefix: str = "", **changes: Any) -> Json:
        own = {"transactional_id": self.id, "producer_id": self.producer}
        fields = {**own, "producer_epoch": self.epoch, **changes}
        return {prefix + key: value for key, value in fields.items()}

    def false_claims(self, prefix: str = "") -> dict[str, Json]:
        return {
            "an old epoch": self.claim(prefix, producer_epoch=0),
            "another producer": self.claim(prefix, producer_id=self.producer + 1),
            "an unknown id": self.claim(prefix, transactional_id=self.probe.name("unknown")),
        }

    def write(self) -> None:
        records = altered(batch(producer=(self.producer, self.epoch, 0)), attributes=TRANSACTIONAL)
        data = [{"name": self.topic, "partition_data": [{"index": 0, "records": records}]}]
        fields = {"transactional_id": self.id, "acks": -1, "timeout_ms": TIMEOUT_MS}
        reply = self.probe.connection.ask("Produce", 12, topic_data=data, **fields)
        assert reply["responses"][0]["partition_responses"][0]["error_code"] == 0, reply

    def wait_until_ended(self) -> None:
        def state() -> str:
            reply = self.probe.connection.ask(
                "DescribeTransactions", 0, transactional_ids=[self.id]
            )
            return str(reply["transaction_states"][0]["transaction_state"])

        wait_for("the markers", lambda: state().startswith("Complete"))

    def note_committed_read(self, case: str) -> None:
        asked = [{"topic": self.topic, "partitions": [{"partition": 0, "partition_max_bytes": 1}]}]
        reply = self.probe.connection.ask("Fetch", 12, isolation_level=1, topics=asked)
        [read] = reply["responses"][0]["partitions"]
        aborted = [each["first_offset"] for each in read["aborted_transactions"] or []]
        self.probe.note(case, {"stable_end": read["last_stable_offset"], "aborted": aborted})


def add_partitions_to_txn(probe: Probe) -> None:
    holder, prefix = Holder(probe), "v3_and_below_"

    def ask(case: str, claim: Json, *partitions: int) -> None:
        topics = [{"name": holder.topic, "partitions": list(partitions)}]
        probe.ask(case, v3_and_below_topics=topics, **claim)

    ask("an unknown partition among others", holder.claim(prefix), 0, 9)
    ask("a partition", holder.claim(prefix), 0)
    ask("the same again", holder.claim(prefix), 0)
    for case, claim in holder.false_claims(prefix).items():
        ask(case, claim, 0)


def add_offsets_to_txn(probe: Probe) -> None:
    holder = Holder(probe)
    for case, claim in {"a group": holder.claim(), **holder.false_claims()}.items():
        probe.ask(case, group_id=probe.name("group"), **claim)


def end_txn(probe: Probe) -> None:
    holder = Holder(probe)
    probe.ask("a commit of nothing", committed=True, **holder.claim())
    holder.write()
    holder.note_committed_read("while it is open")
    for case, claim in holder.false_claims().items():
        probe.ask(case, committed=False, **claim)
    probe.ask("an abort", committed=False, **holder.claim())
    holder.wait_until_ended()
    probe.ask("the same again", committed=False, **holder.claim())
    probe.ask("a commit after it", committed=True, **holder.claim())
    holder.note_committed_read("after the abort")


def txn_offset_commit(probe: Probe) -> None:
    holder, group = Holder(probe), probe.name("group")

    def ask(case: str, claim: Json, **member: Any) -> None:
        partitions = [{"partition_index": 0, "committed_offset": 7}]
        topics = [{"name": holder.topic, "partitions": partitions}]
        probe.ask(case, group_id=group, topics=topics, **claim, **member)

    def note_offset(case: str) -> None:
        topics = [{"name": holder.topic, "partition_indexes": [0]}]
        fields = {"group_id": group, "topics": topics, "require_stable": True}
        probe.note(case, probe.connection.ask("OffsetFetch", 7, **fields))

    probe.connection.ask("AddOffsetsToTxn", 3, group_id=group, **holder.claim())
    ask("an offset", holder.claim())
    ask("an old epoch", holder.claim(producer_epoch=0))
    if probe.version >= 3:
        ask("an unknown member", holder.claim(), member_id="other", generation_id=1)
    note_offset("while it is open")
    probe.connection.ask("EndTxn", 3, committed=True, **holder.claim())
    holder.wait_until_ended()
    note_offset("after the commit")


def write_txn_markers(probe: Probe) -> None:
    holder = Holder(probe)
    holder.write()
    for case, epoch in {"an old epoch": 0, "an abort": holder.epoch}.items():
        topics = [{"name": holder.topic, "partition_indexes": [0]}]
        marker = {"producer_id": holder.producer, "producer_epoch": epoch, "topics": topics}
        probe.ask(case, markers=[{**marker, "transaction_result": False, "coordinator_epoch": 0}])
    holder.note_committed_read("after the abort")


def describe_producers(probe: Probe) -> None:
    holder = Holder(probe)
    holder.write()
    probe.ask("an open transaction", topics=[{"name": holder.topic, "partition_indexes": [0, 9]}])


def describe_transactions(probe: Probe) -> None:
    holder = Holder(probe)
    probe.ask("an idle id", transactional_ids=[holder.id])
    holder.write()
    probe.ask("an open transaction", transactional_ids=[holder.id])
    probe.ask("an unknown id", transactional_ids=[probe.name("unknown")])


def list_transactions(probe: Probe) -> None:
    holder = Holder(probe)
    holder.write()
    own = {"producer_id_filters": [holder.producer]}
    probe.ask("by producer", **own)
    probe.ask("by state", state_filters=["Ongoing", "Odd"], **own)
    probe.ask("by another state", state_filters=["Empty"], **own)
    if probe.version >= 1:
        probe.ask("by age", duration_filter=TIMEOUT_MS, **own)
