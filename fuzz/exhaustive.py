"""Depth-first search of all schedules, with dynamic partial-order reduction and sleep sets.

After Flanagan and Godefroid (2005), with the races and initials of Abdulla et al. (2014). The unit is an
actor: a core with its pipes and cache, or a queue. All of one actor's moves are taken to conflict, so each
is tried wherever the actor is. Moves of two actors conflict if they touch the same global memory and one
writes, or if one changes what the other can do next.

Some causal links, such as that from a barrier's early arrivers to its release, leave no footprint. So we
add every initial of a reversed race, not just one: the true initials are always among them.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ..device_model import Machine, supervised
from ..device_model.actors import OPERATIONS
from ..device_model.journal import ISSUED, READ, WROTE
from .detours import Recorder
from .errors import Nondeterministic, UsageError
from .runs import Outcome, Subject
from .schedules import Schedule
from .tape import Tape
from .tasks import ACTOR, ROLE, plain_choice

MOST_STEPS = 5000
_NOTIFIES = (-1, 0)  # they have no address, and are few enough to count as one place

Choice = tuple[int, int]  # a task and its variant
Extent = tuple[int, int]


def _meet(these: set[Extent], those: set[Extent]) -> bool:
    return any(low < end and start < high for low, high in these for start, end in those)


@dataclass
class _Footprint:
    actors: set[int] = field(default_factory=set)
    reads: set[Extent] = field(default_factory=set)
    writes: set[Extent] = field(default_factory=set)

    def conflicts(self, other: _Footprint) -> bool:
        return (
            not self.actors.isdisjoint(other.actors)
            or (bool(self.writes) and (_meet(self.writes, other.reads) or _meet(self.writes, other.writes)))
            or (bool(other.writes) and _meet(other.writes, self.reads))
        )

    def add(self, other: _Footprint) -> None:
        self.actors |= other.actors
        self.reads |= other.reads
        self.writes |= other.writes


class _State:
    """A point of the present run, with what is left to try from it."""

    def __init__(self, ready: list[int], asleep: dict[int, _Footprint], first: int) -> None:
        self.ready, self.asleep = ready, asleep
        self.enabled = {ACTOR[task] for task in ready}
        self.wanted: set[int] = set()
        self._begin(first)

    def _begin(self, first: int) -> None:
        self.actor, self.all_moves = ACTOR[first], _Footprint()
        own = [task for task in self.ready if ACTOR[task] == self.actor]
        self.untried: list[Choice] = [(task, 0) for task in own if task != first]
        self._choose((first, 0))
        if all(ROLE[task] == "eviction" for task in own):
            self.wanted |= self.enabled  # it need never happen, so it cannot stand in for the others

    def _choose(self, choice: Choice) -> None:
        self.choice, self.footprint, self.is_new = choice, _Footprint({self.actor}), True
        self.past = 0
        """The steps that happen before this one, as bits."""

    def advance(self) -> bool:
        """Moves on to the next choice, if one is left."""
        self.all_moves.add(self.footprint)
        if self.untried:
            self._choose(self.untried.pop())
            return True
        self.asleep[self.actor] = self.all_moves
        left = [task for task in self.ready if ACTOR[task] in self.wanted and ACTOR[task] not in self.asleep]
        if left:
            self._begin(left[0])
        return bool(left)


class _Descent:
    """The scheduler of one run: it repeats the choices of `states`, and adds states beyond them."""

    def __init__(self, states: list[_State]) -> None:
        self._states, self.tape = states, Tape(ISSUED | READ | WROTE, self._hear)
        self._known, self.steps, self._passes = len(states), 0, 0
        self._state: _State | None = None
        self._redundant = self.diverged = False

    def _hear(self, machine: Machine, entries: Any) -> None:
        if self._state is None or not self._state.is_new:
            return
        footprint, base = self._state.footprint, machine.memory.base(0)
        for entry in entries:
            if entry.what != ISSUED:
                start = entry.address - base  # the base may differ from run to run
                extent = (start, start + entry.extent) if start >= 0 else _NOTIFIES
                (footprint.writes if entry.what == WROTE else footprint.reads).add(extent)
            elif OPERATIONS[entry.op.kind] == "wait_notify":
                footprint.writes.add(_NOTIFIES)

    def end_step(self, ready: list[int]) -> None:
        self.tape.advance()
        state, self._state = self._state, None
        if state is None or not state.is_new:
            return
        state.is_new = False
        state.footprint.actors |= {ACTOR[task] for task in set(ready).symmetric_difference(state.ready)}
        state.wanted |= state.footprint.actors & state.enabled
        self._reverse_races(self.steps - 1)

    def _reverse_races(self, last: int) -> None:
        states, racing = self._states, []
        state = states[last]
        for earlier in range(last - 1, -1, -1):
            if not state.past >> earlier & 1 and states[earlier].footprint.conflicts(state.footprint):
                state.past |= states[earlier].past | 1 << earlier
                if states[earlier].actor != state.actor:
                    racing.append(earlier)
        for earlier in racing:
            free = [step for step in range(earlier + 1, last) if not states[step].past >> earlier & 1]
            among = sum(1 << step for step in free)
            states[earlier].wanted |= {states[s].actor for s in (*free, last) if not states[s].past & among}

    def _extend(self, ready: list[int]) -> None:
        asleep = {}
        if self._states:
            last = self._states[-1]
            asleep = {
                actor: moves for actor, moves in last.asleep.items() if not moves.conflicts(last.footprint)
            }
        awake = [task for task in ready if ACTOR[task] not in asleep]
        if awake and len(self._states) < MOST_STEPS:
            self._states.append(_State(ready, asleep, plain_choice(awake, 0)))
        else:
            self._redundant = True  # whatever follows was seen in an earlier run

    def pick(self, ready: list[int]) -> int:
        self.end_step(ready)
        self.steps += 1
        if self.steps <= self._known:
            self.diverged |= ready != self._states[self.steps - 1].ready
        elif not self._redundant and not self.diverged:
            self._extend(ready)
        if self._redundant or self.diverged:
            return plain_choice(ready, self.steps)
        self._state, self._passes = self._states[self.steps - 1], 0
        return self._state.choice[0]

    def draw(self, task: int, variants: int) -> int:
        if (state := self._state) is None:
            return 0
        variant = state.choice[1]
        if ROLE[task] != "code":
            if state.is_new and not variant:
                state.untried += [(task, other) for other in range(1, variants)]
            self.diverged |= variant >= variants
            return variant % variants
        self._passes += 1
        if state.is_new and self._passes > variant:
            state.untried.append((task, variant + 1))
        return int(self._passes <= variant)

    def finish(self) -> None:
        self.end_step([])
        if self.diverged or self.steps < self._known:
            raise Nondeterministic("two runs with the same choices made different steps")


Frontier = list[_State]


def all_runs(subject: Subject, states: Frontier) -> Iterator[tuple[Outcome, Schedule]]:
    """Start with no `states`. They then say where the search stands, and are empty after its last run."""
    while True:
        descent = _Descent(states)
        recorder = Recorder(descent)
        with supervised(descent.tape):
            outcome = subject.run(recorder)
        descent.finish()
        if len(states) >= MOST_STEPS and not outcome.findings:
            raise UsageError(
                f"a run of this test has over {MOST_STEPS} steps: too many to search exhaustively"
            )
        while states and not states[-1].advance():
            states.pop()
        yield outcome, Schedule.of(recorder.detours.values())
        if not states:
            return
