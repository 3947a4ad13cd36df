"""Requests that log in, and that manage users."""

import hashlib
from typing import Any

from kafka.net.sasl.scram import ScramClient

from differential.probe import Probe
from harness import Json

SHA_256, SHA_512 = 1, 2
SALT = b"a grain of salt"
# Of the brokers' settings files.
USER, PASSWORD = "ann", "her password"


def plain_token(user: str = USER, password: str = PASSWORD, acts_for: str = "") -> bytes:
    return f"{acts_for}\0{user}\0{password}".encode()


def begin_login(probe: Probe, mechanism: str) -> None:
    probe.connect(probe.login_address)
    assert probe.connection.ask("SaslHandshake", 1, mechanism=mechanism)["error_code"] == 0


def log_in(probe: Probe) -> None:
    begin_login(probe, "PLAIN")
    assert probe.connection.ask("SaslAuthenticate", 2, auth_bytes=plain_token())["error_code"] == 0


def note_whether_served(probe: Probe, case: str) -> None:
    try:
        brokers = probe.connection.ask("Metadata", 12, topics=[])["brokers"]
    except ConnectionError:
        brokers = []
    probe.note(f"after {case}", {"is_served": bool(brokers)})


def credential(name: str, mechanism: int = SHA_256, iterations: int = 4096) -> Json:
    hash_name = "sha512" if mechanism == SHA_512 else "sha256"
    salted = hashlib.pbkdf2_hmac(hash_name, PASSWORD.encode(), SALT, iterations)
    fields = {"iterations": iterations, "salt": SALT, "salted_password": salted}
    return {"name": name, "mechanism": mechanism, **fields}


def add_users(probe: Probe, *credentials: Json) -> None:
    for each in credentials:
        reply = probe.connection.ask("AlterUserScramCredentials", 0, upsertions=[each])
        assert reply["results"][0]["error_code"] == 0, reply
    probe.settle()


def sasl_handshake(probe: Probe) -> None:
    def ask(case: str, mechanism: str) -> None:
        probe.ask(case, mechanism=mechanism).get("mechanisms", []).sort()

    ask("a listener without SASL", "PLAIN")
    for mechanism in ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "GSSAPI", "plain", ""):
        probe.connect(probe.login_address)
        ask(f"the mechanism {mechanism!r}", mechanism)
        note_whether_served(probe, f"the mechanism {mechanism!r}")
    log_in(probe)
    ask("a second login", "PLAIN")


def sasl_authenticate(probe: Probe) -> None:
    user = probe.name("user")
    add_users(probe, credential(user, SHA_256), credential(user, SHA_512, 8192))
    probe.ask("a listener without SASL", auth_bytes=plain_token())
    probe.connect(probe.login_address)
    probe.ask("no handshake", auth_bytes=plain_token())
    for case, token in {
        "a password": plain_token(),
        "a wrong password": plain_token(password="a guess"),
        "an unknown user": plain_token("nobody"),
        "a user who acts for herself": plain_token(acts_for=USER),
        "a user who acts for another": plain_token(acts_for="ANONYMOUS"),
        "an empty token": b"",
        "a user of the cluster in plain": plain_token(user),
    }.items():
        begin_login(probe, "PLAIN")
        probe.ask(case, auth_bytes=token)
        note_whether_served(probe, case)
    for mechanism in ("SCRAM-SHA-256", "SCRAM-SHA-512"):
        log_in_by_scram(probe, f"{mechanism} with a password", mechanism, user, PASSWORD)
        log_in_by_scram(probe, f"{mechanism} with a wrong password", mechanism, user, "a guess")


def log_in_by_scram(probe: Probe, case: str, mechanism: str, user: str, password: str) -> None:
    """The tokens hold nonces, so the client judges them and they are not compared."""
    client: Any = ScramClient(user, password, mechanism)
    begin_login(probe, mechanism)
    challenge = probe.ask(f"the challenge of {case}", auth_bytes=client.first_message())
    client.process_server_first_message(bytes(challenge.pop("auth_bytes")))
    verdict = probe.ask(case, auth_bytes=client.final_message())
    if verdict["error_code"] == 0:
        client.process_server_final_message(bytes(verdict.pop("auth_bytes")))
    note_whether_served(probe, case)


def sort_credentials(reply: Json) -> Json:
    for result in reply["results"]:
        result["credential_infos"].sort(key=repr)
    return reply


def describe_users(probe: Probe) -> None:
    one, both, unknown = map(probe.name, ("one", "both", "unknown"))
    add_users(probe, credential(one), credential(both), credential(both, SHA_512, 8192))
    for case, names in {
        "two users": [one, both],
        "an unknown user": [one, unknown],
        "a user twice": [one, one],
        "a user of the settings file": [USER],
    }.items():
        sort_credentials(probe.ask(case, users=[{"name": name} for name in names]))
    for case, users in (("every user", None), ("an empty list", list[Json]())):
        reply = sort_credentials(probe.ask(case, users=users))
        reply["results"] = probe.own(reply["results"], "user")


def alter_users(probe: Probe) -> None:
    user, other = probe.name("user"), probe.name("other")

    def ask(case: str, *upsertions: Json, deleted: tuple[int, ...] = ()) -> None:
        deletions = [{"name": user, "mechanism": mechanism} for mechanism in deleted]
        probe.ask(case, upsertions=list(upsertions), deletions=deletions)
        probe.settle()
        reply = probe.connection.ask("DescribeUserScramCredentials", 0, users=[{"name": user}])
        probe.note(f"after {case}", sort_credentials(reply))

    ask("a deletion of an unknown user", deleted=(SHA_256,))
    ask("two users", credential(user), credential(other))
    ask("a deletion of what is not there", deleted=(SHA_512,))
    ask("a second mechanism", credential(user, SHA_512))
    ask("another password", credential(user, iterations=8192))
    ask("too few iterations", credential(user, iterations=4095), credential(other))
    ask("too many iterations", credential(user, iterations=16385))
    ask("an unknown mechanism", credential(user, 9))
    ask("a deletion of an unknown mechanism", deleted=(9,))
    ask("an empty name", credential(""))
    ask("nothing")
    ask("a deletion", deleted=(SHA_512,))
    ask("the last deletion", deleted=(SHA_256,))
    ask("both mechanisms at once", credential(user), credential(user, SHA_512))
