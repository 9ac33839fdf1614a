"""Tells a failing run as the few steps that matter: its detours, and what led up to its first finding."""

from __future__ import annotations

import os
from collections import defaultdict, deque
from collections.abc import Iterator
from math import inf
from typing import Any

from ..device_model import Finding, Machine, Scheduler, supervised
from ..device_model.actors import OPERATIONS, Actor, Task
from ..device_model.journal import ISSUED, READ, SAW, WROTE
from ..device_model.operations import name_of, place_of
from ..device_model.sites import locate
from .detours import Detour, Move, Recorder
from .runs import Outcome, Subject
from .tape import Tape
from .tasks import ROLE
from .verdicts import RAISED

_MOST_STEPS_KEPT = 100_000
_MOST_DETOURS_TOLD = 12
_MOST_LANDINGS_TOLD = 2

Line = tuple[int, str]  # the step, and what happened in it


def _line_of(op: Any) -> str:
    location = locate(op.site)
    return f" ({os.path.basename(location.file)}:{location.line})" if location.line else ""


class _Chapter:
    """One machine's part. Addresses have names only while the machine is open."""

    def __init__(self, machine: Machine, steps: dict[int, list[Any]]) -> None:
        self._machine, self._steps = machine, steps
        self._entries = [(step, entry) for step, entries in steps.items() for entry in entries]
        self._issued = {e.op.serial: (step, e.op) for step, e in self._entries if e.what == ISSUED}

    def _operation(self, op: Any) -> str:
        spans = [("from", op.source), ("to", op.target)]
        places = [(word, place) for word, span in spans if (place := place_of(self._machine, span))]
        if len(places) == 2 and (in_gm := [p for p in places if not str(p[1].buffer).startswith("UB of")]):
            places = in_gm
        where = "".join(f" {word} {place}" for word, place in places)
        if OPERATIONS[op.kind] in ("dcci", "poll"):
            where = "".join(f" of {place}" for _, place in places)
        return f"{name_of(op)}{where}{_line_of(op)}"

    def _bytes(self, entry: Any) -> str:
        return str(self._machine.memory.place(entry.address, entry.extent))

    def _landing(self, entry: Any) -> str:
        task, op = Task.of(entry.task), entry.op
        verb = "writes" if entry.what == WROTE else "reads"
        who = f"{task.actor} evicts a line, which" if task.unit == "eviction" else Actor.of(op.actor)
        return f"{who} {verb} {self._bytes(entry)}, for the {name_of(op)}{_line_of(op)}"

    def _main_entry(self, step: int | None, task: int) -> Any:
        """What a task did in a step: its code's operation, or the bytes that it moved."""
        own = [e for e in self._steps.get(step or -1, ()) if e.op.actor == Task.of(task).actor.id]
        wanted = (ISSUED, READ) if ROLE[task] == "code" else (WROTE, READ)
        return next((entry for what in wanted for entry in own if entry.what == what), None)

    def of_detour(self, detour: Detour, held_at: int | None, made_at: int | None) -> Iterator[Line]:
        task, is_code = Task.of(detour.task), ROLE[detour.task] == "code"
        who, entry = task.actor if is_code else task, self._main_entry(made_at, detour.task)
        if held_at is not None:
            yield (
                held_at,
                f"{who} is held back" + (f" before its {self._operation(entry.op)}" if entry else ""),
            )
            yield from self._last_overtaker(task.actor.id, held_at, made_at or inf)
        if made_at is None:
            return
        if entry is None:
            yield made_at, f"{who} goes on"
        elif is_code:
            passing = ", and passes over an older value that would have satisfied it" * bool(detour.variant)
            yield made_at, f"{who} goes on with its {self._operation(entry.op)}{passing}"
        else:
            early = detour.variant and ROLE[detour.task] == "hardware"
            yield made_at, self._landing(entry) + ", ahead of the rest" * bool(early)

    def _last_overtaker(self, actor: int, start: int, stop: float) -> Iterator[Line]:
        """How far the others got while `actor` was held: their last access, or else their last call."""
        between = [
            pair for pair in reversed(self._entries) if start <= pair[0] < stop and pair[1].op.actor != actor
        ]
        for step, entry in between:
            if entry.what in (READ, WROTE):
                yield step, self._landing(entry)
                return
        for step, entry in between[:1]:
            yield step, f"{Actor.of(entry.op.actor)}: {self._operation(entry.op)}"

    def of_access(self, serial: int) -> Iterator[Line]:
        if serial not in self._issued:
            return
        issued_at, op = self._issued[serial]
        yield from self._last_flag_seen(op.actor, issued_at)
        yield issued_at, f"{Actor.of(op.actor)}: {self._operation(op)}"
        landings = [
            (step, entry)
            for step, entry in self._entries
            if entry.op.serial == serial and entry.what in (READ, WROTE) and step != issued_at
        ]
        for step, entry in landings[-_MOST_LANDINGS_TOLD:] if OPERATIONS[op.kind] != "poll" else ():
            yield step, self._landing(entry)

    def _last_flag_seen(self, actor: int, before: int) -> Iterator[Line]:
        for step, entry in reversed(self._entries):
            if (
                step <= before
                and entry.what == SAW
                and entry.op.actor == actor
                and entry.other in self._issued
            ):
                write = self._issued[entry.other][1]
                flag = self._bytes(entry) if entry.extent else "a notify"
                seen = f"sees {flag}{_line_of(entry.op)}"
                yield step, f"{Actor.of(actor)} {seen}, as {Actor.of(write.actor)} wrote it{_line_of(write)}"
                return


