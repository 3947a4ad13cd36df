"""What a seed makes of the faults."""

from collections import Counter

import pytest

from runner.plan import KINDS, ON_PROCESS, make_plan


def test_the_seed_alone_decides() -> None:
    assert make_plan(1, 50, KINDS) == make_plan(1, 50, KINDS) != make_plan(2, 50, KINDS)


@pytest.mark.parametrize("seed", range(5))
def test_every_kind_comes_as_often_and_no_process_is_struck_twice_at_once(seed: int) -> None:
    rounds = make_plan(seed, 10 * len(KINDS), KINDS)
    assert Counter(step.kind for each in rounds for step in each.steps) == dict.fromkeys(KINDS, 10)
    assert {len(each.steps) for each in rounds} == {1, 2}
    assert {each.from_whole for each in rounds} == {False, True}
    for each in rounds:
        struck = [n for step in each.steps if step.kind.action in ON_PROCESS for n in step.nodes]
        assert len(struck) == len(set(struck))
