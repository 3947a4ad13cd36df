"""Requests about settings."""

from differential.probe import Probe
from harness import Json

TOPIC, BROKER = 2, 4
SET, DELETE, APPEND, SUBTRACT = range(4)
SET_ON_TOPIC = 1


def resource(name: str, kind: int = TOPIC, **fields: object) -> Json:
    return {"resource_type": kind, "resource_name": name, **fields}


def describe_configs(probe: Probe) -> None:
    topic = probe.create_topic("set", configs={"retention.bytes": "1000"})

    def ask(case: str, name: str, kind: int, keys: list[str] | None, **fields: bool) -> None:
        probe.ask(case, resources=[resource(name, kind, configuration_keys=keys)], **fields)

    ask("every setting", topic, TOPIC, None)
    ask("an empty list of keys", topic, TOPIC, [])
    ask("some keys", topic, TOPIC, ["retention.bytes", "cleanup.policy", "no.such"])
    ask("synonyms", topic, TOPIC, ["retention.bytes"], include_synonyms=True)
    ask("documentation", topic, TOPIC, ["retention.bytes"], include_documentation=True)
    ask("an unknown topic", probe.name("unknown"), TOPIC, None)
    ask("an illegal name", "not legal", TOPIC, None)
    well_known = ["auto.create.topics.enable", "delete.topic.enable", "num.partitions", "node.id"]
    ask("a broker", "1", BROKER, [*well_known, "broker.rack", "message.max.bytes"])
    ask("another broker", "2", BROKER, None)
    ask("a broker with no number", "one", BROKER, None)
    ask("the cluster's defaults", "", BROKER, None)
    ask("an unknown kind of resource", topic, 99, None)


def change(probe: Probe, case: str, *resources: Json, validate_only: bool = False) -> None:
    """Compares the reply, and then what is set on the topic."""
    probe.ask(case, resources=list(resources), validate_only=validate_only)
    probe.settle()
    asked = [resource(probe.name("set"), configuration_keys=None)]
    [found] = probe.connection.ask("DescribeConfigs", 4, resources=asked)["results"]
    own = (each for each in found["configs"] if each["config_source"] == SET_ON_TOPIC)
    probe.note(f"after {case}", {each["name"]: each["value"] for each in own})


def setting(name: str, value: str | None) -> Json:
    return {"name": name, "value": value}


def change_either_way(probe: Probe, topic: str) -> None:
    def on_topic(*configs: Json) -> Json:
        return resource(topic, configs=list(configs))

    good, other = setting("retention.ms", "5000"), setting("retention.ms", "6000")
    change(probe, "a setting", on_topic(good))
    change(probe, "a rehearsal", on_topic(other), validate_only=True)
    change(probe, "an unknown setting", on_topic(other, setting("no.such", "1")))
    change(probe, "a bad value", on_topic(setting("retention.ms", "soon")))
    change(probe, "a setting twice", on_topic(good, other))
    change(probe, "a null value", on_topic(setting("retention.ms", None)))
    change(probe, "an unknown topic", resource(probe.name("unknown"), configs=[good]))
    change(probe, "an unknown kind of resource", resource(topic, 99, configs=[good]))
    broker = resource("1", BROKER, configs=[setting("message.max.bytes", "2000")])
    change(probe, "a broker's setting", broker, validate_only=True)
    change(probe, "no settings", on_topic())


def alter_configs(probe: Probe) -> None:
    change_either_way(probe, probe.create_topic("set", configs={"retention.bytes": "1000"}))


def incremental_alter_configs(probe: Probe) -> None:
    topic = probe.create_topic("set", configs={"retention.bytes": "1000"})
    change_either_way(probe, topic)
    # Kafka never answers this as an AlterConfigs.
    twice = [resource(topic, configs=[setting("retention.ms", value)]) for value in "12"]
    change(probe, "a topic twice", *twice)
    for case, operation, name, value in [
        ("a deletion", DELETE, "retention.bytes", None),
        ("a deletion of what is not set", DELETE, "segment.ms", None),
        ("a deletion of an unknown setting", DELETE, "no.such", None),
        ("an unknown operation", 9, "retention.ms", "1"),
        ("an addition to a number", APPEND, "retention.ms", "1"),
        ("an addition to a list", APPEND, "cleanup.policy", "delete"),
        ("a removal from a list", SUBTRACT, "cleanup.policy", "compact"),
    ]:
        configs = [{**setting(name, value), "config_operation": operation}]
        change(probe, case, resource(topic, configs=configs))
