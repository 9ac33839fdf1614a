"""From sources to a loaded library. The cache goes by the preprocessed text, so it overlooks no header."""

import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from ... import device_model
from ...sqe.header import c_header
from . import dialect, runtime
from .kernels import Library
from .polls import DeclaredPolls
from .toolchain import INCLUDE, BuildError, Compiler, cached, digest

StrPath = str | os.PathLike[str]
_One = TypeVar("_One", bound=StrPath)

MAX_STEPS = 200_000_000
_TARGETS = {
    "v1": {"__NPU_ARCH__": 2201, "__CCE_AICORE__": 220, "__DAV_C220_VEC__": 1, "__DAV_VEC__": 1},
    "v2": {"__NPU_ARCH__": 3510, "__CCE_AICORE__": 310, "__DAV_C310__": 1, "__DAV_VEC__": 1},
}
# Unoptimised code makes each access that the source has, in its order and at its line.
_COMMON = ["-O0", "-fPIC", "-fno-exceptions", "-fno-builtin", "-U_FORTIFY_SOURCE", "-w"]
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


@functools.cache
def _sqe_header() -> tuple[str, str]:
    text = c_header()
    return f"include-{digest(text)}/sqe.h", text


@functools.cache
def _recipe() -> str:
    """Changes with whatever shapes a library besides its text and options."""
    return digest(runtime.name(), Path(__file__).read_bytes(), Path(dialect.__file__).read_bytes())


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


def _compile(
    compiler: Compiler, sources: Mapping[str, bytes], options: list[str], instances: list[str], library: Path
) -> None:
    texts = [os.fsdecode(text) for text in sources.values()]
    hooks = (
        _CLANG_HOOKS if b"clang" in compiler.run(["--version"], "the compiler does not run") else _GCC_HOOKS
    )
    objects: list[Path] = []
    count = 0
    for source, text, kernels in zip(sources, texts, _exports(texts, instances), strict=True):
        objects.append(library.with_name(f"{len(objects)}-{Path(source).stem}.o"))
        command = [*options, *_CODE, *hooks, "-c", "-x", "c++-cpp-output", "-", "-o", str(objects[-1])]
        compiler.run(command, f"{source} does not compile", os.fsencode(dialect.as_cpp(text, kernels, count)))
        count += len(kernels)
    compiler.run(
        [*_LINK, *objects, *runtime.link_options(compiler), "-o", library], "the kernels do not link"
    )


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
    header_name, header = _sqe_header()
    generated = cached(header_name, lambda path: path.write_text(header, encoding="utf-8")).parent
    options, wanted = ["-std=c++17", *_several(flags), *_COMMON], list(dict.fromkeys(_several(instances)))
    preprocess = [
        *(f"-I{folder}" for folder in (INCLUDE, *folders, generated)),
        *options,
        *_definitions({**_TARGETS[target.generation], **(defines or {})}),
        *("-include", str(INCLUDE / "sqekit" / "language.h"), "-E", "-x", "c++"),
    ]
    try:
        texts = {path: tool.run([*preprocess, path], f"{path} does not compile") for path in paths}
        declared = DeclaredPolls(_several(polls), list(texts.values()))
        key = digest(_recipe(), tool.identity, repr((options, wanted)), *texts.values())
        library = cached(f"kernels-{key}.so", functools.partial(_compile, tool, texts, options, wanted))
    except BuildError as error:
        hints = [hint for sign, hint in _HINTS.items() if sign in str(error)]
        raise BuildError("\n".join([str(error), *hints])) from None
    runtime.load(tool)
    return Library(library, target, declared, max_steps)
