"""One SDMA channel, driven from a core. The steps of a post are public, for sequences of your own."""

import struct
from collections.abc import Sequence

from .. import sqe
from ..device_model import Core
from . import workspace
from .workspace import CHANNEL_INFO, LINE, WORD

_SQE_SIZE = sqe.SQE_SIZE
_TAIL_AT = CHANNEL_INFO.field("sq_tail").bit_offset // 8
_TAIL_END = _TAIL_AT + WORD.size
_HEADER = sqe.LAYOUTS["header_v1"]  # v2 keeps its stream id and task id in the same place
_IDS_AT, _IDS_END = _HEADER.field("rt_streamid").bit_offset // 8, _HEADER.field("task_id").end // 8
_number = struct.Struct(f"<{_IDS_AT}sHH{_SQE_SIZE - _IDS_END}s").pack
_AFTER_IDS = slice(_IDS_END, None)
_TOKEN = struct.Struct("<II")  # a count, and the core, since each counts by itself within a launch
_pack_word, _unpack_word, _pack_token = WORD.pack, WORD.unpack, _TOKEN.pack
_TOKEN_AT = 8  # SHMEM's quiet uses the first word of the same line, and expects to find it 0


class Channel:
    """A ring and its doorbell. Only one core at a time may post to it."""

    def __init__(self, core: Core, workspace_address: int, number: int, unquieted: set[int]) -> None:
        profile = core.machine.profile
        self._core, self.number, self.generation = core, number, profile.generation
        self._workspace, self._unquieted = workspace_address, unquieted
        record = workspace_address + workspace.channel_info_at(number)
        # The tail is left out, as another core may be posting.
        behind_tail = core.load(record + _TAIL_END, CHANNEL_INFO.size - _TAIL_END)
        info = CHANNEL_INFO.decode(core.load(record, _TAIL_AT) + bytes(WORD.size) + behind_tail)
        self.sq_base, self.sq_depth, self.stream_id = info.sq_base, info.sq_depth, info.stream_id
        self.sq_head = info.sq_head
        """The head at set-up. Task ids count from it, so it is never written back."""
        self.tail_address = record + _TAIL_AT
        self.doorbell_address = info.sq_reg_base + profile.doorbell_offset
        self.head_address = info.sq_reg_base + profile.head_offset
        self.send_flag = workspace_address + workspace.send_flag_at(number)
        self.done_flag = workspace_address + workspace.done_flag_at(number)
        self._flag_entry = sqe.copy(gen=self.generation, src=self.send_flag, dst=self.done_flag, length=LINE)
        self._quiets, self._token = 0, b"\xff" * _TOKEN.size  # which is never sent
        self._sent_token, self._done_token = self.send_flag + _TOKEN_AT, self.done_flag + _TOKEN_AT
        # `_room` slots are known to be free from `_posted_tail` on.
        self._posted_tail, self._room = -1, 0
        self.shared = False
        """If other cores post in between, they may go round exactly once, so the room is never remembered."""

    def slot_address(self, slot: int) -> int:
        return self.sq_base + _SQE_SIZE * (slot % self.sq_depth)

    def load_notify_id(self) -> int:
        address = self._workspace + workspace.notify_id_at(self.number)
        return int.from_bytes(self._core.load(address, WORD.size), "little")

    def load_tail(self) -> int:
        core = self._core
        core.dcci(self.tail_address)  # another core, or a DMA, may have stored the tail since we cached it
        return _unpack_word(core.load(self.tail_address, 4))[0]  # type: ignore[no-any-return]

    def wait_for_room(self, tail: int, slots: int) -> int:
        """Waits until that many slots are free, and returns how many are. One slot always stays empty."""
        if not 0 <= slots < self.sq_depth:
            raise ValueError(f"a ring of depth {self.sq_depth} never has room for {slots} entries")

        def room(head: bytes) -> int:
            return (_unpack_word(head)[0] - tail - 1) % self.sq_depth  # type: ignore[no-any-return]

        return room(self._core.poll(self.head_address, WORD.size, lambda head: room(head) >= slots))

    def fill(self, slot: int, entry: bytes) -> int:
        """Stores all 64 bytes, with this slot's stream id and task id, and returns the next slot."""
        if len(entry) != _SQE_SIZE:
            raise ValueError(f"an SQE has {_SQE_SIZE} bytes, not {len(entry)}")
        slot %= self.sq_depth
        self._core.store(
            self.sq_base + _SQE_SIZE * slot,
            _number(entry, self.stream_id, slot - self.sq_head & 0xFFFF, entry[_AFTER_IDS]),
        )
        return (slot + 1) % self.sq_depth

    def flush(self, first: int, count: int = 1) -> None:
        """Gets the slots into memory, where the engine reads them."""
        core, first = self._core, first % self.sq_depth
        if first + count > self.sq_depth:
            core.dcci(self.sq_base, (first + count - self.sq_depth) * _SQE_SIZE)
            count = self.sq_depth - first
        core.dcci(self.sq_base + _SQE_SIZE * first, count * _SQE_SIZE)
        core.pipe_barrier()  # the entries' sources may still be on their way out of UB
        core.fence()  # sources disagree on whether the barrier alone completes the flush

    def ring(self, tail: int) -> None:
        """Publishes every slot before `tail`."""
        self._core.store(self.doorbell_address, _pack_word(tail % self.sq_depth))
        self._unquieted.add(self.number)

    def store_tail(self, tail: int) -> None:
        core = self._core
        core.store(self.tail_address, _pack_word(tail % self.sq_depth))
        core.dcci(self.tail_address)  # for the core that uses this channel next

    def post(self, entries: Sequence[bytes]) -> None:
        """Publishes the entries behind one doorbell, or behind several if they outnumber the ring."""
        count = len(entries)
        if not 0 < count < self.sq_depth:
            for start in range(0, count, self.sq_depth - 1):
                self.post(entries[start : start + self.sq_depth - 1])
            return
        first = tail = self.load_tail()
        if self.shared or tail != self._posted_tail or self._room < count:
            # Waiting for half the ring, not for one slot, keeps a long run from polling at every post.
            self._room = self.wait_for_room(tail, max(count, self.sq_depth // 2))
        for entry in entries:
            tail = self.fill(tail, entry)
        self.flush(first, count)
        self.ring(tail)
        self.store_tail(tail)
        self._posted_tail = tail
        self._room -= count

    def post_flag(self) -> None:
        """Posts a copy of a new token to the done flag, which the engine makes after all earlier ones."""
        core, address = self._core, self._sent_token
        self._quiets = (self._quiets or _TOKEN.unpack(core.load(address, 8))[0]) + 1
        self._token = _pack_token(self._quiets, core.actor_id)
        core.store(address, self._token)
        core.dcci(address)  # the engine reads memory; the post's barrier completes this flush too
        self.post((self._flag_entry,))

    def await_flag(self) -> None:
        """No token equals the one before it, so the flag needs no clearing."""
        self._core.poll(self._done_token, 8, self._token)
        self._unquieted.discard(self.number)
