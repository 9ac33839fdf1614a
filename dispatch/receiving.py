"""The two receive loops. They differ only in what they claim for a poll, and in how they judge its flags."""

import struct
from abc import ABC, abstractmethod

import numpy as np

from ..device_model import Core
from .counts import Fragment
from .flags import all_set, first_floats, same
from .ready import all_ready, compare_with_one
from .stats import Stats
from .tiling import Job
from .ub import MAX_FLAGS_PER_CLEAR, RECEIVE_LAYOUTS, receive_room
from .wire import BLOCK, FLAG, PAYLOAD, TRIPLE, ceil_div, offset_in_blocks

MAX_ENTRIES_PER_POLL = 64  # the operator keeps a poll's ready chunks in a 64-bit mask

# A fragment's next records, taken whole or not at all: the fragment, its address in the window, how many
# records, and how many were claimed before them in this poll.
Chunk = tuple[Fragment, int, int, int]


class Receiver(ABC):
    def __init__(self, core: Core, job: Job, fragments: list[Fragment]) -> None:
        self.core, self.job, self.fragments = core, job, fragments
        self.blocks = job.record.blocks
        self.room = receive_room(job, core.index)
        self.ub = RECEIVE_LAYOUTS[job.attributes.receive](self.room, self.blocks, job.ub_bytes - self.room)
        self.cursor = self.batches = 0

    @abstractmethod
    def claim(self) -> list[Chunk]:
        """The chunks whose flags the next poll loads."""

    @abstractmethod
    def ready(self, chunks: list[Chunk]) -> list[Chunk]:
        """Those whose flags, just loaded, are all set."""

    def run(self, stats: Stats) -> None:
        core, before = self.core, self.core.counters
        left = sum(fragment.left for fragment in self.fragments)
        while left:
            if chunks := self.claim():
                self.load_flags(chunks)
                if ready := self.ready(chunks):
                    left -= self.take(ready)
                    stats.count_batch(len(chunks), len(ready))
        for buffer in range(min(self.batches, 2)):
            core.wait_flag("MTE3_V", buffer)  # the last copies out must be over before their UB is zeroed
        stats.count_receive_loop(core.counters - before)
        self.clear_flags()

    def section(self, fragment: Fragment) -> int:
        return self.job.half.data[self.job.rank] + self.job.layout.section(fragment.section)

    def chunk(self, fragment: Fragment, claimed: int) -> Chunk:
        address = self.section(fragment) + fragment.done * self.blocks * BLOCK
        return fragment, address, min(fragment.left, self.ub.capacity - claimed), claimed

    def load_flags(self, chunks: list[Chunk]) -> None:
        core, blocks = self.core, self.blocks
        for _, address, records, claimed in chunks:
            flags = core.ub + self.ub.flags + FLAG * blocks * claimed
            core.copy(flags, address + PAYLOAD, FLAG, rows=records * blocks, src_stride=BLOCK, flags=True)

    def take(self, chunks: list[Chunk]) -> int:
        """Move ready chunks through ping or pong to the outputs; returns their records."""
        core, blocks, buffer, taken = self.core, self.blocks, self.batches % 2, 0
        start = core.ub + (self.ub.pong if buffer else self.ub.ping)
        if self.batches >= 2:
            core.wait_flag("MTE3_V", buffer)  # the buffer's previous batch must have been copied out
            core.sync("V_MTE2", buffer)  # passes that on to the loads
        for _, address, records, claimed in chunks:
            core.copy(
                start + PAYLOAD * blocks * claimed, address, PAYLOAD, rows=records * blocks, src_stride=BLOCK
            )
        core.sync("MTE2_MTE3", buffer)  # the copies out must follow the loads
        for fragment, address, records, claimed in chunks:
            local, row = start + PAYLOAD * blocks * claimed, fragment.first_row + fragment.done
            self.copy_out(local, row, records)
            if self.job.receives_weights:
                self.copy_out_weights(local, address, row, records, buffer)
            fragment.done += records
            fragment.left -= records
            taken += records
        core.set_flag("MTE3_V", buffer)  # frees the buffer once the copies out are complete
        self.batches += 1
        return taken

    def copy_out(self, local: int, row: int, records: int) -> None:
        core, record, tensors, stride = self.core, self.job.record, self.job.tensors, PAYLOAD * self.blocks
        if size := record.scale_bytes:
            scales = tensors.dynamic_scales + row * size
            core.copy(scales, local + record.scale_offset, size, rows=records, src_stride=stride)
        size, triples = record.token_bytes, tensors.assist_info_for_combine + row * TRIPLE
        core.copy(tensors.expand_x + row * size, local, size, rows=records, src_stride=stride)
        core.copy(triples, local + record.label_offset, TRIPLE, rows=records, src_stride=stride)

    def copy_out_weights(self, local: int, address: int, row: int, records: int, buffer: int) -> None:
        """A DMA needs an aligned UB address, which a weight lacks, so the weights are loaded again."""
        core, weights = self.core, address + offset_in_blocks(self.job.record.label_offset + TRIPLE)
        core.sync("MTE3_MTE2", buffer)  # they land on the chunk, which must have been copied out
        core.copy(local, weights, 4, rows=records, dst_stride=32, src_stride=BLOCK * self.blocks)
        core.sync("MTE2_MTE3", buffer)  # the copy out must follow the load
        core.copy(self.job.tensors.expand_scales + 4 * row, local, 4, rows=records, src_stride=32)

    def clear_flags(self) -> None:
        """A flag left set would pass for a fresh record two calls later."""
        core, longest = self.core, self.blocks * max(fragment.done for fragment in self.fragments)
        per_copy = min(MAX_FLAGS_PER_CLEAR, self.room // FLAG, longest)
        core.vector(same, core.ub.view(np.uint8, (FLAG * per_copy,), self.ub.ping), 0)
        core.sync("V_MTE3")  # the copies must follow the zeroing
        for fragment in self.fragments:
            self.clear_fragment(self.section(fragment), fragment.done * self.blocks, per_copy)

    def clear_fragment(self, section: int, flags: int, per_copy: int) -> None:
        core = self.core
        for first in range(0, flags, per_copy):
            rows = min(flags - first, per_copy)
            core.copy(
                section + first * BLOCK + PAYLOAD, core.ub + self.ub.ping, FLAG, rows=rows, dst_stride=BLOCK
            )


class BatchedReceiver(Receiver):
    """Polls many fragments at once, with one comparison and one bitmap."""

    def claim(self) -> list[Chunk]:
        chunks, claimed = [], 0
        for fragment in self.fragments[self.cursor : self.cursor + MAX_ENTRIES_PER_POLL]:
            self.cursor += 1
            if fragment.left:
                chunks.append(self.chunk(fragment, claimed))
                claimed += chunks[-1][2]
                if claimed == self.ub.capacity:
                    break
        self.cursor %= len(self.fragments)
        return chunks

    def ready(self, chunks: list[Chunk]) -> list[Chunk]:
        _, _, records, claimed = chunks[-1]
        bitmap = self.compare_flags((claimed + records) * self.blocks)
        return [chunk for chunk in chunks if self.is_ready(bitmap, chunk[3], chunk[2])]

    def compare_flags(self, flags: int) -> tuple[int, ...]:
        """The bitmap, as the 64-bit words that the scalar unit reads."""
        core, ub, words = self.core, self.ub, ceil_div(flags, 8)
        bitmap, floats = (
            core.ub.view(np.uint8, (flags,), ub.verdict),
            core.ub.view(np.float32, (8 * flags,), ub.flags),
        )
        core.sync("MTE2_V")  # the comparison must follow the flag copies
        core.vector(compare_with_one, bitmap, floats)
        core.sync("V_S")  # the scalar load must follow the comparison
        return struct.unpack(f"<{words}Q", core.load(core.ub + ub.verdict, 8 * words))

    def is_ready(self, bitmap: tuple[int, ...], claimed: int, records: int) -> bool:
        """Blocks land in any order, so every flag of every record is tested."""
        return all_ready(bitmap, claimed * self.blocks, records * self.blocks)


class PerFragmentReceiver(Receiver):
    """Polls one fragment at a time, with a sum, and stays with it for as long as it is ready."""

    def claim(self) -> list[Chunk]:
        while not self.fragments[self.cursor].left:
            self.advance()
        return [self.chunk(self.fragments[self.cursor], 0)]

    def ready(self, chunks: list[Chunk]) -> list[Chunk]:
        firsts = first_floats(self.core, self.ub.flags, chunks[0][2] * self.blocks)
        if all_set(self.core, firsts, self.ub.verdict):
            return chunks
        self.advance()
        return []

    def advance(self) -> None:
        self.cursor = (self.cursor + 1) % len(self.fragments)


RECEIVERS: dict[str, type[Receiver]] = {"batched": BatchedReceiver, "per_fragment": PerFragmentReceiver}
