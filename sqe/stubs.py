"""Write records.pyi from the schemas: `python -m sqekit.sqe.stubs > sqe/records.pyi`."""

from collections.abc import Iterable

from .decoding import CHOICES
from .layout import LAYOUTS, OPAQUE, layout_named
from .record import class_name

_PROLOGUE = """\
# Generated from the schemas by `python -m sqekit.sqe.stubs`; do not edit.
from collections.abc import Iterator, Mapping
from typing import Any, Final, Literal, overload

from .layout import Layout
from .record import Record
"""


def _class(name: str, doc: str, attributes: Iterable[str]) -> str:
    lines = [f"    {attribute}: Final[int]\n" for attribute in attributes]
    return f'class {name}(Record):\n    """{doc}."""\n\n{"".join(lines)}'


def stub() -> str:
    layouts = [*LAYOUTS.values(), *OPAQUE.values()]
    chosen = [layout_named(name) for choices in CHOICES.values() for name, _ in choices]
    either = dict.fromkeys(name for layout in chosen for name in layout.readable)
    lookups = [(f'Literal["{name}"]', class_name(name)) for name in LAYOUTS] + [("str", "Any")]
    mapping = "class Layouts(Mapping[str, Layout[Any]]):\n"
    for key, record in lookups:
        mapping += f"    @overload\n    def __getitem__(self, name: {key}, /) -> Layout[{record}]: ...\n"
    mapping += "    def __iter__(self) -> Iterator[str]: ...\n    def __len__(self) -> int: ...\n"
    classes = [_class(class_name(layout.name), layout.summary, layout.readable) for layout in layouts]
    entry = _class("Entry", "What `decode` gives. It has those of these fields that its layout has", either)
    return "\n".join([_PROLOGUE, *classes, entry, mapping])


if __name__ == "__main__":
    print(stub(), end="")
