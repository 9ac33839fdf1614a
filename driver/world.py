"""The host's side: it sets up every PE's channels, owns symmetric memory and launches kernels."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from types import TracebackType

from .. import sqe
from ..device_model import Core, Finding, Machine, Profile
from ..device_model.files import FileName
from . import workspace
from .channel import Channel
from .mte import Mte, Scratch
from .sdma import Sdma
from .shmem import Shmem
from .symmetric import SymmetricBuffer

_DEFAULT_SCRATCH_BYTES = 8192
_DEFAULT_EVENT_ID = 7  # kernels count their own ids up from 0


class World:
    """All PEs of one machine. `launch`, `synchronize` and `timeline` are the machine's."""

    def __init__(self, machine: Machine) -> None:
        self.machine, self.profile, self.pes = machine, machine.profile, machine.devices
        self.launch, self.synchronize, self.timeline = machine.launch, machine.synchronize, machine.timeline
        size = min(_DEFAULT_SCRATCH_BYTES, self.profile.ub_bytes)
        self._scratch = Scratch(self.profile.ub_bytes - size, size, _DEFAULT_EVENT_ID)
        self._unquieted: defaultdict[object, set[int]] = defaultdict(set)  # by core, from launch to launch
        self.workspace = self.malloc(workspace.SIZE, name="workspace", zero=True)
        machine.services["workspace"] = self.workspace  # native kernels get only a core
        for pe, buffer in enumerate(self.workspace):
            buffer.write(workspace.image(self.profile, machine.memory.layout, machine.memory.base(pe), pe))

    def __repr__(self) -> str:
        return f"<World: {self.pes} PEs of {self.profile.name}, seed {self.machine.seed}>"

    @property
    def findings(self) -> list[Finding]:
        """All errors, warnings and notes so far, causes first."""
        return self.machine.findings

    def malloc(self, size: int, name: str | None = None, *, zero: bool = False) -> SymmetricBuffer:
        """Memory on every PE. Unless `zero` is set it is poisoned, and reading it first is a finding."""
        memory = self.machine.memory
        buffers = memory.allocate(size, range(self.pes), name, zero)
        return SymmetricBuffer.of(memory.symmetric(buffers[0]), buffers)

    def free(self, buffer: SymmetricBuffer) -> None:
        """Waits for all launches, and frees the buffer on every PE."""
        if not isinstance(buffer, SymmetricBuffer):
            raise TypeError(f"free takes what malloc returned, not {buffer!r}")
        self.machine.free(buffer[0])

    def address(self, address: int, pe: int) -> int:
        """The address on `pe` that corresponds to a symmetric one, or to one on any PE."""
        return self.machine.memory.on(pe, address)

    def channel_info(self, pe: int, channel: int) -> sqe.records.ChannelInfo:
        """A channel's record in the workspace, with the software tail as it stands."""
        offset = workspace.channel_info_at(self.machine.queue(pe, channel).channel)
        return workspace.CHANNEL_INFO.decode(self.workspace[pe].read(workspace.CHANNEL_INFO.size, offset))

    def notify_id(self, channel: int) -> int:
        """The notify that this channel records. It has the same id on every PE."""
        return workspace.notify_id(self.machine.queue(0, channel).channel)

    def wait_notify(
        self, channel: int = 0, *, pes: Iterable[int] | None = None, stream: int = 0, wait: bool = True
    ) -> None:
        """Wait-and-reset: holds up a stream of each PE until its channel has recorded its notify."""
        self.machine.wait_notify(self.notify_id(channel), pes=pes, stream=stream, wait=wait)

    def set_scratch(self, offset: int, size: int, event_id: int = _DEFAULT_EVENT_ID) -> None:
        """The part of UB, and the event id, that MTE transfers and signals use; at first the last 8 KiB."""
        self._scratch = Scratch(offset, size, event_id).checked(self.profile.ub_bytes)

    def _check_own(self, core: Core) -> None:
        if core.machine is not self.machine:
            raise ValueError(f"{core!r} belongs to another world")

    def sdma(self, core: Core, *, queues: int = 1, channel: int | None = None) -> Sdma:
        """The core's SDMA driver, with `queues` channels from `channel` (or `core.index * queues`) on."""
        key = self, queues, channel
        if key not in core.scratchpad:
            self._check_own(core)
            first = core.index * queues if channel is None else channel
            if queues < 1 or not 0 <= first <= self.profile.channels - queues:
                raise ValueError(
                    f"{core.actor} cannot have {queues} queue(s) from channel {first} on: "
                    f"a device has channels 0 to {self.profile.channels - 1}"
                )
            channels = []
            for number in range(first, first + queues):
                channels.append(own := self._channel(core, number))
                own.shared |= channel is not None
            core.scratchpad[key] = Sdma(core, channels)
        return core.scratchpad[key]  # type: ignore[no-any-return]

    def _channel(self, core: Core, number: int) -> Channel:
        key = self, number
        if key not in core.scratchpad:
            core.scratchpad[key] = Channel(core, self.workspace[core.pe], number, self._unquieted[core.actor])
        return core.scratchpad[key]  # type: ignore[no-any-return]

    def mte(
        self,
        core: Core,
        *,
        scratch: int | None = None,
        scratch_bytes: int | None = None,
        event_id: int | None = None,
    ) -> Mte:
        """The core's MTE driver. The options replace the world's setting; `scratch` is an address in UB."""
        self._check_own(core)
        if scratch is scratch_bytes is event_id is None:
            return Mte(core, self._scratch)
        offset, size, event = self._scratch
        chosen = Scratch(
            offset if scratch is None else scratch - core.ub,
            size if scratch_bytes is None else scratch_bytes,
            event if event_id is None else event_id,
        )
        return Mte(core, chosen.checked(core.ub.size))

    def shmem(self, core: Core) -> Shmem:
        """The core's signals, barrier, and transfers that pick their engine."""
        self._check_own(core)
        return Shmem(self, core, self._quiet_channels)

    def _quiet_channels(self, core: Core) -> None:
        for number in sorted(self._unquieted[core.actor]):
            Sdma(core, [self._channel(core, number)]).quiet()

    def close(self) -> None:
        self.machine.close()

    def __enter__(self) -> World:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.machine.__exit__(kind, error, traceback)


def open(
    profile: str | Profile = "a3",
    pes: int = 2,
    *,
    seed: int = 0,
    check: bool = True,
    trace: bool | FileName | None = None,
) -> World:
    """Opens a machine with `pes` devices and sets the driver up on it. Use it in a `with` block.

    `trace=True` records the run for `world.timeline()`. A file name also writes its trace there on closing.
    """
    return World(Machine(profile, pes, seed=seed, check=check, trace=trace))
