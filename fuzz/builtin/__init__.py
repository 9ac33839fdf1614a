"""The targets that sqekit brings along, to test itself."""

import shutil
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import NamedTuple


class Builtin(NamedTuple):
    function: str
    summary: str
    input_bytes: int = 0
    """0 for a test of schedules. Otherwise the function takes bytes, and a campaign draws this many."""
    lacks: Callable[[], str | None] = lambda: None
    """What it needs and this machine does not have."""

    def load(self) -> Callable[..., None]:
        module, _, name = self.function.partition(".")
        function: Callable[..., None] = getattr(import_module(f".{module}", __name__), name)
        return function


def _codecs_lack() -> str | None:
    if not find_spec("bitstruct"):
        return "bitstruct (pip install bitstruct)"
    return None if shutil.which("cc") else "a C compiler named cc"


BUILTINS = {
    "put-signal": Builtin("transfers.put_signal", "put, quiet and signal on 2 PEs with 2 cores each"),
    "sdma": Builtin("transfers.sdma", "posts that lap a small ring, a shared channel, gets and a notify"),
    "mte": Builtin("transfers.mte", "staged puts and gets, and signals in a row"),
    "barrier": Builtin("transfers.barrier", "rounds of exchange between barriers, on two streams"),
    "dispatch-batched": Builtin("moe.batched", "three queued calls with the batched receive loop"),
    "dispatch-per-fragment": Builtin("moe.per_fragment", "the same with the per-fragment loop"),
    "dispatch-overlapped": Builtin("moe.overlapped", "calls too large for the serial count path"),
    "combine": Builtin("moe.combine", "dispatch and combine in turn"),
    "double-plane": Builtin("moe.double_plane", "both over MTE and over SDMA"),
    "dispatch-shapes": Builtin("moe.any_shape", "random shapes and options, against the reference", 32),
    "driver-programs": Builtin("programs.check", "random transfers, against a plain memory model", 256),
    "kernels": Builtin("kernels.check", "arbitrary operations of cores: findings, but no crash", 256),
    "rings": Builtin("rings.check", "arbitrary ring bytes and doorbell values", 320),
    "codecs": Builtin("codecs.check", "five codecs of each layout against each other", 256, _codecs_lack),
    "logs": Builtin("logs.check", "whole and damaged logs, dumps and arbitrary text", 256),
}
