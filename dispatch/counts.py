"""The count exchange, and the running sums that tell each core where its rows go."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

from ..device_model import Core
from .flags import await_slots, counts_in, poll_releases, poll_slots, send_slots
from .roles import split
from .scalar import read_words, write_words
from .tiling import Job
from .ub import count_ub
from .wire import BARRIER_SUBTOTALS, RELEASE_ROWS, RUNNING_SUMS, SLOT, SLOT_ROW, SUBTOTAL_ROWS, ceil_div

_EXPERTS_PER_GROUP = 4  # their int64 counts fill 32 bytes


@dataclass(slots=True)
class Fragment:
    """The rows that one source sends to one local expert."""

    section: int
    first_row: int
    left: int
    done: int = 0


def send_counts(core: Core, job: Job, targets: range, counts: Sequence[int]) -> None:
    """Fill this source's slot at each of `targets`. Zero counts go too: the receiver waits for every slot."""
    topology = job.topology
    for rank in range(topology.place(targets[0])[0], topology.place(targets[-1])[0] + 1):
        own = topology.targets_on(rank)
        start, stop = max(own.start, targets.start), min(own.stop, targets.stop)
        slots = job.half.count_slots[rank] + SLOT * ((start - own.start) * topology.ranks + job.rank)
        send_slots(core, slots, counts[start:stop], SLOT * topology.ranks)


class _Counts:
    def __init__(self, core: Core, job: Job) -> None:
        self.core, self.job, self.ub = core, job, count_ub(job)
        self.slots = job.half.count_slots[job.rank]
        self.awaited = split(job.fragments, job.roles.count_waiters, core.index)

    def await_counts(self) -> list[int]:
        return await_slots(
            self.core, self.slots + SLOT * self.awaited.start, len(self.awaited), self.ub.slots
        )

    def write_running_sums(self, rows_before: int, counts: list[int]) -> list[int]:
        """Returns the sums, led by the one before this core's first."""
        sums = list(accumulate(counts, initial=rows_before))
        write_words(self.core, self.job.tensors.ep_recv_counts + 4 * self.awaited.start, sums[1:])
        return sums

    def write_token_nums(self, first_expert: int, sums: Sequence[int]) -> None:
        """From running sums over whole experts' fragments, led by a 0."""
        ends = sums[:: self.job.topology.ranks]
        as_counts = self.job.attributes.expert_token_nums_type == 1
        values = [end - start for start, end in pairwise(ends)] if as_counts else ends[1:]
        write_words(self.core, self.job.tensors.expert_token_nums + 8 * first_expert, values, "q")

    def non_empty(self, owned: range, sums: Sequence[int]) -> list[Fragment]:
        topology, fragments = self.job.topology, []
        for fragment, (start, end) in zip(owned, pairwise(sums), strict=True):
            if end > start:
                local, source = divmod(fragment, topology.ranks)
                fragments.append(Fragment(topology.section(source, self.job.rank, local), start, end - start))
        return fragments


class SerialCounts(_Counts):
    """Every core awaits the counts of its own fragments; subtotals cross at a barrier."""

    def fragments(self) -> list[Fragment]:
        core, subtotals = self.core, self.job.workspace + BARRIER_SUBTOTALS
        counts = self.await_counts()
        if counts:
            write_words(core, subtotals + SLOT * core.index, [sum(counts), *[0] * 7])
        core.sync_all()  # all subtotals, and all cleared slots, are in memory after this
        rows_before = sum(read_words(core, subtotals, 8 * core.index)) if counts else 0
        sums = self.write_running_sums(rows_before, counts)
        if experts := self.experts_to_total():
            self.write_token_nums(experts.start, list(accumulate(self.reread_counts(experts), initial=0)))
        return self.non_empty(self.awaited, sums)

    def experts_to_total(self) -> range:
        job = self.job
        experts = job.topology.local_experts(job.rank)
        if job.attributes.expert_token_nums_type == 0:
            return range(experts if self.core.index == 0 else 0)
        groups = split(ceil_div(experts, _EXPERTS_PER_GROUP), job.roles.everyone, self.core.index)
        return range(_EXPERTS_PER_GROUP * groups.start, min(_EXPERTS_PER_GROUP * groups.stop, experts))

    def reread_counts(self, experts: range) -> list[int]:
        core, size = self.core, SLOT * self.job.topology.ranks
        core.copy(core.ub + self.ub.slots, self.slots + size * experts.start, size * len(experts))
        self.await_reread()
        return counts_in(core.load(core.ub + self.ub.slots, size * len(experts)))

    def await_reread(self) -> None:
        self.core.sync("MTE2_S")  # only scalar code reads these slots, so no MTE2_V is needed


class OverlappedCounts(_Counts):
    """A few cores await the counts while others still send tokens, and then release every core."""

    def sum_and_release(self) -> None:
        core, workspace, waiters = self.core, self.job.workspace, self.job.roles.count_waiters
        me, counts = waiters.index(core.index), self.await_counts()
        rows = workspace + SUBTOTAL_ROWS
        send_slots(
            core, rows + SLOT_ROW * (me + 1) + SLOT * me, [sum(counts)] * (len(waiters) - me - 1), SLOT_ROW
        )
        rows_before = sum(poll_slots(core, rows + SLOT_ROW * me, me))
        sums = self.write_running_sums(rows_before, counts)
        write_words(core, workspace + RUNNING_SUMS + 4 * self.awaited.start, sums[1:])
        send_slots(core, workspace + RELEASE_ROWS + SLOT * me, [0] * len(self.job.roles.everyone), SLOT_ROW)

    def fragments(self) -> list[Fragment]:
        core, job = self.core, self.job
        releases = job.workspace + RELEASE_ROWS + SLOT_ROW * core.index
        poll_releases(core, releases, len(job.roles.count_waiters))
        if core.index == 0:
            self.write_token_nums(0, self.running_sums(range(job.fragments)))
        owned = split(job.fragments, job.roles.everyone, core.index)
        return self.non_empty(owned, self.running_sums(owned)) if owned else []

    def running_sums(self, fragments: range) -> Sequence[int]:
        sums = self.job.workspace + RUNNING_SUMS
        if fragments.start == 0:
            return (0, *read_words(self.core, sums, len(fragments)))
        return read_words(self.core, sums + 4 * (fragments.start - 1), len(fragments) + 1)
