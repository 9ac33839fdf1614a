"""The 16 KiB workspace of each PE, through which a core finds its channel. The layout is SHMEM's."""

import functools
import struct

from .. import sqe
from ..device_model import Profile
from ..device_model.address_space import DeviceMap

SIZE = 16384
LINE = 64
CHANNEL_INFO = sqe.LAYOUTS["channel_info"]
_FLAG_INFO = sqe.LAYOUTS["channel_flag_info"]
WORD = struct.Struct("<I")

_CHANNELS_AT = _FLAG_INFO.size
_DONE_FLAGS_AT = 6272
_NOTIFY_IDS_AT = 14336
# SHMEM leaves bytes 9344 to 14335 unused. It has one send flag for all channels; we keep one each.
_SEND_FLAGS_AT = 9344
BARRIER_ARRIVALS_AT = 12416
BARRIER_ROUND_AT = BARRIER_ARRIVALS_AT + LINE


def channel_info_at(channel: int) -> int:
    return _CHANNELS_AT + CHANNEL_INFO.size * channel


def send_flag_at(channel: int) -> int:
    return _SEND_FLAGS_AT + LINE * channel


def done_flag_at(channel: int) -> int:
    return _DONE_FLAGS_AT + LINE * channel


def notify_id_at(channel: int) -> int:
    return _NOTIFY_IDS_AT + WORD.size * channel


def notify_id(channel: int) -> int:
    """Not 0, so that an id which was never loaded names no channel's notify."""
    return 1 + channel


@functools.lru_cache(maxsize=256)
def image(profile: Profile, layout: DeviceMap, base: int, pe: int) -> bytes:
    """What the host's set-up leaves in the workspace of the device at `base`."""
    contents = bytearray(SIZE)
    contents[:_CHANNELS_AT] = _FLAG_INFO.encode(flag=1, total_queue_num=profile.channels)
    for channel in range(profile.channels):
        queue = layout.channel(base, channel)
        contents[channel_info_at(channel) : channel_info_at(channel + 1)] = CHANNEL_INFO.encode(
            sq_base=queue.sq_base,
            sq_reg_base=queue.sq_reg_base,
            sq_depth=profile.sq_depth,
            sq_id=channel,
            cq_id=channel,
            logic_cq_id=channel,
            cqe_addr=queue.cq_base,
            stream_id=queue.stream_id,
            dev_id=pe,
        )
        WORD.pack_into(contents, notify_id_at(channel), notify_id(channel))
    return bytes(contents)
