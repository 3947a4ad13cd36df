"""Kafka's clients and tools over TLS, with logins and ACLs."""

import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest

from harness import Json
from harness.clients import CONFLUENT, FRANZ_GO, JAVA, Client
from harness.cluster import Cluster, write_properties
from harness.groups import QUICK_GROUPS
from harness.process import PATIENCE_S, wait_for
from harness.tools import Tools

MODULES = "org.apache.kafka.common.security"
ROOT = ("root", "the first")
RECORD: Json = {"partition": 0, "timestamp": 1, "key": "k", "value": "v" * 50_000, "headers": []}


def make_certificates(directory: Path) -> None:
    new = "openssl req -x509 -newkey rsa:2048 -nodes"
    for command in [
        f"{new} -subj /CN=authority -keyout authority.key -out authority.pem",
        f"{new} -subj /CN=broker -keyout broker.key -out broker.pem"
        " -CA authority.pem -CAkey authority.key"
        " -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1",
    ]:
        subprocess.run(command.split(), cwd=directory, check=True, capture_output=True)


@pytest.fixture(scope="module")
def secured(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Cluster]:
    """The native listeners stay open, so that the harness is the super user ANONYMOUS."""
    directory = tmp_path_factory.mktemp("secured")
    make_certificates(directory)
    root = f'username="{ROOT[0]}" password="{ROOT[1]}" user_{ROOT[0]}="{ROOT[1]}"'
    settings = {
        **QUICK_GROUPS,
        "listener.security.protocol.map": "CONTROLLER:SASL_SSL",
        "ssl.certificate.location": directory / "broker.pem",
        "ssl.key.location": directory / "broker.key",
        "ssl.truststore.location": directory / "authority.pem",
        "sasl.enabled.mechanisms": "SCRAM-SHA-256,SCRAM-SHA-512,PLAIN",
        "sasl.jaas.config": f"{MODULES}.scram.ScramLoginModule required {root};",
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:root;User:ANONYMOUS",
    }
    with Cluster.start(directory, (1, 2, 1), settings, listener="SASL_SSL") as cluster:
        yield cluster


def login(cluster: Cluster, user: str, password: str, mechanism: str = "SCRAM-SHA-256") -> Json:
    module = "plain.PlainLoginModule" if mechanism == "PLAIN" else "scram.ScramLoginModule"
    return {
        "authority": str(cluster.directory / "authority.pem"),
        "mechanism": mechanism,
        "user": user,
        "password": password,
        "jaas": f'{MODULES}.{module} required username="{user}" password="{password}";',
    }


def tool_options(cluster: Cluster, user: str, password: str) -> str:
    details = login(cluster, user, password)
    settings = {
        "security.protocol": "SASL_SSL",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": details["authority"],
        "sasl.mechanism": details["mechanism"],
        "sasl.jaas.config": details["jaas"],
    }
    file = write_properties(cluster.directory / f"{user}.properties", settings)
    return f"--bootstrap-server {cluster.bootstrap} --command-config {file}"


def wait_until_all_list(cluster: Cluster, kind: str, name: str, is_listed: bool = True) -> None:
    def agrees(node: int) -> bool:
        return (name in cluster.chiplog(kind, "list", via=node)) == is_listed

    wait_for(f"every broker's {kind} list", lambda: all(map(agrees, cluster.brokers)))


@pytest.mark.parametrize(
    "mechanism", [pytest.param("SCRAM-SHA-256", marks=pytest.mark.smoke), "SCRAM-SHA-512", "PLAIN"]
)
@pytest.mark.parametrize("client", [JAVA, CONFLUENT, FRANZ_GO], ids=str)
def test_a_client_writes_and_reads_in_a_group_with_what_kafka_acls_grants(
    secured: Cluster, tools: Tools, name: str, client: Client, mechanism: str
) -> None:
    secured.create_topic(name)
    secured.chiplog("user", "set", name, stdin="a password, with = and ü")
    grant = f"--allow-principal User:{name} --producer --consumer --topic {name} --group {name}"
    tools.run(f"acls --add {grant} {tool_options(secured, *ROOT)}")
    wait_until_all_list(secured, "acl", name)
    own = login(secured, name, "a password, with = and ü", mechanism)

    with client.start("produce", secured, topic=name, codec="none", login=own) as producer:
        producer.send([RECORD | {"partition": number % 3} for number in range(30)])
        assert len(producer.finish()) == 30
    with client.join(secured, name, "classic", login=own) as member:
        member.wait_for_records(30)
        member.finish()
        assert [record["value"] for record in member.records] == [RECORD["value"]] * 30


@pytest.mark.smoke
def test_kafkas_tools_manage_users_and_acls(secured: Cluster, tools: Tools) -> None:
    root = tool_options(secured, *ROOT)
    secured.create_topic("pay-1")
    user = f"configs --entity-type users --entity-name ann {root}"
    tools.run(f"{user} --alter --add-config SCRAM-SHA-256=[iterations=8192,password=hers]")
    wait_until_all_list(secured, "user", "ann")
    assert "SCRAM-SHA-256=iterations=8192" in tools.run(f"{user} --describe")
    guess = tool_options(secured, "ann", "a guess")
    assert "name or password is wrong" in tools.run(f"topics --list {guess}", status=1)

    ann = tool_options(secured, "ann", "hers")
    assert "pay-1" not in tools.run(f"topics --list {ann}")
    rule = "--allow-principal User:ann --operation Describe --topic pay-"
    rule += f" --resource-pattern-type prefixed {root}"
    tools.run(f"acls --add {rule}")
    wait_until_all_list(secured, "acl", "User:ann")
    assert "pay-1" in tools.run(f"topics --list {ann}")
    refusal = tools.run(f"topics --delete --topic pay-1 {ann}", status=1)
    assert "TopicAuthorizationException" in refusal
    assert "User:ann" in tools.run(
        f"acls --list --topic pay-1 --resource-pattern-type match {root}"
    )
    tools.run(f"acls --remove --force {rule}")
    wait_until_all_list(secured, "acl", "User:ann", is_listed=False)
    tools.run(f"{user} --alter --delete-config SCRAM-SHA-256")
    wait_until_all_list(secured, "user", "ann", is_listed=False)

    settings = tools.run(f"configs --describe --all --entity-type brokers --entity-name 1 {root}")
    assert "sasl.jaas.config=null sensitive=true" in settings
    assert ROOT[1] not in settings + secured.logs()


def test_librdkafka_is_told_of_a_wrong_password(secured: Cluster) -> None:
    command = ["kcat", "-L", "-m", "2", "-b", secured.bootstrap, "-Xsecurity.protocol=SASL_SSL"]
    command += [f"-Xssl.ca.location={secured.directory}/authority.pem", "-Xsasl.username=root"]
    command += ["-Xsasl.mechanism=SCRAM-SHA-512", "-Xsasl.password=guess"]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S)
    assert ended.returncode != 0
    assert "name or password is wrong" in ended.stderr
