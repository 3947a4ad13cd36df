"""Drives librdkafka through confluent-kafka."""

import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import contract
from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    Producer,
    TopicPartition,
)
from contract import Json


def connection(options: Json) -> Json:
    settings = {"bootstrap.servers": options["bootstrap"]}
    if login := options.get("login"):
        settings |= {
            "security.protocol": "SASL_SSL",
            "ssl.ca.location": login["authority"],
            "sasl.mechanism": login["mechanism"],
            "sasl.username": login["user"],
            "sasl.password": login["password"],
        }
    return settings


def print_ack(error: KafkaError | None, message: Message) -> None:
    if error:
        raise KafkaException(error)
    contract.emit(partition=message.partition(), offset=message.offset())


def print_outcome(key: str, error: KafkaError | None, message: Message) -> None:
    if error:
        # The binding does not pass on whether librdkafka thinks that it was persisted.
        contract.emit(key=key, error=str(error), may_be_stored=True)
    else:
        contract.emit(key=key, partition=message.partition(), offset=message.offset())


def new_producer(options: Json) -> Producer:
    return Producer(
        {
            **connection(options),
            "compression.type": options["codec"],
            "enable.idempotence": True,
            **options.get("settings", {}),
        }
    )


def produce(options: Json) -> None:
    producer = new_producer(options)
    for record in contract.input_records():
        producer.produce(
            options["topic"],
            partition=record["partition"],
            timestamp=record["timestamp"],
            key=contract.encoded(record["key"]),
            value=contract.encoded(record["value"]),
            headers=contract.header_pairs(record),
            on_delivery=print_ack,
        )
        producer.poll(0)
    producer.flush()


def attempt(options: Json) -> None:
    producer = new_producer(options)

    def send_input() -> None:
        for record in contract.input_records():
            producer.produce(
                options["topic"],
                partition=record["partition"],
                key=record["key"],
                value=record["value"],
                on_delivery=partial(print_outcome, record["key"]),
            )

    sending = ThreadPoolExecutor().submit(send_input)
    while not sending.done():
        producer.poll(0.1)
    sending.result()
    producer.flush()


def consume(options: Json) -> None:
    consumer = Consumer(
        {
            **connection(options),
            "client.rack": options.get("rack", ""),
            "auto.offset.reset": "error",
            "isolation.level": options.get("isolation", "read_committed"),
            # The binding insists on a name, although nothing joins or commits.
            "group.id": "unused",
            "enable.auto.commit": False,
            **options.get("settings", {}),
        }
    )
    indexes = range(options["partitions"])
    consumer.assign([TopicPartition(options["topic"], i, OFFSET_BEGINNING) for i in indexes])
    print_until_input_ends(consumer)


def membership(options: Json) -> Json:
    settings = {
        **connection(options),
        "group.id": options["group"],
        "auto.offset.reset": "earliest",
        "auto.commit.interval.ms": options["interval"],
    }
    if options["protocol"] == "consumer":
        settings["group.protocol"] = "consumer"
    else:
        settings["session.timeout.ms"] = options["session"]
        settings["heartbeat.interval.ms"] = options["interval"]
    if options["protocol"] == "cooperative":
        settings["partition.assignment.strategy"] = "cooperative-sticky"
    return settings


def join(options: Json) -> None:
    consumer = Consumer(membership(options))
    consumer.subscribe(
        [options["topic"]],
        on_assign=lambda _, gained: contract.emit(assigned=[each.partition for each in gained]),
        on_revoke=lambda _, lost: contract.emit(revoked=[each.partition for each in lost]),
    )
    print_until_input_ends(consumer)


def transform(options: Json) -> None:
    settings = options.get("settings", {})
    consumer = Consumer({**membership(options), **settings, "enable.auto.commit": False})
    identity = {**connection(options), "transactional.id": options["id"]}
    producer = Producer({**identity, **settings})
    producer.init_transactions()
    consumer.subscribe([options["topic"]])
    while True:
        if (message := consumer.poll(0.1)) is None:
            continue
        if message.error():
            raise KafkaException(message.error())
        contract.emit(committed=copy(options, message, consumer, producer))


def copy(options: Json, message: Message, consumer: Consumer, producer: Producer) -> bool:
    topic, partition, offset = options["topic"], message.partition() or 0, message.offset() or 0
    producer.begin_transaction()
    producer.produce(options["output"], key=message.key(), value=message.value())
    try:
        offsets = [TopicPartition(topic, partition, offset + 1)]
        # librdkafka never sends this request, nor heeds its time limit, once it has dropped the
        # broker that it takes for the group's coordinator. The alarm ends such a worker.
        signal.alarm(options.get("stuck_s", 0))
        try:
            producer.send_offsets_to_transaction(offsets, consumer.consumer_group_metadata())
        finally:
            signal.alarm(0)
        producer.flush()
        time.sleep(options.get("open_ms", 0) / 1000)
        if random.random() >= options["aborts"]:
            producer.commit_transaction()
            return True
    except KafkaException as failure:
        if not failure.args[0].txn_requires_abort():
            raise
    producer.abort_transaction()
    consumer.seek(TopicPartition(topic, partition, offset))
    return False


def print_until_input_ends(consumer: Consumer) -> None:
    input_end = contract.input_end()
    while not input_end.is_set():
        if (message := consumer.poll(0.1)) is None:
            continue
        if message.error():
            raise KafkaException(message.error())
        contract.emit(
            partition=message.partition(),
            offset=message.offset(),
            timestamp=message.timestamp()[1],
            key=contract.decoded(message.key()),
            value=contract.decoded(message.value()),
            headers=contract.header_objects(message.headers()),
        )
    consumer.close()


if __name__ == "__main__":
    contract.run(produce, attempt, consume, join, transform)
