"""Drives kafka-python."""

import contract
from contract import Json
from kafka import ConsumerRebalanceListener, KafkaConsumer, KafkaProducer, TopicPartition


def produce(options: Json) -> None:
    producer = KafkaProducer(
        bootstrap_servers=options["bootstrap"].split(","),
        compression_type=None if options["codec"] == "none" else options["codec"],
    )
    deliveries = []
    for record in contract.input_records():
        delivery = producer.send(
            options["topic"],
            partition=record["partition"],
            timestamp_ms=record["timestamp"],
            key=contract.encoded(record["key"]),
            value=contract.encoded(record["value"]),
            headers=contract.header_pairs(record),
        )
        delivery.add_callback(lambda ack: contract.emit(partition=ack.partition, offset=ack.offset))
        deliveries.append(delivery)
    for delivery in deliveries:
        delivery.get()
    producer.close()


def consume(options: Json) -> None:
    consumer = KafkaConsumer(
        bootstrap_servers=options["bootstrap"].split(","),
        client_rack=options.get("rack", ""),
        auto_offset_reset="none",
    )
    consumer.assign([TopicPartition(options["topic"], i) for i in range(options["partitions"])])
    consumer.seek_to_beginning()
    print_until_input_ends(consumer)


class ChangePrinter(ConsumerRebalanceListener):  # type: ignore[misc]  # The library has no types.
    def on_partitions_assigned(self, assigned: list[TopicPartition]) -> None:
        contract.emit(assigned=[each.partition for each in assigned])

    def on_partitions_revoked(self, revoked: list[TopicPartition]) -> None:
        contract.emit(revoked=[each.partition for each in revoked])


def join(options: Json) -> None:
    consumer = KafkaConsumer(
        bootstrap_servers=options["bootstrap"].split(","),
        group_id=options["group"],
        auto_offset_reset="earliest",
        auto_commit_interval_ms=options["interval"],
        session_timeout_ms=options["session"],
        heartbeat_interval_ms=options["interval"],
    )
    consumer.subscribe([options["topic"]], listener=ChangePrinter())
    print_until_input_ends(consumer)


def print_until_input_ends(consumer: KafkaConsumer) -> None:
    input_end = contract.input_end()
    while not input_end.is_set():
        for records in consumer.poll(timeout_ms=100).values():
            for record in records:
                contract.emit(
                    partition=record.partition,
                    offset=record.offset,
                    timestamp=record.timestamp,
                    key=contract.decoded(record.key),
                    value=contract.decoded(record.value),
                    headers=contract.header_objects(record.headers),
                )
    consumer.close()


if __name__ == "__main__":
    contract.run(produce, consume, join)
