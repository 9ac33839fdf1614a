"""One core's run of a compiled kernel. The bridge calls the C core itself; this does what needs Python."""

import sys
from typing import Any, NoReturn

from ...device_model import Access, Core, Finding
from ...device_model._core import lib
from ...device_model.actors import BARRIERS, event_of
from .fixes import in_ascend_c
from .lines import FIRST_SITE, location_of
from .polls import DeclaredPolls
from .runtime import Setting, address_of, bridge

_FOR_PYTHON = -1


class Execution:
    def __init__(self, core: Core, polls: DeclaredPolls, max_steps: int) -> None:
        self._core, self._polls, self._max_steps = core, polls, max_steps

    def _setting(self, library: int, enter: int) -> Setting:
        core, machine = self._core, self._core.machine
        workspace = machine.services.get("workspace")
        return Setting(
            library=library,
            enter=enter,
            machine=machine.handle,
            port=address_of(machine.port),
            core=core.handle,
            actor=core.actor.id,
            first_site=FIRST_SITE,
            arena=machine.memory.arena.base,
            max_steps=self._max_steps,
            intercepted=type(core) is not Core,
            declares_polls=bool(self._polls.declarations),
            pe=core.pe,
            pes=machine.devices,
            block=core.index,
            blocks=core.count,
            ub=core.ub,
            ub_bytes=core.ub.size,
            workspace=workspace[core.pe] if workspace else 0,
            heap_bytes=machine.memory.layout.device_span,
        )

    def run(self, library: int, enter: int, arguments: bytes) -> None:
        core, advance = self._core, bridge().sqekit_advance
        core.machine.reporter.reword = in_ascend_c
        pointer = bridge().sqekit_start(self._setting(library, enter), arguments, len(arguments))
        if not pointer:
            raise MemoryError("the host has no room for another kernel's stack")
        guest, outer_site = pointer.contents, core.site
        try:
            while True:
                event = advance(pointer)
                if event == _FOR_PYTHON and guest.question == b"end":
                    return
                core.site = FIRST_SITE + guest.site
                try:
                    if event == _FOR_PYTHON:
                        self._serve(guest)
                    else:
                        core.pause(event)
                except ValueError as refusal:
                    self._stop(guest, "kernel-fault", str(refusal))
        finally:
            core.site = outer_site
            bridge().sqekit_drop(pointer)

    def _serve(self, guest: Any) -> None:
        core = self._core
        match question := guest.question.decode():
            case "set_flag" | "wait_flag":
                getattr(core, question)(*event_of(guest.value))
            case "pipe_barrier":
                core.pipe_barrier(BARRIERS[guest.value])
            case "dcci":
                core.dcci(_signed(guest.target))
            case "fence" | "sync_all" | "dcci_all":
                getattr(core, question)()
            case "vector":
                self._vector(guest)
            case "is_declared":
                guest.answer = self._polls.cover(guest.site)
            case "sees_older":
                guest.answer = core.machine.runner.sees_older(core)
            case "print":
                sys.stdout.write(guest.text.decode(errors="replace"))
            case "out_of_steps":
                summary = f"the kernel has not ended after {self._max_steps} steps, which is its budget"
                self._stop(guest, "hang", summary, "end the loop, or build with a larger max_steps")
            case _:
                self._stop(guest, "kernel-fault", guest.text.decode(errors="replace"))

    def _vector(self, guest: Any) -> None:
        import numpy as np  # a kernel that only moves data never loads it

        core, (name, dtype) = self._core, guest.text.decode().split()
        function = getattr(np, name)
        scalar = np.frombuffer(guest.value.to_bytes(8, "little"), dtype)[0]
        addresses = [guest.target, guest.source, guest.source_stride][: 1 + getattr(function, "nin", 1)]
        operands = [core.ub.view(dtype, guest.length, at - core.ub) if at else scalar for at in addresses]
        core.vector(np.errstate(all="ignore")(function), *operands)

    def _stop(self, guest: Any, kind: str, summary: str, fix: str = "") -> NoReturn:
        """Ends the run, as an access out of bounds does."""
        core, where = self._core, location_of(guest.site)
        access = Access(
            actor=str(core.actor),
            pe=core.pe,
            core=core.index,
            queue=None,
            operation="scalar code",
            pipe=None,
            writes=False,
            place=None,
            step=core.machine.port.steps,
            file=where.file,
            line=where.line,
            function=where.function,
            callers=where.callers,
        )
        core.machine.reporter.add(
            Finding(kind=kind, summary=summary, accesses=(access,), fix=fix, harmed=True)
        )
        core.pause(lib.NEXT_FAULT)
        raise AssertionError("a run that has faulted does not go on")


def _signed(address: int) -> int:
    return address - (address >> 63 << 64)
