"""Compiles Ascend C kernels with the host's compiler, to run them on the device model."""

from .building import build
from .kernels import Kernel, Library
from .toolchain import BuildError

__all__ = ["BuildError", "Kernel", "Library", "build"]
