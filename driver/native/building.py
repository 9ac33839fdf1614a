"""From sources to a loaded library. The cache goes by the preprocessed text, so it overlooks no header."""

import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from ... import device_model
from ...sqe.header import c_header
from . import dialect, runtime
from .kernels import Library
from .manifests import Manifest
from .polls import DeclaredPolls, check_declarations
from .toolchain import HERE, INCLUDE, BuildError, Compiler, cached, digest

StrPath = str | os.PathLike[str]
_One = TypeVar("_One", bound=StrPath)

MAX_STEPS = 200_000_000
_LANGUAGE = INCLUDE / "sqekit" / "language.h"
_TARGETS = {
    "v1": {"__NPU_ARCH__": 2201, "__CCE_AICORE__": 220, "__DAV_C220_VEC__": 1, "__DAV_VEC__": 1},
    "v2": {"__NPU_ARCH__": 3510, "__CCE_AICORE__": 310, "__DAV_C310__": 1, "__DAV_VEC__": 1},
}
# Unoptimised code makes each access that the source has, in its order and at its line.
_COMMON = ["-O0", "-fPIC", "-fno-builtin", "-U_FORTIFY_SOURCE", "-w"]
_CODE = [
    *("-gdwarf-4", "-fno-omit-frame-pointer", "-fno-threadsafe-statics", "-fstack-clash-protection"),
    *("-fvisibility=hidden", "-ffunction-sections", "-fdata-sections"),
]
_GCC_HOOKS = ["-fsanitize=thread", "-fsanitize-coverage=trace-pc,trace-cmp"]
_CLANG_HOOKS = [
    *("-fsanitize=kernel-address", "-fsanitize-coverage=bb,no-prune,trace-pc,trace-cmp"),
    *("-mllvm", "-asan-instrumentation-with-call-threshold=0", "-mllvm", "-asan-opt=0"),
    *("-mllvm", "-asan-stack=0", "-mllvm", "-asan-globals=0"),
]
# Unused host code is dropped, so it need not link. Its line tables then lie at 0, where no live code may be.
_LINK = ["-shared", "-fuse-ld=bfd", "-Wl,--gc-sections,-Ttext-segment=0x10000000,-z,defs,-z,now,-z,relro"]
_HINTS = {
    "AscendC": "Ascend C that sqekit does not model is left undeclared; docs/native.md lists what is there.",
    "always_inline": "g++ must inline each __aicore__ function, so it needs the body, and no recursion; "
    "clang++ does not.",
    "__tsan_atomic": "The host's atomics mean nothing on the device; use AscendC::AtomicAdd.",
}


def _several(given: _One | Iterable[_One]) -> list[_One]:
    return [given] if isinstance(given, str | os.PathLike) else list(given)


def _existing(given: StrPath | Iterable[StrPath], what: str, folders: bool) -> list[str]:
    paths = [os.path.abspath(path) for path in _several(given)]
    for path in paths:
        if not (os.path.isdir if folders else os.path.isfile)(path):
            raise BuildError(f"there is no {what} {path}")
    return list(dict.fromkeys(paths))


def _definitions(defines: Mapping[str, object]) -> list[str]:
    values = {name: int(value) if isinstance(value, bool) else value for name, value in defines.items()}
    return [f"-D{name}={1 if value is None else value}" for name, value in values.items()]


_sqe_header = functools.cache(c_header)


def _generated_folder() -> Path:
    text = _sqe_header()
    return cached(
        f"include-{digest(text)}/sqe.h", lambda path: path.write_text(text, encoding="utf-8")
    ).parent


@functools.cache
def _recipe() -> str:
    """Changes with whatever shapes a library or a manifest, besides the sources and options."""
    modules = ("building.py", "dialect.py", "manifests.py", "runtime.py", "toolchain.py")
    return digest(runtime.name(), *((HERE / module).read_bytes() for module in modules))


def _exports(texts: Sequence[str], instances: Sequence[str]) -> list[list[str]]:
    """The kernels that each source gives. One that several define, as a shared header may, counts once."""
    exports: list[list[str]] = [[] for _ in texts]
    names, templates = set(), set()
    for own, text in zip(exports, texts, strict=True):
        for name, is_template in dialect.kernels_in(text):
            wanted = (
                [one for one in instances if one.partition("<")[0].strip() == name] if is_template else [name]
            )
            own += [one for one in wanted if one not in names]
            names.update(wanted)
            templates.update([name] * is_template)
    listed = (
        f"the kernel templates are {', '.join(sorted(templates))}" if templates else "there are no templates"
    )
    if unknown := [one for one in instances if one not in names]:
        raise BuildError(f"instances names {unknown[0]}, which is of no `__global__` template; {listed}")
    if not names:
        advice = f"; {listed}: name one in instances, with its arguments" if templates else ""
        raise BuildError(f"the sources define no `__global__` function to launch{advice}")
    return exports


