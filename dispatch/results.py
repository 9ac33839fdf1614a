"""What a call gives back, and how two results are compared."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from .formats import Array


@dataclass(frozen=True, eq=False)
class Output:
    """One rank's outputs, cut to their valid part. With n rows received:"""

    expand_x: Array  # (n, H); 4-bit types as (n, H/2) bytes
    dynamic_scales: Array | None  # (n,) in mode 2, otherwise (n, c); None if the mode has none
    assist_info_for_combine: Array  # (n, 3) int32: source rank, token, slot
    expert_token_nums: Array  # (local experts,) int64
    ep_recv_counts: Array  # (local experts * ranks,) int32, an inclusive running sum
    tp_recv_counts: None  # reserved by the operator
    expand_scales: Array | None  # (n,) float32; None without expert_scales, and on shared ranks

    def arrays(self) -> dict[str, Array]:
        """The outputs that exist, by name."""
        named = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: array for name, array in named.items() if array is not None}


def differences(found: Sequence[Output], expected: Sequence[Output]) -> list[str]:
    """A line for each output that is not bit for bit as expected."""
    if len(found) != len(expected):
        return [f"{len(found)} ranks, expected {len(expected)}"]
    lines = []
    for rank, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        for name in theirs.arrays() | ours.arrays():
            if difference := _difference(getattr(ours, name), getattr(theirs, name)):
                lines.append(f"rank {rank}: {name} {difference}")
    return lines


def _difference(found: Array | None, expected: Array | None) -> str:
    if found is None or expected is None:
        return "is missing" if found is None else "should not exist"
    if (found.dtype, found.shape) != (expected.dtype, expected.shape):
        return f"is {found.dtype} {found.shape}, expected {expected.dtype} {expected.shape}"
    bits = f"u{found.itemsize}"
    wrong = found.view(bits) != expected.view(bits)
    if not wrong.any():
        return ""
    first = tuple(int(index) for index in np.unravel_index(wrong.argmax(), wrong.shape))
    return (
        f"differs in {np.count_nonzero(wrong)} of its elements; "
        f"at {list(first)} it is {found[first]}, expected {expected[first]}"
    )
