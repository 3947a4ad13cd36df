"""The fixtures that tests share."""

import re
from collections.abc import Callable, Generator, Iterator

import pytest

from harness.cluster import Cluster
from harness.groups import QUICK_GROUPS
from harness.tools import Tools

RACK_AWARE = {"replica.selector.class": "org.apache.kafka.common.replica.RackAwareReplicaSelector"}
SETTINGS = {
    **RACK_AWARE,
    **QUICK_GROUPS,
    "log.cleaner.backoff.ms": 200,
    "transaction.state.log.num.partitions": 3,
}


@pytest.fixture(scope="session")
def shared_cluster(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Cluster]:
    with Cluster.start(tmp_path_factory.mktemp("cluster"), (1, 2, 3), SETTINGS) as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster: Cluster) -> Iterator[Cluster]:
    """Brokers 1, 2 and 3, with as many shards. A test restarts those that it kills."""
    yield shared_cluster
    ended = [n for n, broker in shared_cluster.brokers.items() if broker.process.poll() is not None]
    for node in ended:
        shared_cluster.brokers[node].start()
    shared_cluster.wait_until_whole()
    assert not ended, f"these brokers were not running:\n{shared_cluster.logs()}"


@pytest.fixture
def name(request: pytest.FixtureRequest) -> str:
    """A name for a topic, which no other test has."""
    return re.sub(r"[^a-zA-Z0-9]+", "-", request.node.name).strip("-")


@pytest.fixture
def topic(cluster: Cluster, name: str) -> str:
    """Three partitions on every broker. Broker N leads partition N - 1."""
    cluster.create_topic(name)
    return name


@pytest.fixture(scope="session")
def tools() -> Iterator[Tools]:
    with Tools() as tools:
        yield tools


@pytest.fixture
def kafka(tools: Tools, cluster: Cluster) -> Callable[..., str]:
    """Runs one of Kafka's tools against the cluster."""

    def run(command: str, status: int = 0) -> str:
        return tools.run(f"{command} --bootstrap-server {cluster.bootstrap}", status)

    return run


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.failed:
        fixtures = getattr(item, "funcargs", {}).values()
        for cluster in {each for each in fixtures if isinstance(each, Cluster)}:
            report.sections.append(("The brokers' logs", cluster.logs()))
    return report
