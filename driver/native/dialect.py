"""Turns preprocessed Ascend C into C++: finds the kernels, and rewrites what a host compiler lacks."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .toolchain import INCLUDE

_KERNEL, _UB = "sqekit_marks_a_kernel", "sqekit_marks_ub"  # what language.h makes of __global__ and __ubuf__
# Literals and line markers come first in each pattern, so that nothing is found inside them.
_OPAQUE = (
    r"""(?P<opaque>^\#.*|\bR"(?P<fence>\w*)\((?s:.*?)\)(?P=fence)"|"(?:\\.|[^"\\\n])*"|"""
    r"""\b\d[\w.']*|'(?:\\.|[^'\\\n])*')"""
)
_UB_POINTER = rf"[\w\s:]*\b{_UB}\b[^(){{}};*&]*\*(?:\s*(?:const|volatile|__restrict\w*))*\s*"
# What follows tells a cast from a list of one parameter.
_OPERAND = r"\s*(?!(?:const|volatile|noexcept|override|final|__attribute__)\b)(?:[\w(&*+]|::|--)"
# Like an `__aicore__` function, a lambda is inlined so that g++ sees the structs that go in and out.
_LAMBDA = r"(?<=[=(,])\s*\[[^][]*\]\s*(?:\([^()]*\))?(?=\s*(?:\{|->))"
_REWRITES = re.compile(
    rf"{_OPAQUE}|(?<!operator)<<<[^;]*?>>>|\breinterpret_cast\s*<(?P<cast>{_UB_POINTER})>"
    rf"|\b(?:sizeof|alignof)\s*(?P<measured>\()|(?P<c_cast>\({_UB_POINTER}\))(?={_OPERAND})"
    rf"|(?P<lambda>{_LAMBDA})|\b(?:{_KERNEL}|{_UB})\b",
    re.MULTILINE,
)
_STRUCTURE = re.compile(
    rf"{_OPAQUE}|\bnamespace\s+(?P<namespace>\w[\w:]*)\s*\{{|[{{}};]|\btemplate\s*<(?!\s*>)|\b{_KERNEL}\b",
    re.MULTILINE,
)
_SPECIFIER = r"\s|\w+\b(?!\s*(?:\(|::))|\[\[.*?\]\]|__attribute__\s*\(\((?:[^()]|\([^()]*\))*\)\)"
_DEFINITION = re.compile(rf"(?:{_SPECIFIER})*(?!__attribute__)([\w:]+)\s*\([^;{{]*\{{")


class Definition(NamedTuple):
    name: str
    is_template: bool


def kernels_in(text: str) -> Iterator[Definition]:
    """The `__global__` functions that have a body, with their namespaces."""
    scopes: list[str | None] = []
    is_template = False
    for token in _STRUCTURE.finditer(text):
        if token["opaque"]:
            continue
        if token[0] == _KERNEL:
            if definition := _DEFINITION.match(text, token.end()):
                yield Definition("::".join([*filter(None, scopes), definition[1]]), is_template)
            continue
        is_template = token[0].startswith("template")
        if token[0].endswith("{"):
            scopes.append(token["namespace"])
        elif token[0] == "}":
            del scopes[-1:]


def _rewritten(match: re.Match[str]) -> str:
    if match["opaque"] or match["measured"]:
        return match[0]
    if match["cast"]:
        text = match[0].replace("reinterpret_cast", "::sqekit::ub_cast")
    elif match["c_cast"]:
        text = f"{match[0]}(::sqekit::UbCast)"
    elif match["lambda"]:
        text = f"{match[0]}{'()' * (not match[0].endswith(')'))} __attribute__((always_inline))"
    else:  # a marker, or the <<<...>>> of host code that is never run here
        text = "\n" * match[0].count("\n")
    return text.replace(_UB, "")


def as_cpp(text: str, exported: Sequence[str], first: int) -> str:
    """The text for the compiler. Its kernels get the symbols `sqekit_kernel_N`, from N = `first` on."""
    exports = [
        f'extern "C" __attribute__((visibility("default"))) const sqekit::Export sqekit_kernel_{number} = '
        f'sqekit::exported<&{name}>("{name}", &{name});'
        for number, name in enumerate(exported, first)
    ]
    return "\n".join(
        [_REWRITES.sub(_rewritten, text), f'# 1 "{INCLUDE}/<the list of kernels>"', *exports, ""]
    )