class _Narrator(Recorder):
    def __init__(self, scheduler: Scheduler, finding: Finding) -> None:
        super().__init__(scheduler)
        self._finding = finding
        self._heard: defaultdict[Machine, deque[tuple[int, Any]]] = defaultdict(
            lambda: deque(maxlen=_MOST_STEPS_KEPT)
        )
        self._tape = Tape(
            ISSUED | READ | WROTE | SAW, lambda m, entries: self._heard[m].append((self.steps, entries))
        )
        self._first_steps: dict[Machine, int] = {}
        self.lines: list[Line] = []

    def pick(self, ready: list[int]) -> int:
        self._tape.advance()
        return super().pick(ready)

    def opened(self, machine: Machine) -> None:
        self._tape.opened(machine)
        self._first_steps[machine] = self.steps + 1

    def closing(self, machine: Machine) -> None:
        self._tape.closing(machine)
        steps: dict[int, list[Any]] = {}
        for step, entries in self._heard[machine]:
            steps.setdefault(step, []).extend(entries)
        chapter = _Chapter(machine, steps)
        for move in self._moves_since(self._first_steps[machine]):
            self.lines += chapter.of_detour(
                self.detours[move], self.held_at.get(move), self.made_at.get(move)
            )
        for finding in machine.findings:
            if finding.key == self._finding.key:
                for access in finding.accesses:
                    self.lines += chapter.of_access(access.step)
        del self._heard[machine]

    def _moves_since(self, step: int) -> list[Move]:
        moves = [move for move in self.detours if (self.held_at.get(move) or self.made_at[move]) >= step]
        return moves if len(moves) <= _MOST_DETOURS_TOLD else []


def narrate(subject: Subject, scheduler: Scheduler, finding: Finding) -> tuple[Outcome, int, list[str]]:
    """Runs the test once more. Returns how it ended, its fingerprint and the story of `finding`."""
    narrator = _Narrator(scheduler, finding)
    with supervised(narrator):
        outcome = subject.run(narrator)
    story: list[str] = []
    for step in sorted({step for step, _ in narrator.lines}):
        told = [text for at, text in narrator.lines if at == step]
        # A hold comes before the step that overtakes it, and a detour's line may repeat an access's.
        told.sort(key=lambda text: " is held back" not in text)
        story += [text for text in dict.fromkeys(told) if not any(_extends(other, text) for other in told)]
    ending = f"{finding.kind}: {finding.summary}"
    if finding.kind in RAISED and finding.accesses:
        ending = (
            f"{finding.summary} ({os.path.basename(finding.accesses[0].file)}:{finding.accesses[0].line})"
        )
    return outcome, narrator.fingerprint, [*story, ending]


def _extends(longer: str, text: str) -> bool:
    return longer != text and longer.startswith((text, text.replace(": ", " goes on with its ", 1)))
