"""What a correct run could do faster. None of it is a finding."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from .._core import lib
from ..profiles import Profile
from ..sites import Location, locate
from . import transfers
from .arrays import NONE, Array, changes, groups, ranks
from .cost_model import Costs
from .figures import Figure, size_text
from .log import Log
from .prices import Prices, transfer_by_mte, transfer_by_sdma
from .simulation import Times
from .transfers import Transfers

_LEAST_SDMA_BYTES = 16 << 10
_MOST_ISSUES = 256
_HABIT = 4
"""This many puts in a row, each with its own quiet, are a loop that could do with one."""
_CLEARLY_FASTER = 1.5


@dataclass(frozen=True, kw_only=True)
class Advice:
    """One kind of waste at one source line. The summary describes its first occurrence."""

    kind: str
    summary: str
    remedy: str
    file: str
    line: int
    count: int

    def __str__(self) -> str:
        times = f" ({self.count:,} times)" if self.count > 1 else ""
        return f"{self.kind}: {self.summary}{times}\n  {Location(self.file, self.line)}\n  Try: {self.remedy}"


def _last_before(keys: Array, positions: Array, wanted: Array, before: Array) -> Array:
    """For each wanted key, the place of the last entry with that key and an earlier position."""
    if not len(keys):
        return np.full(len(wanted), NONE)
    _, numbers = np.unique(np.append(keys, wanted), return_inverse=True)
    stamps = numbers * (max(positions.max(), before.max(initial=0)) + 1) + np.append(positions, before)
    order = np.argsort(stamps[: len(keys)])
    earlier = np.searchsorted(stamps[order], stamps[len(keys) :]) - 1
    return np.where((earlier >= 0) & (keys[order[earlier]] == wanted), order[earlier], NONE)


class Adviser:
    def __init__(self, log: Log, prices: Prices, times: Times, costs: Costs, profile: Profile) -> None:
        self._log, self._prices, self._times, self._costs, self._profile = log, prices, times, costs, profile
        self._relays = transfers.relays(log)
        self._sdma, self._mte = transfers.by_sdma(log), transfers.by_mte(log, *self._relays)
        self._quiets, self._quieted = transfers.sdma_quiets(log)

    def advice(self) -> list[Advice]:
        found = [
            *self._small(),
            *self._unaligned(),
            *self._unquieted(),
            *self._quiet_each(),
            *self._staged(),
            *self._slow_mte(),
            *self._slow_sdma(),
        ]
        return sorted(found, key=lambda advice: -advice.count)

    def _by_line(
        self, kind: str, rows: Array, summary: Callable[[int], str], remedy: str
    ) -> Iterator[Advice]:
        """`summary` gets a place in `rows`."""
        sites, lines = self._log.site[rows], dict[Location, list[int]]()
        for places in groups(sites):
            lines.setdefault(locate(int(sites[places[0]])), []).extend(places.tolist())
        for line, same in lines.items():
            text = summary(min(same))
            yield Advice(
                kind=kind, summary=text, remedy=remedy, file=line.file, line=line.line, count=len(same)
            )

    def _name(self, address: int) -> str:
        places = self._log.places
        buffer = places.buffers[places.buffer_of(np.array([address]))[0]]
        return f"{buffer.buffer}[{address - buffer.address}] on PE {buffer.pe}"

    def _is_remote(self, moves: Transfers) -> Array:
        return self._log.source_pe[moves.first] != self._log.target_pe[moves.last]

    def _small(self) -> Iterator[Advice]:
        # The remainder of a long put shares its doorbell with the pieces before it.
        log, sdma = self._log, self._sdma
        continues = ~changes(sdma.issue, sdma.target - sdma.source) & (
            np.roll(sdma.size, 1) >= _LEAST_SDMA_BYTES
        )
        rows = sdma.first[(sdma.size < _LEAST_SDMA_BYTES) & ~continues]
        return self._by_line(
            "small-sdma",
            rows,
            lambda at: f"an SDMA transfer of {size_text(log.size[rows[at]])} is under 16 KiB",
            "merge neighbouring transfers into one, or move them by MTE",
        )

    def _unaligned(self) -> Iterator[Advice]:
        log = self._log
        source, target = log.source * (log.kind != lib.OP_COPY_OUT), log.target * (log.kind != lib.OP_COPY_IN)
        address = np.where(target % lib.BLOCK_BYTES != 0, target, source)
        rows = np.flatnonzero(
            log.moves_bytes & (log.piece >= lib.BLOCK_BYTES) & (address % lib.BLOCK_BYTES != 0)
        )
        rows = rows[~log.flags[rows]]
        return self._by_line(
            "unaligned",
            rows,
            lambda at: (
                f"a copy of {size_text(log.size[rows[at]])} starts at {self._name(address[rows[at]])}, "
                "which is off 512-byte alignment"
            ),
            "pad rows and offsets to a multiple of 512 bytes",
        )

    def _unquieted(self) -> Iterator[Advice]:
        log, sdma = self._log, self._sdma
        quiets_before: Array = np.searchsorted(np.sort(self._quieted), sdma.first)
        issues = changes(sdma.issue, log.actor[sdma.first])
        rows = sdma.first[issues & log.on_core[sdma.issue]]
        begins = changes(log.actor[rows], quiets_before[issues & log.on_core[sdma.issue]])
        stretch, over = np.cumsum(begins) - 1, ranks(begins) == _MOST_ISSUES
        lengths = np.bincount(stretch)[stretch[over]]
        return self._by_line(
            "no-quiet",
            rows[over],
            lambda at: f"{lengths[at]:,} transfers go to one queue without a quiet",
            f"call quiet() at least once in {_MOST_ISSUES}; SHMEM does not check that the ring has room",
        )

    def _alone(self, issues: Array, quiets: Array) -> Array:
        """True for each issue, of some in row order, that has a quiet to itself."""
        run, quiets = self._log.run, np.sort(quiets)
        following = np.searchsorted(quiets, issues)
        begins = changes(following, run[issues])
        return begins & np.roll(begins, -1) & (np.append(run[quiets], [NONE])[following] == run[issues])

    def _quiet_each(self) -> Iterator[Advice]:
        log, mte = self._log, self._mte
        doorbells, firsts = np.unique(self._sdma.issue, return_index=True)
        # Pieces of one size may be one put or several, so they count as several.
        pieces = np.where(mte.size % log.size[mte.first], 1, np.minimum(mte.size // log.size[mte.first], 2))
        remote = np.repeat(mte.issue, pieces * self._is_remote(mte))
        for engine, issues, rows, quiets in (
            ("SDMA", doorbells, self._sdma.first[firsts], self._quiets),
            ("MTE", remote, remote, np.flatnonzero(transfers.drains(log))),
        ):
            alone = self._alone(issues, quiets)
            streak = np.cumsum(changes(alone, log.run[issues])) - 1
            yield from self._by_line(
                "quiet-per-put",
                rows[alone & (np.bincount(streak)[streak] >= _HABIT)],
                f"each {engine} transfer is followed by a quiet, so none overlaps the next".format,
                "issue all the transfers that do not depend on one another, and then quiet once",
            )

    def _staged(self) -> Iterator[Advice]:
        """One transfer reads just what another of the same PE wrote, and one of the two is local."""
        log = self._log
        every = Transfers(*map(np.concatenate, zip(self._sdma, self._mte, strict=True)))
        written_at, read_at = log.position[every.last], log.position[every.first]
        targets = np.append([0], np.unique(every.target))
        nearest = targets[np.searchsorted(targets, every.source, side="right") - 1]
        feeder = _last_before(every.target, written_at, nearest, read_at)
        remote = self._is_remote(every)
        staged = (feeder != NONE) & (every.source + every.size <= (every.target + every.size)[feeder])
        staged &= (log.pe[every.last[feeder]] == log.pe[every.first]) & ~(remote & remote[feeder])
        staged &= every.target != every.source[feeder]
        if staged.any():
            staged &= self._last_changed(every.source, read_at) < written_at[feeder]
        source, origin = every.source[staged], every.source[feeder[staged]]
        return self._by_line(
            "extra-copy",
            every.last[staged],
            lambda at: f"bytes from {self._name(origin[at])} only pass through {self._name(source[at])}",
            "copy them from where they are to where they go in one transfer",
        )

    def _last_changed(self, addresses: Array, before: Array) -> Array:
        """The position of the last write to each address's buffer that was not a plain transfer."""
        log, buffer_of = self._log, self._log.places.buffer_of
        writes = log.is_a(lib.OP_STORE, lib.OP_ATOMIC_ADD, lib.OP_COPY_OUT, lib.OP_HOST_WRITE, lib.OP_SQE)
        writes[self._relays[1]] = writes[self._sdma.first] = False
        positions = log.position[writes]
        found = _last_before(buffer_of(log.target[writes]), positions, buffer_of(addresses), before)
        return np.append(positions, [NONE])[found]

    def _slower(
        self, rows: Array, sizes: Array, taken: Array, other: Array, engines: str
    ) -> Iterator[Advice]:
        slow = taken > _CLEARLY_FASTER * other
        used, better = engines.split()

        def summary(at: int) -> str:
            ours, theirs = (Figure(time[slow][at], "ns", self._costs.parameters) for time in (taken, other))
            return f"{size_text(sizes[slow][at])} take {ours} by {used}, and would take {theirs} by {better}"

        return self._by_line("slower-engine", rows[slow], summary, f"use {better} for transfers of this size")

    def _slow_mte(self) -> Iterator[Advice]:
        """Time that a transfer lost to other traffic is not its engine's fault."""
        log, prices, mte, (ins, outs) = self._log, self._prices, self._mte, self._relays
        pace = np.maximum(prices.pace, (log.source_pe != log.target_pe) / self._costs.link_rate.value)
        alone = prices.hold + log.real_size * pace + prices.latency
        so_far = np.cumsum(alone[ins] + alone[outs])[np.searchsorted(outs, mte.last)]
        taken = np.minimum(
            np.diff(so_far, prepend=0), self._times.end[mte.last] - self._times.start[mte.first]
        )
        may = self._is_remote(mte) & self._times.happened[mte.last]
        may &= self._profile.sdma_remote_write | (log.target_pe[mte.last] == log.pe[mte.last])
        sizes = mte.size[may]
        return self._slower(
            mte.last[may], sizes, taken[may], transfer_by_sdma(sizes, self._costs), "MTE SDMA"
        )

    def _slow_sdma(self) -> Iterator[Advice]:
        """Only a transfer that is awaited by itself pays the whole cost of a doorbell."""
        sdma = self._sdma
        doorbells, firsts, counts = np.unique(sdma.issue, return_index=True, return_counts=True)
        chosen = firsts[self._alone(doorbells, self._quiets) & (counts == 1) & self._is_remote(sdma)[firsts]]
        sizes, costs = sdma.size[chosen], self._costs
        times = transfer_by_sdma(sizes, costs), transfer_by_mte(sizes, costs)
        return self._slower(sdma.first[chosen], sizes, *times, "SDMA MTE")
