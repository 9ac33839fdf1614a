"""Searches schedules and inputs for failures, shrinks and replays them, and tests which syncs are needed."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = [
    "Exploration",
    "Failure",
    "Mutant",
    "Nondeterministic",
    "ReplayMismatch",
    "UsageError",
    "explore",
    "mutate",
    "replay",
]

if TYPE_CHECKING:
    from .errors import Nondeterministic, ReplayMismatch, UsageError
    from .exploration import Exploration, explore, replay
    from .failure import Failure
    from .mutation import Mutant, mutate
else:
    # Every pytest run imports this package for its plugin, so the rest is loaded on first use.
    def __getattr__(name):
        for module in ("errors", "failure", "exploration", "mutation") if name in __all__ else ():
            if found := getattr(import_module(f".{module}", __name__), name, None):
                return found
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return __all__
