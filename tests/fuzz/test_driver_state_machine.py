"""Hypothesis drives the driver against a plain model of memory."""

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from sqekit import driver
from sqekit.device_model import Hazard
from sqekit.fuzz.builtin.programs import CORES, ENGINES, LINE, PES, SIZE, Session

PE = st.integers(0, PES - 1)
WHO = st.tuples(PE, st.integers(0, CORES - 1))
PLACE = st.integers(0, SIZE - 1)
SETTINGS = settings(max_examples=100, derandomize=True, database=None, deadline=None)


class Driver(RuleBasedStateMachine):
    session = None

    @initialize(device=st.sampled_from(["a3", "a5"]), depth=st.integers(2, 9), seed=st.integers(0, 999))
    def open(self, device, depth, seed):
        self.session = Session(device, depth, seed)

    @rule(
        who=WHO, engine=st.sampled_from(ENGINES), puts=st.booleans(), peer=PE, dst=PLACE, src=PLACE, n=PLACE
    )
    def transfer(self, who, engine, puts, peer, dst, src, n):
        self.session.transfer(who, engine, puts, peer, dst, src, n)

    @rule(who=WHO, adds=st.booleans(), peer=PE, at=PLACE, value=st.integers(-(2**31), 2**31 - 1))
    def signal(self, who, adds, peer, at, value):
        self.session.signal(who, adds, peer, at // 4, value)

    @rule(who=WHO, at=PLACE, value=st.integers(0, 255))
    def store(self, who, at, value):
        self.session.store(who, at, value)

    @rule(who=WHO, at=PLACE)
    def load(self, who, at):
        self.session.load(who, at // LINE)

    @rule()
    def launch(self):
        self.session.launch()

    def teardown(self):
        if self.session:
            with self.session.world:
                self.session.launch()


def test_the_driver_agrees_with_the_plain_model():
    run_state_machine_as_test(Driver, settings=SETTINGS)


def test_the_machine_catches_a_broken_driver(monkeypatch):
    monkeypatch.setattr(driver.Sdma, "quiet", lambda self: None)
    with pytest.raises(Hazard):
        run_state_machine_as_test(
            Driver, settings=settings(SETTINGS, phases=[Phase.generate], report_multiple_bugs=False)
        )
