"""A sound history passes, and each anomaly is found in a history that has it."""

import subprocess
from pathlib import Path

import pytest

from checker import judge
from checker.facts import Facts
from checker.history import (
    Ack,
    Copies,
    Event,
    Failure,
    Fault,
    Heal,
    Plan,
    Read,
    Recorder,
    Refusal,
    Send,
    Unknown,
)

PLAN = Plan(seed=0, faults=["kill"], partitions=1, producers=["p"], readers=["live", "replica"])
KILL, HEAL = Fault("kill", [1]), Heal("kill")
DIGEST = 7


def send(key: str, producer: str = "p") -> Send:
    return Send(producer, key, 0, DIGEST)


def acked(key: str, offset: int) -> list[Event]:
    return [send(key), Ack(key, 0, offset)]


def reads(reader: str, keys: str) -> list[Event]:
    return [Read(reader, 0, offset, key, DIGEST) for offset, key in enumerate(keys)]


def history(outcome: Event | None, last_offset: int, log: str, replica: str = "") -> list[Event]:
    """Record a is acked before a fault, b meets it and has `outcome`, and c is acked after it."""
    writes = [*acked("a", 0), send("b"), KILL, HEAL, outcome, *acked("c", last_offset)]
    return [PLAN, *filter(None, writes), *reads("live", log), *reads("replica", replica or log)]


def replaced(events: list[Event], old: Event, *new: Event) -> list[Event]:
    place = events.index(old)
    return [*events[:place], *new, *events[place + 1 :]]


def anomalies(events: list[Event]) -> set[str]:
    return {anomaly.kind for anomaly in judge(Facts(enumerate(events)))}


ACK, REFUSAL, UNKNOWN = Ack("b", 0, 1), Refusal("b", "full"), Unknown("b", "timed out")
SOUND = history(ACK, 2, "abc")
A, B, C = reads("live", "abc")

GOOD = {
    "acked": SOUND,
    "copied once each": [*SOUND, Copies("c", 3, [2, 0, 1])],
    "acked with no offset": history(Ack("b", 0, None), 2, "abc"),
    "refused, and absent": history(REFUSAL, 1, "ac"),
    "unknown, and absent": history(UNKNOWN, 1, "ac"),
    "unknown, and stored": history(UNKNOWN, 2, "abc"),
    "read before its ack": replaced(replaced(replaced(SOUND, B), A), ACK, A, B, ACK),
    "overtaken by another producer": replaced(
        history(Ack("b", 0, 2), 1, "acb"), send("b"), send("b", producer="q")
    ),
}
BAD: dict[str, tuple[list[Event], set[str]]] = {
    "an acked tail that nobody has": (history(ACK, 2, "ab"), {"lost"}),
    "an acked record that a replica lacks": (history(ACK, 2, "abc", "ab"), {"lost"}),
    "an ack with no offset, and no record": (history(Ack("b", 0, None), 1, "ac"), {"lost"}),
    "a reader that never read": ([PLAN._replace(readers=["final"]), *SOUND[1:]], {"lost"}),
    "an acked offset used again": (history(ACK, 1, "ac"), {"conflict", "lost"}),
    "an ack with the wrong offset": (history(ACK, 3, "abc"), {"duplicate", "lost"}),
    "a retry stored twice": (history(ACK, 3, "abbc"), {"duplicate"}),
    "an unknown write stored twice": (history(UNKNOWN, 3, "abbc"), {"duplicate"}),
    "an uncommitted record read": (
        [*SOUND, send("d"), Unknown("d", ""), Read("live", 0, 3, "d", DIGEST)],
        {"divergent"},
    ),
    "replicas that differ": (
        history(UNKNOWN, 2, "abc", "axc"),
        {"conflict", "divergent", "never-sent"},
    ),
    "a refused record read": (history(REFUSAL, 2, "abc"), {"refused-but-read"}),
    "a record that nobody sent": (history(ACK, 2, "abcx"), {"never-sent"}),
    "another value": (replaced(SOUND, B, Read("live", 0, 1, "b", DIGEST + 1)), {"altered"}),
    "another partition": (replaced(SOUND, send("b"), Send("p", "b", 1, DIGEST)), {"altered"}),
    "a consumer that skips": (replaced(SOUND, B), {"skip", "lost"}),
    "a consumer that begins late": (replaced(SOUND, A), {"skip", "lost"}),
    "a consumer that repeats": (replaced(SOUND, B, B, B), {"reversal"}),
    "a consumer that goes back": (replaced(SOUND, C, C, B, C), {"reversal"}),
    "an acked write overtaken": (history(Ack("b", 0, 2), 1, "acb"), {"reordered"}),
    "an unknown write overtaken": (history(UNKNOWN, 1, "acb"), {"reordered"}),
    "an input not copied": ([*SOUND, Copies("c", 3, [0, 2])], {"lost"}),
    "an aborted copy read": ([*SOUND, Copies("c", 2, [0, 1, 1])], {"duplicate"}),
    "no outcome": (history(None, 2, "abc"), {"unanswered"}),
    "two outcomes": (replaced(SOUND, ACK, ACK, REFUSAL), {"answered-twice"}),
    "a broker that exits": ([*SOUND, Failure("broker 1 exited with 1")], {"failure"}),
    "a fault that never came": (replaced(replaced(SOUND, KILL), HEAL), {"incomplete"}),
    "a fault that never went": (replaced(SOUND, HEAL), {"incomplete"}),
    "a fault that met no write": (replaced(replaced(SOUND, ACK), KILL, ACK, KILL), {"idle"}),
    "no ack after the last fault": ([*SOUND, KILL, HEAL], {"unavailable"}),
    "no ack between faults": (replaced(SOUND, HEAL, HEAL, KILL, HEAL), {"unavailable"}),
    "only old writes acked after a fault": (
        replaced(replaced(SOUND, send("c")), KILL, send("c"), KILL),
        {"unavailable"},
    ),
    "a partition never acked": ([PLAN._replace(partitions=2), *SOUND[1:]], {"unavailable"}),
    "a producer never acked": ([PLAN._replace(producers=["p", "q"]), *SOUND[1:]], {"unavailable"}),
    "nothing at all": ([PLAN], {"incomplete", "unavailable"}),
}


@pytest.mark.parametrize("name", GOOD)
def test_a_sound_history_passes(name: str) -> None:
    assert anomalies(GOOD[name]) == set()


@pytest.mark.parametrize("name", BAD)
def test_a_bad_history_shows_just_its_anomalies(name: str) -> None:
    events, expected = BAD[name]
    assert anomalies(events) == expected


@pytest.mark.parametrize(
    ("events", "status", "said"),
    [
        (SOUND, 0, "no anomalies"),
        (history(ACK, 2, "abc", "ab"), 1, "c at 0@2 is not in replica"),
        ([], 2, "does not begin with a plan"),
        ([*SOUND, send("a")], 2, "does not fit"),
        ([*SOUND, Ack("x", 0, 3)], 2, "does not fit"),
    ],
)
def test_the_command_judges_a_file(
    tmp_path: Path, events: list[Event], status: int, said: str
) -> None:
    path = tmp_path / "history.jsonl"
    with path.open("w") as file:
        recorder = Recorder(file)
        for event in events:
            recorder.add(event)
    command = [Path(__file__).with_name("check"), path]
    judged = subprocess.run(command, capture_output=True, text=True)
    assert judged.returncode == status
    assert said in judged.stdout + judged.stderr
