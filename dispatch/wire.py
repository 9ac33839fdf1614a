"""Where bytes lie: in a record, in its blocks, and in the memory that peers write."""

from dataclasses import dataclass
from typing import NamedTuple

# A block lands whole, so its flag vouches for the payload before it.
BLOCK, PAYLOAD, FLAG = 512, 480, 32
FLAG_SET = 0x3F800000  # float32 1.0
SLOT = 32  # a flag word, a count and six zero words
LABEL = 32  # the triple (source, token, slot), then the expert scale
TRIPLE = 12

STATUS_BYTES = 1 << 20
COUNT_SLOTS_BYTES = 384 << 10  # for each state
STATE_WORDS, STATE_WORD_STRIDE = 768 << 10, 512
MAX_CORES = (STATUS_BYTES - STATE_WORDS) // STATE_WORD_STRIDE
RESERVED_PER_RANK = 1024  # of the data window

# The workspace, which only its own rank uses. Flagged slots are cleared by their reader.
MAX_COUNT_WAITERS = 8
SLOT_ROW = MAX_COUNT_WAITERS * SLOT  # one slot from each waiter
SUBTOTAL_ROWS = 0
RELEASE_ROWS = SUBTOTAL_ROWS + MAX_COUNT_WAITERS * SLOT_ROW
BARRIER_SUBTOTALS = RELEASE_ROWS + MAX_CORES * SLOT_ROW
RUNNING_SUMS = BARRIER_SUBTOTALS + MAX_CORES * SLOT
MAX_FRAGMENTS = 4096
WORKSPACE_BYTES = RUNNING_SUMS + 4 * MAX_FRAGMENTS


def ceil_div(n: int, divisor: int) -> int:
    return -(-n // divisor)


def align(n: int, multiple: int) -> int:
    return n + -n % multiple


def blocks_for(payload_bytes: int) -> int:
    return ceil_div(payload_bytes, PAYLOAD)


def offset_in_blocks(payload_offset: int) -> int:
    block, within = divmod(payload_offset, PAYLOAD)
    return BLOCK * block + within


class Record(NamedTuple):
    """What travels for one route: the token, its scales, and a label."""

    token_bytes: int
    scale_offset: int
    scale_bytes: int
    label_offset: int
    blocks: int

    @classmethod
    def holding(cls, token_bytes: int, scale_bytes: int = 0, scale_alignment: int = 32) -> "Record":
        scale_offset = align(token_bytes, scale_alignment)
        label_offset = align(scale_offset + scale_bytes, 32)
        return cls(token_bytes, scale_offset, scale_bytes, label_offset, blocks_for(label_offset + LABEL))


@dataclass(frozen=True)
class HalfLayout:
    """One half of the data window: combine's slots, then a section for each fragment."""

    combine_bytes: int
    section_bytes: int
    sections: int

    def section(self, index: int) -> int:
        return self.combine_bytes + index * self.section_bytes

    def window_bytes(self, ranks: int) -> int:
        return 2 * align(self.section(self.sections), BLOCK) + RESERVED_PER_RANK * ranks


def half_bytes(window_bytes: int, ranks: int) -> int:
    """Halves start on a block, so that flag positions never hold payload, whatever shapes the calls have."""
    return (window_bytes - RESERVED_PER_RANK * ranks) // (2 * BLOCK) * BLOCK


class Half(NamedTuple):
    """The addresses that one value of the state word selects. The tuples are indexed by rank."""

    symmetric: int  # `data` as the driver's puts name it
    data: tuple[int, ...]
    count_slots: tuple[int, ...]
    ready_slots: tuple[int, ...]  # double plane only
