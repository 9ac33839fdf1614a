"""Turns the C core's record of an operation into an `Access`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .. import sqe
from ._core import ffi, lib
from .actors import BARRIERS, OPERATIONS, Actor, event_of
from .findings import Access, Place
from .sites import locate

if TYPE_CHECKING:
    from .machine import Machine

_PIPE_OF = {
    lib.OP_COPY_IN: "MTE2",
    lib.OP_COPY_OUT: "MTE3",
    lib.OP_VECTOR: "V",
    lib.OP_LOAD: "S",
    lib.OP_STORE: "S",
}


def pipe_of(op: Any) -> str | None:
    return _PIPE_OF.get(op.kind)


def entry_of(op: Any) -> bytes:
    return bytes(ffi.buffer(op.bytes))


def name_of(op: Any) -> str:
    name = OPERATIONS[op.kind]
    if op.kind in (lib.OP_SET_FLAG, lib.OP_WAIT_FLAG):
        return '{}("{}", {})'.format(name, *event_of(op.detail))
    if op.kind == lib.OP_PIPE_BARRIER:
        return f'{name}("{BARRIERS[op.detail]}")'
    if op.kind == lib.OP_WAIT_NOTIFY:
        return f"wait for notify {op.detail}"
    if op.kind in (lib.OP_SQE, lib.OP_FETCH):
        return f"{name} in slot {op.detail}"
    return f"flag {name}" if op.flags else name


def place_of(machine: Machine, span: Any) -> Place | None:
    """All that lies between a span's first byte and its last."""
    if not span.rows or not span.length:
        return None
    return machine.memory.place(span.address, (span.rows - 1) * span.stride + span.length)


def access_of(machine: Machine, op: Any, writes: bool) -> Access:
    actor, location = Actor.of(op.actor), locate(op.site)
    entry = entry_of(op) if op.kind in (lib.OP_SQE, lib.OP_FETCH) else None
    return Access(
        actor=str(actor),
        pe=actor.pe,
        core=actor.core,
        queue=actor.queue,
        operation=name_of(op),
        pipe=pipe_of(op),
        writes=writes,
        place=place_of(machine, op.target if writes else op.source),
        step=op.serial,
        file=location.file,
        line=location.line,
        function=location.function,
        callers=location.callers,
        sqe=entry.hex() if entry else None,
        decoded=repr(sqe.decode(entry, gen=machine.profile.generation)) if entry else None,
    )
