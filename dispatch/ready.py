"""The batched loop's readiness test: one vector comparison, then scalar reads of its bitmap."""

from collections.abc import Sequence
from functools import reduce
from operator import and_

import numpy as np

from .formats import Array

_BIT_0_OF_EACH_BYTE = 0x0101010101010101


def compare_with_one(floats: Array) -> Array:
    """One bit per float. A flag is eight floats, so byte j is flag j, and its first float is bit 0."""
    return np.packbits(floats == 1, bitorder="little")


def all_ready(bitmap_words: Sequence[int], first: int, count: int) -> bool:
    """Whether `count` flags from `first` on are set. Bitmap bytes outside that run may hold anything."""
    last_word, last_byte = divmod(first + count - 1, 8)
    first_word, first_byte = divmod(first, 8)
    words = list(bitmap_words[first_word : last_word + 1])
    words[0] |= _BIT_0_OF_EACH_BYTE >> 8 * (8 - first_byte)  # what lies outside the run passes
    words[-1] |= _BIT_0_OF_EACH_BYTE << 8 * (last_byte + 1)
    return reduce(and_, words, _BIT_0_OF_EACH_BYTE) == _BIT_0_OF_EACH_BYTE
