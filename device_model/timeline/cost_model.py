"""What operations cost on each kind of device, and where each number comes from."""

import dataclasses
from dataclasses import dataclass
from numbers import Real

from .. import profiles
from .figures import Parameter

_FITTED = "fitted, given the assumed values, to the A2/A3 timings in hw-native-sys/pto-isa 3186c381"
_LEAST, _MOST = {"ns": 1, "GB/s": 0.001}, 1e9  # a trace counts whole ns in 64 bits


@dataclass(frozen=True, kw_only=True)
class Costs:
    """The parameters of the cost model. `costs` makes one."""

    instruction: Parameter
    """Scalar code issues an operation or touches a line of UB or cache; a pipe takes an event."""
    pipe_setup: Parameter
    """A copy or vector operation holds its pipe this long before its first byte."""
    memory_latency: Parameter
    """Any access to global memory."""
    link_latency: Parameter
    """What a peer's memory adds to that."""
    doorbell_latency: Parameter
    """From a doorbell to the fetch of its entries."""
    vector_rate: Parameter
    mte_rate: Parameter
    """Of one DMA pipe."""
    sdma_rate: Parameter
    """Of one queue."""
    link_rate: Parameter
    """From one device to one other."""
    port_rate: Parameter
    """From one device to all its peers together, and likewise towards it."""
    memory_rate: Parameter
    """Of all copies that stay within one device."""

    def __post_init__(self) -> None:
        for name, parameter in self.parameters.items():
            value, unit = parameter.value, parameter.unit
            least = _LEAST[unit]
            if not isinstance(value, Real) or not least <= value <= _MOST:
                raise ValueError(f"{name} must be {least:g} to {_MOST:g} {unit}, not {value!r}")

    @property
    def parameters(self) -> dict[str, Parameter]:
        return dict(vars(self))

    def only(self, *names: str) -> dict[str, Parameter]:
        return {name: part for name, part in self.parameters.items() if name in names}

    def __str__(self) -> str:
        return "\n".join(f"{name:17} {part!s:22} {part.source}" for name, part in self.parameters.items())


_A2 = Costs(
    instruction=Parameter(5, "ns", "assumed", "a few cycles"),
    pipe_setup=Parameter(20, "ns", "assumed", "some tens of cycles"),
    memory_latency=Parameter(150, "ns", "assumed", "usual for HBM behind an on-chip network"),
    link_latency=Parameter(180, "ns", "measured", _FITTED),
    doorbell_latency=Parameter(1400, "ns", "measured", _FITTED),
    vector_rate=Parameter(400, "GB/s", "assumed", "256 bytes a cycle"),
    mte_rate=Parameter(64, "GB/s", "assumed", "above a link's rate, below a device's"),
    sdma_rate=Parameter(20.9, "GB/s", "measured", _FITTED),
    link_rate=Parameter(28, "GB/s", "measured", "published for A2 in hicann/shmem 643bfb73"),
    port_rate=Parameter(196, "GB/s", "assumed", "seven links, as in a full mesh of eight devices"),
    memory_rate=Parameter(1600, "GB/s", "assumed", "usual for four stacks of HBM"),
)


def _borrowed(*names: str) -> Costs:
    """A2's numbers, with the named measurements demoted."""
    changes = {
        name: dataclasses.replace(
            part, basis="assumed", source="A2's value; none is published for this device"
        )
        for name, part in _A2.parameters.items()
        if name in names and part.basis == "measured"
    }
    return dataclasses.replace(_A2, **changes)


_UNMEASURED = _borrowed(*_A2.parameters)
_BY_PROFILE = {"a2": _A2, "a3": _borrowed("link_rate")}


def costs(base: str | profiles.Profile | Costs, /, **changes: float | Parameter) -> Costs:
    """A profile's cost model, with some parameters changed. A plain number counts as assumed."""
    if not isinstance(base, Costs):
        base = _BY_PROFILE.get(profiles.profile(base).name, _UNMEASURED)
    known = base.parameters
    for name, change in changes.items():
        if name not in known:
            raise TypeError(f"a cost model has no parameter {name}; it has {', '.join(known)}")
        unit = known[name].unit
        known[name] = (
            change if isinstance(change, Parameter) else Parameter(change, unit, "assumed", "your value")
        )
        if known[name].unit != unit:
            raise ValueError(f"{name} is given in {unit}, not in {known[name].unit}")
    return Costs(**known)