@dataclass(frozen=True, kw_only=True)
class _Job:
    compiler: Compiler
    sources: list[str]
    folders: list[str]
    definitions: list[str]
    flags: list[str]
    instances: list[str]
    polls: list[str]

    def _run(self, source: str, arguments: list[str], text: bytes = b"") -> bytes:
        options = ["-std=c++17", *self.flags, *_COMMON]
        return self.compiler.run([*options, *arguments], f"{source} does not compile", text)

    def _preprocess(self) -> list[bytes]:
        options = [*(f"-I{folder}" for folder in self.folders), *self.definitions, "-include", str(_LANGUAGE)]
        return [self._run(source, [*options, "-E", "-x", "c++", source]) for source in self.sources]

    def _compile(self, preprocessed: list[bytes], library: Path) -> None:
        texts = [os.fsdecode(text) for text in preprocessed]
        version = self.compiler.run(["--version"], "the compiler does not run")
        options = [
            *_CODE,
            *(_CLANG_HOOKS if b"clang" in version else _GCC_HOOKS),
            "-c",
            "-x",
            "c++-cpp-output",
        ]
        objects: list[Path] = []
        count = 0
        for source, text, kernels in zip(self.sources, texts, _exports(texts, self.instances), strict=True):
            objects.append(library.with_name(f"{len(objects)}-{Path(source).stem}.o"))
            cpp = os.fsencode(dialect.as_cpp(text, kernels, count))
            self._run(source, [*options, "-", "-o", str(objects[-1])], cpp)
            count += len(kernels)
        linking = [*_LINK, *objects, *runtime.link_options(self.compiler), "-o", library]
        self.compiler.run(linking, "the kernels do not link")

    def library(self) -> Path:
        tools = digest(_recipe(), self.compiler.identity)
        # Other options could add to the include path.
        plain = all(option.startswith("-std=") for option in (*self.flags, *self.compiler.command[1:]))
        manifest = Manifest(digest(tools, repr(self)), self.folders, usable=plain)
        if library := manifest.library():
            return library
        texts = self._preprocess()
        check_declarations(self.polls, texts)
        key = digest(tools, repr((self.flags, self.instances)), *texts)
        library = cached(f"kernels-{key}.so", functools.partial(self._compile, texts))
        manifest.record(library, texts, self._preprocess)
        return library


def build(
    sources: StrPath | Iterable[StrPath],
    *,
    include: StrPath | Iterable[StrPath] = (),
    defines: Mapping[str, object] | None = None,
    profile: str | device_model.Profile = "a3",
    instances: str | Iterable[str] = (),
    polls: str | Iterable[str] = (),
    max_steps: int = MAX_STEPS,
    compiler: StrPath | None = None,
    flags: str | Iterable[str] = (),
) -> Library:
    """Compiles Ascend C sources, or finds them in the cache, and gives their `__global__` functions.

    `instances` names kernel templates with their arguments, as in "gather<float>". `polls` declares the reads
    at a "file:line", or within a function, to be flag reads. `max_steps` bounds one core's run of one launch.
    """
    paths, folders = _existing(sources, "source file", False), _existing(include, "include folder", True)
    if not paths:
        raise BuildError("no source was given")
    if not isinstance(max_steps, int) or not 0 < max_steps < 1 << 62:
        raise ValueError(f"max_steps must be a positive integer below 2**62, not {max_steps!r}")
    target, tool = device_model.profile(profile), Compiler.find(compiler)
    job = _Job(
        compiler=tool,
        sources=paths,
        folders=[str(INCLUDE), *folders, str(_generated_folder())],
        definitions=_definitions({**_TARGETS[target.generation], **(defines or {})}),
        flags=_several(flags),
        instances=list(dict.fromkeys(_several(instances))),
        polls=_several(polls),
    )
    try:
        library = job.library()
    except BuildError as error:
        hints = [hint for sign, hint in _HINTS.items() if sign in str(error)]
        raise BuildError("\n".join([str(error), *hints])) from None
    runtime.load(tool)
    return Library(library, target, DeclaredPolls(job.polls), max_steps)
