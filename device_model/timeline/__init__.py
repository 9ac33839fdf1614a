"""Estimated time, a trace for Perfetto and advice, from a machine that was opened with `trace=`."""

from .advice import Advice
from .cost_model import Costs, costs
from .estimate import Timeline
from .figures import Figure, Parameter
from .recording import tracing
from .usage import Usage

__all__ = [
    "Advice",
    "Costs",
    "Figure",
    "Parameter",
    "Timeline",
    "Usage",
    "costs",
    "tracing",
]
