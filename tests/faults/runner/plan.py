"""Which faults come, where, in what order and for how long. The seed alone decides."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from random import Random

NODES = (1, 2, 3)
SESSION_S = 1.0

# The least and the most seconds that a fault is in force.
BRIEF = (0.05, SESSION_S / 2)
ANY = (0.0, SESSION_S * 1.5)
PAST_SESSION = (SESSION_S * 1.2, SESSION_S * 2.5)
# The controller's successor takes up to 1.8 s, and then gives everyone a new session.
PAST_ELECTION = (2.0, 2.0 + SESSION_S * 2)

OVERLAPPING_SHARE = 0.7
# The other rounds begin at the first acks, when a replica may be starting or catching up.
FROM_WHOLE_SHARE = 0.4


class Action(Enum):
    KILL = auto()
    KILL_TWICE = auto()
    TERMINATE = auto()
    PAUSE = auto()
    ISOLATE = auto()
    ISOLATE_CONTROLLER = auto()
    CUT_FROM_PEERS = auto()
    CUT_LINK = auto()
    CUT_ONE_WAY = auto()
    CUT_REPLIES = auto()
    CUT_POWER = auto()
    FAIL_DISK = auto()
    FILL_DISK = auto()


SIGNALS = {Action.KILL, Action.KILL_TWICE, Action.TERMINATE, Action.PAUSE}
ON_PROCESS = SIGNALS | {Action.CUT_POWER, Action.FAIL_DISK}
# A broker that is still starting may rightly die of these, or cannot name the controller.
NEED_WHOLE = {Action.TERMINATE, Action.FAIL_DISK, Action.FILL_DISK, Action.ISOLATE_CONTROLLER}


@dataclass(frozen=True)
class Kind:
    name: str
    action: Action
    node_count: int
    seconds: tuple[float, float]

    @property
    def needs_root(self) -> bool:
        return self.action not in SIGNALS


KINDS = (
    Kind("kill-one", Action.KILL, 1, ANY),
    Kind("kill-two", Action.KILL, 2, ANY),
    Kind("kill-all", Action.KILL, 3, BRIEF),
    Kind("kill-twice", Action.KILL_TWICE, 1, BRIEF),
    Kind("terminate", Action.TERMINATE, 1, BRIEF),
    Kind("pause-short", Action.PAUSE, 1, BRIEF),
    Kind("pause-long", Action.PAUSE, 1, PAST_SESSION),
    Kind("isolate", Action.ISOLATE, 1, PAST_SESSION),
    Kind("isolate-controller", Action.ISOLATE_CONTROLLER, 0, PAST_ELECTION),
    Kind("cut-from-peers", Action.CUT_FROM_PEERS, 1, PAST_SESSION),
    Kind("cut-link", Action.CUT_LINK, 2, PAST_SESSION),
    Kind("cut-one-way", Action.CUT_ONE_WAY, 1, PAST_SESSION),
    Kind("cut-replies", Action.CUT_REPLIES, 1, ANY),
    Kind("power-cut-one", Action.CUT_POWER, 1, ANY),
    Kind("power-cut-all", Action.CUT_POWER, 3, BRIEF),
    Kind("failed-disk", Action.FAIL_DISK, 1, ANY),
    Kind("full-disk-one", Action.FILL_DISK, 1, PAST_SESSION),
    Kind("full-disk-all", Action.FILL_DISK, 3, ANY),
)


@dataclass(frozen=True)
class Step:
    kind: Kind
    nodes: tuple[int, ...]
    seconds: float
    # For the lesser choices, such as the number of shards after a restart.
    seed: int

    def can_enclose(self, inner: "Step") -> bool:
        outer_action, inner_action = self.kind.action, inner.kind.action
        if inner_action in (Action.FILL_DISK, Action.ISOLATE_CONTROLLER):
            return False
        if outer_action in ON_PROCESS and inner_action in ON_PROCESS:
            return not set(self.nodes) & set(inner.nodes)
        return True


@dataclass(frozen=True)
class Round:
    """One fault, or a second within the first. The cluster must serve again after it."""

    steps: tuple[Step, ...]
    from_whole: bool

    def __str__(self) -> str:
        steps = (" ".join(map(str, (step.kind.name, *step.nodes))) for step in self.steps)
        return ", and within it ".join(steps)


def deal(random: Random, kinds: Sequence[Kind]) -> Iterator[Step]:
    """Every kind comes once before any comes again."""
    while True:
        for kind in random.sample(kinds, len(kinds)):
            nodes = tuple(sorted(random.sample(NODES, kind.node_count)))
            yield Step(kind, nodes, random.uniform(*kind.seconds), random.getrandbits(32))


def make_plan(seed: int, count: int, kinds: Sequence[Kind]) -> list[Round]:
    random = Random(seed)
    groups: list[list[Step]] = []
    for _, step in zip(range(count), deal(random, kinds), strict=False):
        may_join = groups and len(groups[-1]) == 1 and groups[-1][0].can_enclose(step)
        if may_join and random.random() < OVERLAPPING_SHARE:
            groups[-1].append(step)
        else:
            groups.append([step])

    def from_whole(steps: list[Step]) -> bool:
        is_needed = any(step.kind.action in NEED_WHOLE for step in steps)
        return is_needed or random.random() < FROM_WHOLE_SHARE

    return [Round(tuple(steps), from_whole(steps)) for steps in groups]
