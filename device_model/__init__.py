"""A model of Ascend devices that misbehaves as the hardware may, and checks the order of every access."""

from ._core import ffi
from .buffers import Buffer
from .counters import Counters
from .findings import Access, Finding, Hazard, Place
from .machine import Machine
from .profiles import PROFILES, Profile, profile
from .queues import Queue
from .scheduling import Scheduler, supervised
from .vector_core import Core

__all__ = [
    "PROFILES",
    "Access",
    "Buffer",
    "Core",
    "Counters",
    "Finding",
    "Hazard",
    "Machine",
    "Place",
    "Profile",
    "Queue",
    "Scheduler",
    "ffi",
    "profile",
    "supervised",
]
