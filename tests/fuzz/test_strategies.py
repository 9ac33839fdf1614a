"""The core makes most of a strategy's choices unasked, and they must be the ones that it would have made."""

import pytest

from sqekit.device_model import Machine, supervised
from sqekit.device_model.journal import ISSUED, WROTE, Journal
from sqekit.fuzz.builtin import moe, transfers
from sqekit.fuzz.detours import Fingerprinter
from sqekit.fuzz.runs import Subject
from sqekit.fuzz.strategies import Pct, Walk
from sqekit.fuzz.tasks import TURNS, next_turn


class Steps:
    def __init__(self):
        self.journals, self.made = {}, []

    def opened(self, machine):
        self.journals[machine] = Journal(machine, ISSUED | WROTE)

    def closing(self, machine):
        self.made += [(e.step, e.task, e.op.kind, e.extent) for e in self.journals[machine].take()]


def steps_of(test, scheduler):
    with supervised(steps := Steps()):
        assert Subject(test).run(scheduler).findings == []
    return steps.made


def long_enough_to_take_turns():
    with Machine() as machine:
        machine.launch(lambda core: [core.fence() for _ in range(9000)], cores=2)


@pytest.mark.parametrize("strategy", [lambda seed: Pct(seed, 200), Walk], ids=["pct", "walk"])
@pytest.mark.parametrize(
    ("test", "seeds"),
    [(transfers.put_signal, 40), (transfers.sdma, 4), (moe.batched, 4), (long_enough_to_take_turns, 2)],
)
def test_a_run_is_the_same_whether_or_not_each_choice_is_watched(test, seeds, strategy):
    runs = [steps_of(test, strategy(seed)) for seed in range(seeds)]
    assert runs == [steps_of(test, Fingerprinter(strategy(seed))) for seed in range(seeds)]
    assert len(set(map(tuple, runs))) > seeds // 2


def test_the_next_turn_is_the_first_step_at_which_tasks_take_turns():
    turns = [step for step in range(50_000) if step & TURNS == TURNS]
    for step in (0, 14_334, 14_335, 14_336, 16_382, 16_383, 16_384, 30_719, 32_767):
        assert next_turn(step) == min(turn for turn in turns if turn > step)
