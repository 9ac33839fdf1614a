"""MoE dispatch and combine, as kernels that run on the device model."""

from . import reference
from .errors import InputError
from .group import Group, Pending, run
from .results import Output, differences
from .stats import Stats

__all__ = ["Group", "InputError", "Output", "Pending", "Stats", "differences", "reference", "run"]
