"""The batched loop's readiness test: one vector comparison, then scalar reads of its bitmap."""

from collections.abc import Sequence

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
    mask = _BIT_0_OF_EACH_BYTE >> 8 * first_byte << 8 * first_byte
    for word in bitmap_words[first_word:last_word]:
        if word & mask != mask:
            return False
        mask = _BIT_0_OF_EACH_BYTE
    mask &= _BIT_0_OF_EACH_BYTE >> 8 * (7 - last_byte)
    return bitmap_words[last_word] & mask == mask
