"""Kafka's tools move replicas and change the brokers' settings."""

import json

from harness.process import wait_for


def settings_of(cluster, node):
    shown = json.loads(cluster.chiplog("cluster", "config", "--broker", node, "--json", via=node))
    return {each["key"]: (each["value"], each["source"]) for each in shown}


def test_reassign_partitions_throttles_lists_cancels_and_verifies(cluster, kafka, name, tmp_path):
    def plan(*replicas):
        partitions = [{"topic": name, "partition": 0, "replicas": replicas}]
        (tmp_path / "plan.json").write_text(json.dumps({"version": 1, "partitions": partitions}))
        return f"reassign-partitions --reassignment-json-file {tmp_path}/plan.json"

    def wait_for_replicas(*replicas):
        def is_shown(node):
            return cluster.describe(name, node)["partitions"][0]["replicas"] == list(replicas)

        wait_for(f"the replicas to be {replicas}", lambda: all(map(is_shown, cluster.brokers)))

    cluster.create_topic(name, "1")
    cluster.chiplog("produce", name, stdin="x" * 500_000)
    kafka(f"{plan(2, 3)} --execute --throttle 1")
    wait_for_replicas(1, 2, 3)
    assert f"{name}-0: replicas: 1,2,3. adding: 2,3. removing: 1." in kafka(
        "reassign-partitions --list"
    )
    assert "still in progress" in kafka(f"{plan(2, 3)} --verify")
    kafka(f"{plan(2, 3)} --cancel")
    wait_for_replicas(1)

    kafka(f"{plan(3, 2)} --execute --throttle 50000000")
    wait_for_replicas(3, 2)
    assert "is completed" in kafka(f"{plan(3, 2)} --verify")
    rate = "follower.replication.throttled.rate"
    wait_for("no throttle", lambda: all(rate not in settings_of(cluster, n) for n in (1, 2, 3)))
    assert len(cluster.records(name)) == 1


def test_configs_changes_a_default_of_the_cluster_and_refuses_one_that_needs_a_restart(
    cluster, kafka
):
    configs, key = (
        "configs --entity-type brokers --entity-default",
        "log.cleaner.min.cleanable.ratio",
    )

    def wait_until_it_is(expected):
        def is_everywhere():
            return all(settings_of(cluster, node).get(key) == expected for node in cluster.brokers)

        wait_for(f"{key} to be {expected}", is_everywhere)

    kafka(f"{configs} --alter --add-config {key}=0.25")
    wait_until_it_is(("0.25", "cluster"))
    assert f"{key}=0.25" in kafka(f"{configs} --describe")
    kafka(f"{configs} --alter --delete-config {key}")
    wait_until_it_is(None)
    assert "needs a restart" in kafka(f"{configs} --alter --add-config cores=2", status=1)


def test_configs_sets_lists_and_removes_a_quota(cluster, kafka, name):
    configs = f"configs --entity-type clients --entity-name {name}"

    def wait_until_it_is(expected):
        def rates(node):
            shown = cluster.chiplog("cluster", "quota", "--client", name, "--json", via=node)
            return [each["producer_byte_rate"] for each in json.loads(shown)]

        wait_for("the quota", lambda: all(rates(node) == expected for node in cluster.brokers))

    kafka(f"{configs} --alter --add-config producer_byte_rate=1024")
    wait_until_it_is([1024])
    assert "producer_byte_rate=1024" in kafka(f"{configs} --describe")
    kafka(f"{configs} --alter --delete-config producer_byte_rate")
    wait_until_it_is([])
