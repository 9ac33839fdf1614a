"""A loaded library, and its kernels as `launch` takes them."""

import ctypes
import functools
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...device_model import Core, Profile
from .arguments import Parameter
from .execution import Execution
from .polls import DeclaredPolls
from .runtime import bridge
from .toolchain import BuildError


class _Parameter(ctypes.Structure):
    _fields_ = (("kind", ctypes.c_char), ("size", ctypes.c_uint32))


class _Export(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("enter", ctypes.c_void_p),
        ("parameters", ctypes.POINTER(_Parameter)),
    )


@functools.cache
def _load(path: Path) -> tuple[int, list[_Export]]:
    """The bridge's record of a library, and its kernels. It stays loaded, since findings point into it."""
    try:
        dll = ctypes.PyDLL(str(path))
    except OSError as error:
        raise BuildError(f"cannot load {error}; delete that file to build it again") from error
    symbols = itertools.takewhile(
        functools.partial(hasattr, dll), map("sqekit_kernel_{}".format, itertools.count())
    )
    exports = [_Export.in_dll(dll, symbol) for symbol in symbols]
    return bridge().sqekit_library(dll.sqekit_initialisers, dll.sqekit_initialisers_end), exports


class Kernel:
    """A `__global__` function. Pass it to `launch`, or call it from a Python kernel with its core."""

    def __init__(self, library: "Library", handle: int, export: _Export) -> None:
        self.name: str = export.name.decode()
        self._library, self._handle, self._enter = library, handle, export.enter
        listed = itertools.takewhile(lambda parameter: parameter.size, export.parameters)
        self._parameters = [Parameter(parameter.kind.decode(), parameter.size) for parameter in listed]

    def __repr__(self) -> str:
        return f"<Kernel {self.name}: takes {', '.join(map(str, self._parameters)) or 'nothing'}>"

    def __call__(self, core: Core, *args: Any) -> None:
        library = self._library
        if not isinstance(core, Core):
            raise TypeError(f"{self.name} runs on a core: call world.launch(kernel, *arguments)")
        if (profile := core.machine.profile).generation != library.profile.generation:
            raise ValueError(
                f"{self.name} was built for {library.profile.name}, but this machine is an {profile.name}: "
                f"build it with profile={profile.name!r}"
            )
        if len(args) != len(self._parameters):
            raise TypeError(f"{self!r} was given {len(args)} argument{'s' * (len(args) != 1)}")
        arguments = b"".join(
            parameter.packed(value, core, f"argument {number} of {self.name}")
            for number, (parameter, value) in enumerate(zip(self._parameters, args, strict=True), 1)
        )
        Execution(core, library.polls, library.max_steps).run(self._handle, self._enter, arguments)


class Library:
    """The kernels of one build: `library.name`, or `library["space::name<float>"]`."""

    def __init__(self, path: Path, profile: Profile, polls: DeclaredPolls, max_steps: int) -> None:
        self.path, self.profile, self.polls, self.max_steps = path, profile, polls, max_steps
        handle, exports = _load(path)
        self._kernels = {export.name.decode(): Kernel(self, handle, export) for export in exports}

    def __repr__(self) -> str:
        return f"<Library for {self.profile.name}: {', '.join(self)}>"

    def __iter__(self) -> Iterator[str]:
        return iter(self._kernels)

    def __getitem__(self, name: str) -> Kernel:
        if name not in self._kernels:
            raise KeyError(f"there is no kernel {name}; this library has {', '.join(self)}")
        return self._kernels[name]

    def __getattr__(self, name: str) -> Kernel:
        if name.startswith("_"):
            raise AttributeError(name)
        try:
            return self[name]
        except KeyError as error:
            raise AttributeError(*error.args) from None
