"""The targets that sqekit brings along, to test itself."""

from collections.abc import Callable
from importlib import import_module
from typing import NamedTuple


class Builtin(NamedTuple):
    function: str
    summary: str
    input_bytes: int = 0
    """0 for a test of schedules. Otherwise the function takes bytes, and a campaign draws this many."""

    def load(self) -> Callable[..., None]:
        module, _, name = self.function.partition(".")
        function: Callable[..., None] = getattr(import_module(f".{module}", __name__), name)
        return function


BUILTINS = {
    "put-signal": Builtin("transfers.put_signal", "put, quiet and signal on 2 PEs with 2 cores each"),
}
