"""An SDMA and MTE driver for the device model: host set-up, symmetric memory, puts, gets and signals."""

from ..device_model.sites import hide_frames
from .channel import Channel
from .mte import Mte
from .sdma import Sdma
from .shmem import Shmem
from .symmetric import SymmetricBuffer
from .world import World, open

__all__ = ["Channel", "Mte", "Sdma", "Shmem", "SymmetricBuffer", "World", "open"]

hide_frames(f"{__name__}.")
