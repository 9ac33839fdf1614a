"""The driver against a plain model of memory, in which every transfer takes effect at once.

A `Session` writes a program for each core, with just the syncs that the manual asks for. So the driver must
give the plain model's bytes, and the checker must stay silent.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from ... import driver
from ...device_model import Core, profile
from .choices import Choices
from .verdict import require_no_findings

PES, CORES, SIZE, LINE = 2, 2, 4096, 64
ENGINES = ("sdma", "mte")

Who = tuple[int, int]  # a PE and one of its cores
Step = Callable[[Core], object]


class _Use(NamedTuple):
    who: Who
    engine: str
    pe: int
    start: int
    n: int
    writes: bool

    def conflicts(self, other: _Use) -> bool:
        meet = (
            self.pe == other.pe and self.start < other.start + other.n and other.start < self.start + self.n
        )
        return meet and (self.writes or other.writes)


class Session:
    def __init__(self, device: str, sq_depth: int, seed: int) -> None:
        self.world = driver.open(profile(device, sq_depth=sq_depth), PES, seed=seed)
        self.world.set_scratch(0, 32 + 512)
        self._heap = self.world.malloc(SIZE, "heap")
        self._plain = [bytearray((at // 3 + 97 * pe) % 251 for at in range(SIZE)) for pe in range(PES)]
        for buffer, contents in zip(self._heap, self._plain, strict=True):
            buffer.write(contents)
        self._programs: defaultdict[Who, list[Step]] = defaultdict(list)
        self._in_flight: list[_Use] = []
        self._unannounced: list[_Use] = []
        """Since the last barrier."""

    def _quiet(self, who: Who) -> None:
        self._programs[who].append(lambda core: self.world.shmem(core).quiet())
        self._in_flight = [use for use in self._in_flight if use.who != who]

    def _quiet_all(self) -> None:
        for who in sorted({use.who for use in self._in_flight}):
            self._quiet(who)
        self._unannounced = []

    def _add(self, step: Step, *uses: _Use) -> None:
        who, engine = uses[0][:2]
        if any(old.who != who and old.conflicts(new) for old in self._unannounced for new in uses):
            self._quiet_all()
            for pe in range(PES):
                for index in range(CORES):
                    self._programs[pe, index].append(lambda core: self.world.shmem(core).barrier_all())
        # One queue keeps its entries in order. Nothing else does.
        if any(
            old.conflicts(new) and not old.engine == engine == "sdma"
            for old in self._in_flight
            for new in uses
        ):
            self._quiet(who)
        self._programs[who].append(step)
        self._in_flight += uses
        self._unannounced += uses

    def transfer(self, who: Who, engine: str, puts: bool, peer: int, dst: int, src: int, n: int) -> None:
        own, n = who[0], min(n, SIZE - dst, SIZE - src)
        source = _Use(who, engine, own if puts else peer, src, n, False)
        target = _Use(who, engine, peer if puts else own, dst, n, True)
        refused = engine == "sdma" and target.pe != own and not self.world.profile.sdma_remote_write
        if refused or source.conflicts(target):
            return

        def step(core: Core) -> None:
            mover = self.world.sdma(core) if engine == "sdma" else self.world.mte(core)
            (mover.put_nbi if puts else mover.get_nbi)(self._heap + dst, self._heap + src, n, peer)

        self._add(step, source, target)
        self._plain[target.pe][dst : dst + n] = self._plain[source.pe][src : src + n]

    def signal(self, who: Who, adds: bool, peer: int, word: int, value: int) -> None:
        at = 4 * word

        def step(core: Core) -> None:
            self.world.shmem(core).signal(self._heap + at, value, peer, "add" if adds else "set")

        self._add(step, _Use(who, "mte", peer, at, 4, True))
        before = int.from_bytes(self._plain[peer][at : at + 4], "little") if adds else 0
        self._plain[peer][at : at + 4] = ((before + value) % 2**32).to_bytes(4, "little")

    def store(self, who: Who, at: int, value: int) -> None:
        def step(core: Core) -> None:
            core.dcci(self._heap + at)  # a stale line would be written back whole
            core.store(self._heap + at, bytes([value]))
            core.dcci(self._heap + at)

        self._add(step, _Use(who, "cache", who[0], at - at % LINE, LINE, True))
        self._plain[who[0]][at] = value

    def load(self, who: Who, line: int) -> None:
        at = LINE * line
        expected = bytes(self._plain[who[0]][at : at + LINE])

        def step(core: Core) -> None:
            core.dcci(self._heap + at)
            assert core.load(self._heap + at, LINE) == expected, f"line {line} differs on {core}"

        self._add(step, _Use(who, "cache", who[0], at, LINE, False))

    def launch(self) -> None:
        """Runs what has been written so far, and compares all memory."""
        self._quiet_all()
        programs, self._programs = self._programs, defaultdict(list)
        self.world.launch(lambda core: [step(core) for step in programs[core.pe, core.index]], cores=CORES)
        for pe, buffer in enumerate(self._heap):
            assert buffer.read() == self._plain[pe], f"the memory of PE {pe} differs from the plain model"
        require_no_findings(self.world.machine)


def check(data: bytes) -> None:
    choose = Choices(data)
    session = Session(choose.among(["a3", "a5"]), choose.among([2, 3, 8, 2049]), choose.below(256))
    with session.world:
        while choose.left:
            who, action = (choose.below(PES), choose.below(CORES)), choose.below(16)
            if action < 10:
                places = choose.below(SIZE), choose.below(SIZE), choose.below(choose.among([70, 1600]))
                session.transfer(who, choose.among(ENGINES), choose.one_in(2), choose.below(PES), *places)
            elif action < 12:
                session.signal(
                    who, action == 10, choose.below(PES), choose.below(SIZE // 4), choose.below(256)
                )
            elif action == 12:
                session.store(who, choose.below(SIZE), choose.below(256))
            elif action < 15:
                session.load(who, choose.below(SIZE // LINE))
            else:
                session.launch()
        session.launch()
    require_no_findings(session.world.machine)
