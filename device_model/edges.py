"""For two unordered accesses: which edge is missing, and which call would supply it."""

from typing import Any

from ._core import lib
from .actors import Actor
from .operations import pipe_of
from .profiles import Profile
from .sites import locate

KEEP_THE_FLAG = "change a flag only once every waiter has seen it, or wait for >= on a count that only rises"
_HOST = (lib.OP_HOST_READ, lib.OP_HOST_WRITE, lib.OP_FREE)
_ENGINE = (lib.OP_SQE, lib.OP_FETCH, lib.OP_COMPLETION)


def _where(op: Any) -> str:
    location = locate(op.site)
    return f"line {location.line}" if location.line else "a raw pointer"


def _completing_call(profile: Profile) -> str:
    return "core.pipe_barrier() or core.fence()" if profile.barrier_completes_flush else "core.fence()"


def _signal_from(first: Any, second: Any) -> str | None:
    """The signal by which `first`'s side let `second` go ahead, if there was one."""
    flag, own = second.sighting, Actor.of(first.actor)
    if not flag.write_serial or flag.stale:
        return None
    writer = Actor.of(flag.write_actor)
    same_side = writer == own if own.queue is None else writer.pe == own.pe and writer.queue is None
    later = flag.write_serial > (first.trigger if first.kind in _ENGINE else first.serial)
    return f"the signal at line {locate(flag.write_site).line}" if same_side and later else None


def _next_step(first: Any, second: Any) -> str:
    """What `first`'s core does next that `second` follows."""
    if first.actor == second.actor:
        return _where(second)
    if signal := _signal_from(first, second):
        return signal
    if second.kind in _ENGINE:
        return "the doorbell"
    return (
        "the kernel ends" if second.kind in _HOST else "the signal or barrier that the other side waits for"
    )


def unflushed_fix(profile: Profile, store: Any, other: Any) -> str:
    call, before = _completing_call(profile), _next_step(store.op, other.op)
    if store.flushed:
        return (
            "the line was flushed, but nothing waits for the write-back: "
            f"call {call} after the dcci and before {before}"
        )
    return (
        f"missing DCCI: after the store at {_where(store.op)}, "
        f"call core.dcci(addr, n) and then {call}, before {before}"
    )


def _within_core(profile: Profile, first: Any, second: Any) -> str:
    source, target = pipe_of(first) or "S", pipe_of(second) or "S"
    ends = _where(first), _where(second)
    between = f"between two passes of {ends[0]}" if ends[0] == ends[1] else f"between {ends[0]} and {ends[1]}"
    if source == target:
        return f'work on {source} may end in any order: call core.pipe_barrier("{source}") {between}'
    return (
        f"nothing orders {source} before {target}: "
        f'call core.sync("{source}_{target}") {between}, or set and wait for that event there'
    )


def _after_issue(profile: Profile, first: Any, second: Any) -> str | None:
    """`second` follows the call that began `first`, but not the end of it."""
    before = _next_step(first, second)
    if first.kind == lib.OP_FETCH:
        return (
            "the engine may fetch a slot at any time after its doorbell: fill and flush it before ringing, "
            "and reuse it only after a quiet, or once the head register has passed it"
        )
    if first.kind in _ENGINE:
        return (
            f"the SQE from {_where(first)} may still be running: wait for it with quiet() on its queue, "
            f"or with a notify, before {_signal_from(first, second) or _where(second)}; "
            "barriers, other queues and the end of a kernel do not"
        )
    fence = ", and then core.fence()," if first.lane == lib.LANE_REMOTE else ""
    if first.actor == second.actor and not fence:
        return _within_core(profile, first, second)
    if (pipe := pipe_of(first)) in ("MTE2", "MTE3"):
        return (
            f"the copy at {_where(first)} may still be running: "
            f'call core.sync("{pipe}_S") or core.pipe_barrier(){fence} before {before}'
        )
    return None


def _flag_story(first: Any, second: Any) -> tuple[str, str | None] | None:
    """What the second actor's latest flag read told it, and the mend if that read explains the race."""
    flag = second.sighting
    if not flag.site or first.actor == second.actor:
        return None
    read = f"The flag read at {locate(flag.site)}"
    if not flag.write_serial:
        return (
            f"{read} was satisfied by the flag's initial value.",
            "wait for a value that only this round's signal gives",
        )
    writer = f"{Actor.of(flag.write_actor)} at {locate(flag.write_site)}"
    if flag.write_serial == first.serial:
        return (
            f"{read} saw this very write, "
            f"but a flag vouches only for its own aligned {lib.BLOCK_BYTES}-byte block.",
            "test a flag in every block that is read, pad rows to whole blocks, "
            "or signal after the copy has ended",
        )
    if flag.stale:
        return (
            f"{read} could be satisfied by a write from an earlier round, made by {writer}.",
            "clear the flag once it is consumed, or wait for a round number that rises and cannot overflow",
        )
    return f"{read} saw the signal from {writer}, which does not follow the end of the first access.", None


def race_fix(profile: Profile, first: Any, second: Any) -> tuple[str, tuple[str, ...]]:
    """The mend for two `AccessInfo`s in the order that was meant, and any lines that explain it."""
    if lib.OP_POLL in (first.op.kind, second.op.kind):
        return KEEP_THE_FLAG, ("The wait needs one value, and hangs if that is overwritten first.",)
    story = _flag_story(first.op, second.op) or (
        None if second.after_other_issue else _flag_story(second.op, first.op)
    )
    details = (story[0],) if story else ()
    saw_it = second.op.sighting.write_serial == first.op.serial
    if second.after_other_issue and not saw_it and (fix := _after_issue(profile, first.op, second.op)):
        return fix, () if second.op.sighting.stale else details
    if story and story[1]:
        return story[1], details
    if first.op.kind in _HOST or second.op.kind in _HOST:
        return (
            "a host access waits only for its own device: call synchronize() first, or launch with wait=True",
            details,
        )
    one, other = Actor.of(first.op.actor), Actor.of(second.op.actor)
    if one.pe == other.pe and one.stream != other.stream and None not in (one.core, other.core):
        return (
            "streams are not ordered: launch both on one, or put a notify or synchronize() between them",
            details,
        )
    means = (
        "core.sync_all() or a flag" if one.pe == other.pe else "a signal and a wait, or a barrier across PEs"
    )
    if story:
        return (
            "that wait does not cover the other access: wait for its signal too (a higher count, or every "
            f"flag), or order the two with {means}",
            details,
        )
    declare = "" if first.writes and second.writes else "; to read a flag, use core.poll or copy(flags=True)"
    return (
        "nothing orders these two: give each its own bytes or channel, "
        f"or finish one and pass that on with {means}{declare}",
        details,
    )
