"""Flags that are waited for as a set, and the state word that picks a half of the windows."""

import struct
from collections.abc import Iterable
from itertools import repeat
from typing import Any

import numpy as np

from ..device_model import Core
from .formats import Array
from .scalar import write_bytes, write_pieces
from .ub import TOTAL
from .wire import FLAG_SET, SLOT, STATE_WORD_STRIDE, STATE_WORDS

_SLOT = struct.Struct("<Ii24x")
_RELEASE = _SLOT.pack(FLAG_SET, 0)
_FLAG_TOP_BYTE = _RELEASE[3:4]


def same(value: Any) -> Any:
    """The vector operation that copies, or fills with a scalar."""
    return value


def toggle_state(core: Core, status: int) -> int:
    """The half that this call uses. Ranks agree on it without talking, because all make the same calls."""
    word = status + STATE_WORDS + STATE_WORD_STRIDE * core.index
    state = int.from_bytes(core.load(word, 4), "little")
    core.store(word, (1 - state).to_bytes(4, "little"))
    core.dcci(word)  # the word must outlive this launch's cache
    return state


def first_floats(core: Core, offset: int, flags: int) -> Array:
    return core.ub.view(np.float32, flags, offset, strides=SLOT)


def all_set(core: Core, firsts: Array, total_offset: int = TOTAL) -> bool:
    """Whether every flag that was just copied in is 1.0, judged by their sum."""
    core.sync("MTE2_V")  # the sum must follow the copies
    core.vector(np.add.reduce, core.ub.view(np.float32, (1,), total_offset), firsts)
    core.sync("V_S")  # the scalar load must follow the sum
    return core.load(core.ub + total_offset, 4) == struct.pack("<f", len(firsts))


def send_slots(core: Core, address: int, counts: Iterable[int], stride: int) -> None:
    """Raise a flag for each count, with the count beside it."""
    write_pieces(core, address, b"".join(map(_SLOT.pack, repeat(FLAG_SET), counts)), SLOT, stride)


def counts_in(slots: bytes) -> list[int]:
    return [count for _, count in _SLOT.iter_unpack(slots)]


def poll_slots(core: Core, address: int, slots: int) -> list[int]:
    """Like `await_slots`, for the few slots that a rank's own cores exchange: scalar code tests them."""
    if not slots:
        return []
    raised = _FLAG_TOP_BYTE * slots
    counts = counts_in(core.poll(address, SLOT * slots, lambda seen: seen[3::SLOT] == raised))
    write_bytes(core, address, bytes(SLOT * slots))
    return counts


def poll_releases(core: Core, address: int, slots: int) -> None:
    """Like `poll_slots`, for slots that carry no count."""
    core.poll(address, SLOT * slots, _RELEASE * slots)
    write_bytes(core, address, bytes(SLOT * slots))


def await_slots(core: Core, address: int, slots: int, ub_offset: int) -> list[int]:
    """Wait for consecutive slots, lower their flags, and return their counts."""
    if not slots:
        return []
    local, firsts = core.ub + ub_offset, first_floats(core, ub_offset, slots)
    while True:
        core.copy(local, address, SLOT * slots, flags=True)
        if all_set(core, firsts):
            break
    counts = counts_in(core.load(local, SLOT * slots))
    core.vector(same, firsts, 0.0)
    core.sync("V_MTE3")  # the copy must follow the zeroing
    core.copy(address, local, SLOT * slots)
    return counts
