"""Numbers that say whether anyone has measured them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

Basis = Literal["measured", "assumed"]


def duration_text(nanoseconds: float) -> str:
    for scale, unit in (1e9, "s"), (1e6, "ms"), (1e3, "µs"):
        if nanoseconds >= scale:
            return f"{nanoseconds / scale:.4g} {unit}"
    return f"{nanoseconds:.0f} ns"


def size_text(size: float) -> str:
    for scale, unit in (1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB"):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size:.0f} B"


@dataclass(frozen=True)
class Parameter:
    """One number of a cost model: a time in ns, or a rate in GB/s, which is bytes per ns."""

    value: float
    unit: Literal["ns", "GB/s"]
    basis: Basis
    source: str = ""

    def __str__(self) -> str:
        return f"{self.value:g} {self.unit} ({self.basis})"


@dataclass(frozen=True)
class Figure:
    """A time in ns, or a share of the run in percent, with the parameters that it was worked out from."""

    value: float
    unit: Literal["ns", "%"]
    rests_on: Mapping[str, Parameter]

    @property
    def basis(self) -> Basis:
        """One assumed parameter makes the figure assumed."""
        return "measured" if all(part.basis == "measured" for part in self.rests_on.values()) else "assumed"

    @property
    def text(self) -> str:
        """Without the mark, for a table that gives it in a column of its own."""
        return duration_text(self.value) if self.unit == "ns" else f"{self.value:.1f}%"

    def __str__(self) -> str:
        return f"{self.text} ({self.basis})"

    def __repr__(self) -> str:
        return f"<Figure: {self}>"
