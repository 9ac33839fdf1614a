"""Every number of a device, and every rule on which public sources disagree."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Literal

MIB = 1 << 20
GIB = 1 << 30


@dataclass(frozen=True, kw_only=True)
class Profile:
    """A kind of device. The switches default to accepting what the vendor's working driver does."""

    name: str
    generation: Literal["v1", "v2"]
    cores: int
    ub_bytes: int
    sq_depth: int
    doorbell_offset: int
    cqe_bytes: int
    sdma_remote_write: bool
    channels: int = 48
    head_offset: int = 0x10
    memory_bytes: int = 64 * GIB

    barrier_completes_flush: bool = True
    """If False, only a fence makes a `dcci` visible to others; a barrier on all pipes is not enough."""
    remote_write_needs_fence: bool = False
    """If True, a copy-out to another PE has not landed until a fence follows the wait for MTE3."""
    flush_at_kernel_end: bool = True
    """If False, stores that a kernel never flushed stay in its cache."""
    invalidate_at_kernel_start: bool = True
    """If False, clean lines survive from one launch to the next, and can be stale."""
    vector_in_order: bool = True
    """If False, two vector operations on the same bytes need `pipe_barrier("V")` between them."""
    small_copy_sync: bool = False
    """If True, a copy-out of at most 32 bytes is complete before scalar code goes on."""
    event_ids_shared: bool = False
    """If True, two live events with one source pipe and id get a warning."""
    min_copy_out_bytes: int = 1
    """A shorter copy-out also zeroes the bytes behind it, up to this size. Some sources say 8."""
    min_sdma_bytes: int = 1
    """The same for an SDMA copy. Some sources say 64."""

    def __post_init__(self) -> None:
        if self.generation not in ("v1", "v2"):
            raise ValueError(f"generation must be 'v1' or 'v2', not {self.generation!r}")
        for field, allowed in _ALLOWED.items():
            value = getattr(self, field)
            if not isinstance(value, int) or value not in allowed:
                steps = f" in steps of {allowed.step}" if allowed.step > 1 else ""
                raise ValueError(f"{field} must be {allowed[0]} to {allowed[-1]}{steps}, not {value!r}")


_ALLOWED = {
    "cores": range(1, 257),
    "channels": range(1, 49),
    "ub_bytes": range(32, 4 * MIB + 1, 32),
    "sq_depth": range(2, 65537),
    "doorbell_offset": range(0, 16, 4),
    "head_offset": range(16, 64, 4),
    "cqe_bytes": range(16, 65, 16),
    "memory_bytes": range(1, 1024 * GIB + 1),
    "min_copy_out_bytes": range(1, 513),
    "min_sdma_bytes": range(1, 513),
}

_A2 = Profile(
    name="a2",
    generation="v1",
    cores=48,
    ub_bytes=196_608,
    sq_depth=2048,
    doorbell_offset=0x8,
    cqe_bytes=16,
    sdma_remote_write=True,
)
_A5 = Profile(
    name="a5",
    generation="v2",
    cores=56,  # an assumption: parts differ
    ub_bytes=253_952,
    sq_depth=2049,
    doorbell_offset=0x0,
    cqe_bytes=32,
    sdma_remote_write=False,
)
PROFILES = {"a2": _A2, "a3": dataclasses.replace(_A2, name="a3"), "a5": _A5, "950": _A5}


def profile(base: str | Profile, /, **changes: Any) -> Profile:
    """The named profile, with some fields changed: `profile("a3", sq_depth=8)`."""
    if not isinstance(base, Profile):
        if str(base).lower() not in PROFILES:
            raise ValueError(f"unknown profile {base!r}; choose from {', '.join(PROFILES)}")
        base = PROFILES[str(base).lower()]
    if not changes:
        return base
    fields = [field.name for field in dataclasses.fields(Profile)]
    if unknown := changes.keys() - set(fields):
        raise TypeError(f"a profile has no field {', '.join(sorted(unknown))}; it has {', '.join(fields)}")
    return dataclasses.replace(base, **changes)
