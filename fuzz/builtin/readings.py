"""Our kernels must be right under either reading of the rules on which sources disagree."""

from functools import cache

from ...device_model import Profile, profile


@cache
def readings(base: str, **changes: int) -> tuple[Profile, Profile]:
    """The usual profile, and one that promises less."""
    usual = profile(base, **changes)
    return usual, profile(
        usual,
        barrier_completes_flush=False,
        remote_write_needs_fence=True,
        flush_at_kernel_end=False,
        invalidate_at_kernel_start=False,
    )
