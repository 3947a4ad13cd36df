"""Requests about ACLs."""

from differential.probe import Probe
from harness import Json

ANY = 1
TOPIC, GROUP, CLUSTER, TRANSACTION, TOKEN = range(2, 7)
MATCHING, LITERAL, PREFIXED = range(2, 5)
ALL, READ, WRITE = range(2, 5)
TWO_PHASE_COMMIT = 15
DENY, ALLOW = 2, 3
UNKNOWN = 99


def rule(probe: Probe, suffix: str = "topic", **fields: object) -> Json:
    return {
        "resource_type": TOPIC,
        "resource_name": probe.name(suffix),
        "resource_pattern_type": LITERAL,
        "principal": principal(probe),
        "host": "*",
        "operation": READ,
        "permission_type": ALLOW,
        **fields,
    }


def principal(probe: Probe) -> str:
    return f"User:{probe.name('user')}"


def any_rule(**fields: object) -> Json:
    numbers = ("resource_type_filter", "pattern_type_filter", "operation", "permission_type")
    names = ("resource_name_filter", "principal_filter", "host_filter")
    return {**dict.fromkeys(numbers, ANY), **dict.fromkeys(names), **fields}


def sort_resources(reply: Json) -> Json:
    for resource in reply.get("resources", []):
        resource["acls"].sort(key=repr)
    reply.get("resources", []).sort(key=repr)
    return reply


def note_rules(probe: Probe, case: str) -> None:
    probe.settle()
    own = any_rule(principal_filter=principal(probe))
    probe.note(f"after {case}", sort_resources(probe.connection.ask("DescribeAcls", 3, **own)))


def add_samples(probe: Probe) -> None:
    samples = [
        rule(probe),
        rule(probe, operation=WRITE, permission_type=DENY, host="127.0.0.2"),
        rule(probe, "top", resource_pattern_type=PREFIXED, operation=ALL),
        rule(probe, resource_name="*"),
        rule(probe, "other"),
        rule(probe, resource_type=GROUP),
    ]
    reply = probe.connection.ask("CreateAcls", 3, creations=samples)
    assert not any(each["error_code"] for each in reply["results"]), reply
    probe.settle()


def filters(probe: Probe) -> dict[str, Json]:
    topic = probe.name("topic")
    narrowings: dict[str, Json] = {
        "every rule": {},
        "a kind of resource": {"resource_type_filter": GROUP},
        "a name": {"resource_name_filter": topic},
        "a name that has no rule": {"resource_name_filter": "none"},
        "the wildcard": {"resource_name_filter": "*"},
        "prefixes": {"pattern_type_filter": PREFIXED},
        "all that match a name": {"pattern_type_filter": MATCHING, "resource_name_filter": topic},
        "all that match any name": {"pattern_type_filter": MATCHING},
        "a host": {"host_filter": "127.0.0.2"},
        "an operation": {"operation": READ},
        "all operations": {"operation": ALL},
        "denials": {"permission_type": DENY},
        "an unknown kind of resource": {"resource_type_filter": UNKNOWN},
        "delegation tokens": {"resource_type_filter": TOKEN},
        "the last of Kafka's operations": {"operation": TWO_PHASE_COMMIT},
        "an unknown pattern": {"pattern_type_filter": UNKNOWN},
        "an unknown permission": {"permission_type": UNKNOWN},
        "an unknown operation": {"operation": UNKNOWN},
    }
    own = any_rule(principal_filter=principal(probe))
    return {case: {**own, **narrowing} for case, narrowing in narrowings.items()}


def describe_acls(probe: Probe) -> None:
    add_samples(probe)
    for case, wanted in filters(probe).items():
        sort_resources(probe.ask(case, **wanted))


def delete_acls(probe: Probe) -> None:
    def ask(case: str, *wanted: Json) -> None:
        add_samples(probe)
        for result in probe.ask(case, filters=list(wanted)).get("filter_results", []):
            result["matching_acls"].sort(key=repr)
        note_rules(probe, case)

    cases = filters(probe)
    for case, wanted in cases.items():
        ask(case, wanted)
    ask("two filters", cases["prefixes"], cases["denials"])
    ask("filters that overlap", cases["a name"], cases["denials"])
    ask("no filters")


def create_acls(probe: Probe) -> None:
    def ask(case: str, *rules: Json) -> None:
        probe.ask(case, creations=list(rules))
        note_rules(probe, case)
        own = any_rule(principal_filter=principal(probe))
        probe.connection.ask("DeleteAcls", 3, filters=[own])

    ask("a rule twice", rule(probe), rule(probe))
    ask(
        "each kind of resource",
        rule(probe, resource_type=GROUP, resource_pattern_type=PREFIXED),
        rule(probe, resource_type=CLUSTER, resource_name="kafka-cluster", operation=ALL),
        rule(probe, resource_type=TRANSACTION, operation=WRITE, permission_type=DENY),
    )
    ask("no rules")
    ask("a good rule and an empty name", rule(probe), rule(probe, resource_name=""))
    ask("another cluster", rule(probe, resource_type=CLUSTER))
    ask("a principal of no kind", rule(probe, principal="ann"))
    ask("a group of users", rule(probe, principal=f"Group:{probe.name('users')}"))
    ask("a host's name", rule(probe, host="a.example"))
    ask("a delegation token", rule(probe, resource_type=TOKEN))
    ask("a filter's pattern", rule(probe, resource_pattern_type=MATCHING))
    ask("a filter's operation", rule(probe, operation=ANY))
    ask("an unknown operation", rule(probe, operation=UNKNOWN))


def describe_without_authorizer(probe: Probe) -> None:
    probe.ask("no authorizer", **any_rule())


def create_without_authorizer(probe: Probe) -> None:
    probe.ask("no authorizer", creations=[rule(probe)])


def delete_without_authorizer(probe: Probe) -> None:
    probe.ask("no authorizer", filters=[any_rule()])
