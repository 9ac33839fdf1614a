"""A layout drawn as 32-bit words."""

from typing import Any

from .fields import Field
from .layout import Layout
from .output import bit_range, table

_BIT_WIDTH = 3
_MARGIN = " " * 6


def _word(fields: tuple[Field, ...], start: int) -> str:
    """The most significant bit is on the left, as a word is printed in a log."""
    boxes = []
    for field in reversed(fields):
        bits = min(field.end, start + 32) - max(field.bit_offset, start)
        if bits > 0:
            room = bits * _BIT_WIDTH - 1
            boxes.append("." * room if field.reserved else field.name[:room].center(room))
    return f"{start // 8:>4}  |{'|'.join(boxes)}|"


def diagram(layout: Layout[Any]) -> str:
    rule = f"{_MARGIN}+{'-' * (32 * _BIT_WIDTH - 1)}+"
    generation = "v1 and v2" if layout.generation == "both" else layout.generation
    lines = [f"{layout.name}: {layout.summary}. {generation}, {layout.size} bytes, little-endian.", ""]
    lines += ["byte  " + "".join(f"{bit:>{_BIT_WIDTH}}" for bit in reversed(range(32))), rule]
    lines += [_word(layout.fields, start) for start in range(0, 8 * layout.size, 32)]
    rows: list[tuple[str, ...]] = [("BITS", "WIDTH", "FIELD", "")]
    rows += [(bit_range(f), str(f.bits), f.name, "reserved" * f.reserved) for f in layout.fields]
    rows += [(bit_range(f), str(f.bits), f.name, "joined") for f in layout.joined]
    rows += [(bit_range(f), str(f.bits), f.name, "another source's reading") for f in layout.views]
    return "\n".join([*lines, rule, "", table(rows)])
