"""The record class of each layout by name, such as `SdmaV1`. records.pyi gives their attributes' types."""

from .layout import LAYOUTS, OPAQUE
from .record import Record, class_name

_LAYOUTS = {class_name(name): layout for name, layout in {**LAYOUTS, **OPAQUE}.items()}

Entry = Record


def __getattr__(name: str) -> type[Record]:
    if name not in _LAYOUTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _LAYOUTS[name].record_type


def __dir__() -> list[str]:
    return ["Entry", *_LAYOUTS]
