"""Puts, gets, notifies and cache maintenance through a core's SDMA channels."""

from collections.abc import Sequence

from .. import sqe
from ..device_model import Core
from ..device_model.sites import caller_site
from .channel import Channel

BYTES_PER_SQE = 1 << 20


def check_size(n: int, core: Core) -> None:
    if not 0 <= n <= core.machine.profile.memory_bytes:
        raise ValueError(
            f"cannot move {n} bytes: a size is 0 to the device's {core.machine.profile.memory_bytes}"
        )


class Sdma:
    """Calls return once their SQEs are published. Only `quiet`, or a notify, tells that they have ended.

    One queue runs its entries in order. With several queues, pieces go to them in turn, in no order.
    """

    def __init__(self, core: Core, channels: Sequence[Channel]) -> None:
        self._core, self.channels = core, tuple(channels)
        profile, self._memory = core.machine.profile, core.machine.memory
        self._generation, self._writes_remotely = profile.generation, profile.sdma_remote_write
        self._turn = 0

    @property
    def channel(self) -> Channel:
        """The first channel, which is the only one unless you asked for more queues."""
        return self.channels[0]

    def _spread(self, entries: list[bytes], site: int) -> None:
        core, channels = self._core, self.channels
        outer, core.site = core.site, site
        try:
            if len(channels) == 1:
                channels[0].post(entries)
                return
            for lane in range(min(len(channels), len(entries))):
                channels[(self._turn + lane) % len(channels)].post(entries[lane :: len(channels)])
            self._turn += len(entries)
        finally:
            core.site = outer

    def _copies(self, dst: int, src: int, n: int) -> list[bytes]:
        if 0 < n <= BYTES_PER_SQE:
            return [sqe.copy(gen=self._generation, src=src, dst=dst, length=n)]
        check_size(n, self._core)
        entries = []
        for at in range(0, n, BYTES_PER_SQE):
            entries += self._copies(dst + at, src + at, min(n - at, BYTES_PER_SQE))
        return entries

    def put_nbi(self, dst: int, src: int, n: int, pe: int) -> None:
        """Starts copying n bytes from this PE's `src` to `dst` on `pe`."""
        own, target = self._core.pe, self._memory.on(pe, dst)
        if not self._writes_remotely and pe != own:
            raise ValueError(
                f"SDMA on {self._core.machine.profile.name} cannot write to another PE: "
                "let the peer call get_nbi, or put with world.mte(core) or world.shmem(core)"
            )
        self._spread(self._copies(target, self._memory.on(own, src), n), caller_site())

    def get_nbi(self, dst: int, src: int, n: int, pe: int) -> None:
        """Starts copying n bytes from `src` on `pe` to this PE's `dst`."""
        target = self._memory.on(self._core.pe, dst)
        self._spread(self._copies(target, self._memory.on(pe, src), n), caller_site())

    def cmo_nbi(self, addr: int, n: int, op: str | int = "prefetch") -> None:
        """Starts cache maintenance on this PE's memory: prefetch, writeback, invalidate or flush."""
        check_size(n, self._core)
        gen, start, most = self._generation, self._memory.on(self._core.pe, addr), 1 << 31
        pieces = range(0, n, most)
        self._spread(
            [sqe.cmo(gen=gen, src=start + at, length=min(n - at, most), opcode=op) for at in pieces],
            caller_site(),
        )

    def post(self, *entries: bytes) -> None:
        """Publishes SQEs of your own on the first channel, in order. It fills in their two ids."""
        self.channel.post([bytes(entry) for entry in entries])

    def notify_record(self) -> None:
        """Each channel records its own notify when it has finished what was posted so far."""
        for channel in self.channels:
            channel.post([sqe.notify_record(gen=channel.generation, notify_id=channel.load_notify_id())])

    def quiet(self) -> None:
        """Blocks until all that was posted has ended. If that cannot happen, the run ends in a `hang`."""
        core = self._core
        outer, core.site = core.site, caller_site()
        try:
            for channel in self.channels:
                channel.post_flag()
            for channel in self.channels:
                channel.await_flag()
        finally:
            core.site = outer
