"""Requests about quotas."""

from differential.probe import Probe
from harness import Json

EXACTLY, THE_DEFAULT, ANY = range(3)
WRITING, READING = "producer_byte_rate", "consumer_byte_rate"
# A default applies to the other probes too, and must not hold them back.
AMPLE = 1e9


def entry(*ops: Json, **parts: str | None) -> Json:
    named = ((kind.replace("_", "-"), name) for kind, name in parts.items())
    entity = [{"entity_type": kind, "entity_name": name} for kind, name in named]
    return {"entity": entity, "ops": list(ops)}


def rate(value: float, key: str = WRITING) -> Json:
    return {"key": key, "value": value, "remove": False}


def removal(key: str = WRITING) -> Json:
    return {"key": key, "value": 0.0, "remove": True}


def component(kind: str, match_type: int, name: str | None = None) -> Json:
    return {"entity_type": kind, "match_type": match_type, "match": name}


def sort_entries(reply: Json) -> Json:
    entries = reply["entries"] or []
    for each in entries:
        each["entity"].sort(key=repr)
    entries.sort(key=lambda each: repr(each["entity"]))
    return reply


def alter(probe: Probe, entries: list[Json]) -> None:
    reply = probe.connection.ask("AlterClientQuotas", 1, entries=entries)
    assert not any(each["error_code"] for each in reply["entries"]), reply
    probe.settle()


def describe_quotas(probe: Probe) -> None:
    def ask(case: str, *components: Json, strict: bool = False) -> None:
        sort_entries(probe.ask(case, components=list(components), strict=strict))

    entries = [
        entry(rate(1000), rate(2000, READING), user="ann"),
        entry(rate(3000), user="ann", client_id="till"),
        entry(rate(4000), user="ann", client_id=None),
        entry(rate(5000), client_id="till"),
        entry(rate(AMPLE), user=None),
    ]
    alter(probe, entries)
    ann = component("user", EXACTLY, "ann")
    ask("every quota")
    ask("strictly nothing", strict=True)
    ask("a user", ann)
    ask("strictly a user", ann, strict=True)
    ask("an unknown user", component("user", EXACTLY, "nobody"))
    ask("the default user", component("user", THE_DEFAULT))
    ask("any user", component("user", ANY))
    ask("strictly any client", component("client-id", ANY), strict=True)
    ask("a user's default client", ann, component("client-id", THE_DEFAULT))
    ask("any address", component("ip", ANY))
    ask("a user twice", ann, ann)
    ask("an unknown kind of entity", component("team", ANY))
    ask("an exact match with no name", component("user", EXACTLY))
    ask("the default with a name", component("user", THE_DEFAULT, "ann"))
    ask("any with a name", component("user", ANY, "ann"))
    ask("an unknown kind of match", component("user", 9))
    alter(probe, [{**each, "ops": [removal(), removal(READING)]} for each in entries])


def alter_quotas(probe: Probe) -> None:
    def ask(case: str, *entries: Json, validate_only: bool = False) -> None:
        sort_entries(probe.ask(case, entries=list(entries), validate_only=validate_only))
        probe.settle()
        own = [component("user", EXACTLY, "ann")]
        reply = probe.connection.ask("DescribeClientQuotas", 1, components=own)
        probe.note(f"after {case}", sort_entries(reply))
        alter(probe, [entry(rate(1000), removal(READING), user="ann")])

    ask("a removal of what is not set", entry(removal(), user="ann"))
    ask("two rates", entry(rate(2000), rate(3000, READING), user="ann"))
    ask("a rehearsal", entry(rate(2000), user="ann"), validate_only=True)
    ask("a removal", entry(removal(), user="ann"))
    ask("no change", entry(user="ann"))
    ask("a rate of 0", entry(rate(0), user="ann"))
    ask("a negative rate", entry(rate(-1), user="ann"))
    ask("a fraction", entry(rate(1000.5), user="ann"))
    ask("a rate twice", entry(rate(2000), rate(3000), user="ann"))
    ask("an unknown key", entry(rate(2000), rate(1, "no_such"), user="ann"))
    ask("no entity", entry(rate(2000)))
    ask("an empty name", entry(rate(2000), user=""), validate_only=True)
    ask("an empty client id", entry(rate(2000), client_id=""), validate_only=True)
    ask("an unknown kind of entity", entry(rate(2000), team="a"), entry(rate(2000), user="ann"))
    ask("a share of time", entry(rate(50, "request_percentage"), user="ann"), validate_only=True)
    by_address = entry(rate(5, "connection_creation_rate"), ip="127.0.0.2")
    ask("a rate of connections", by_address, validate_only=True)
    alter(probe, [entry(removal(), user="ann")])
