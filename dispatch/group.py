"""A group of ranks on one modelled machine, which keeps its windows from call to call."""

from collections.abc import Callable
from dataclasses import fields, replace
from difflib import get_close_matches
from types import TracebackType
from typing import Any, Generic, TypeVar

from .. import device_model, driver
from ..device_model.files import FileName
from .attributes import FULL_MESH, Attributes
from .calls import Call, CombineCall, DispatchCall
from .errors import InputError, as_integer, require_range
from .formats import Array
from .inputs import COMBINE_TENSORS, DISPATCH_TENSORS, Inputs, combine_inputs, dispatch_inputs
from .memory import OutputMemory, TensorPool, Windows
from .results import Output
from .stats import Stats
from .tensors import PerRank
from .topology import topology_of
from .wire import MAX_CORES

T = TypeVar("T")
_ATTRIBUTES = tuple(field.name for field in fields(Attributes))


class Pending(Generic[T]):
    """A queued call."""

    def __init__(self, call: Call[T], finish: Callable[[], None]) -> None:
        self.tiling = call.tilings[0]  # what the host worked out for the first rank
        self._call, self._finish = call, finish
        self._outputs: list[T] | None = None

    def result(self) -> list[T]:
        """The outputs, one per rank. Runs all the group's queued calls if this one has not run."""
        if self._outputs is None:
            self._finish()
        assert self._outputs is not None
        return self._outputs


class Group:
    """Opens a machine with `ep_world_size` devices. Other attributes given here are defaults for each call.

    `profile` defaults to a5 for the full mesh and a3 for the double plane, `cores` to all of the profile's,
    and `window_bytes` to whatever the calls need. `trace` is as in `driver.open`.
    """

    def __init__(
        self,
        *,
        ep_world_size: int,
        moe_expert_num: int,
        profile: str | device_model.Profile | None = None,
        cores: int | None = None,
        seed: int = 0,
        check: bool = True,
        trace: bool | FileName | None = None,
        window_bytes: int | None = None,
        **attributes: Any,
    ) -> None:
        _require_known(attributes, _ATTRIBUTES)
        self.attributes = Attributes(ep_world_size=ep_world_size, moe_expert_num=moe_expert_num, **attributes)
        topology_of(self.attributes)
        profile = profile or ("a5" if self.attributes.comm_alg == FULL_MESH else "a3")
        self.profile = device_model.profile(profile)
        self.cores = self.profile.cores if cores is None else as_integer("cores", cores)
        window_bytes = None if window_bytes is None else as_integer("window_bytes", window_bytes)
        require_range("cores", self.cores, 1, min(self.profile.cores, MAX_CORES))
        self.stats = Stats()  # of the latest call, or of the latest calls that ran together
        self.world = driver.open(
            self.profile, self.attributes.ep_world_size, seed=seed, check=check, trace=trace
        )
        self.timeline = self.world.timeline
        self._windows = Windows(self.world, self.attributes.ep_world_size, window_bytes)
        self._pool, self._host_memory = TensorPool(self.world), OutputMemory()
        self._queued: list[Pending[Any]] = []
        self._in_step = set(range(self.attributes.ep_world_size))
        self._unusable = ""

    def dispatch(self, xs: PerRank, expert_ids: PerRank, **arguments: Any) -> list[Output]:
        """Send each rank's tokens, (BS, H), to their experts, (BS, K).

        `arguments` are the operator's attributes, and its optional tensors, one per rank: `scales`,
        `x_active_mask`, `expert_scales`, `performance_info`; and `elastic_info`, one for all.
        """
        return self.queue_dispatch(xs, expert_ids, **arguments).result()

    def combine(
        self,
        expand_x: PerRank,
        expert_ids: PerRank,
        assist_info_for_combine: PerRank,
        ep_send_counts: PerRank,
        expert_scales: PerRank | None = None,
        **arguments: Any,
    ) -> list[Array]:
        """Return the experts' rows, in dispatch's order, and sum them per token: (BS, H) for each rank.

        `ep_send_counts` is dispatch's `ep_recv_counts`. `arguments` are attributes, and the optional tensors
        `x_active_mask`, `shared_expert_x`, `ori_x`, `const_expert_alpha_1`, `const_expert_alpha_2`,
        `const_expert_v`, `performance_info` and `elastic_info`.
        """
        tensors = expand_x, expert_ids, assist_info_for_combine, ep_send_counts, expert_scales
        return self.queue_combine(*tensors, **arguments).result()

    def queue_dispatch(self, xs: PerRank, expert_ids: PerRank, **arguments: Any) -> Pending[Output]:
        """Like `dispatch`, but queued. Ranks are not joined between queued calls, so one can run ahead."""
        attributes, tensors = self._sort(arguments, DISPATCH_TENSORS)
        return self._queue(DispatchCall, dispatch_inputs(attributes, xs, expert_ids, **tensors))

    def queue_combine(
        self,
        expand_x: PerRank,
        expert_ids: PerRank,
        assist_info_for_combine: PerRank,
        ep_send_counts: PerRank,
        expert_scales: PerRank | None = None,
        **arguments: Any,
    ) -> Pending[Array]:
        """Like `combine`, but queued."""
        attributes, tensors = self._sort(arguments, COMBINE_TENSORS)
        required = expand_x, expert_ids, assist_info_for_combine, ep_send_counts
        return self._queue(
            CombineCall, combine_inputs(attributes, *required, expert_scales=expert_scales, **tensors)
        )

    def synchronize(self) -> None:
        """Run the queued calls. Raises `device_model.Hazard` if the model finds an error."""
        self._require_usable()
        if not self._queued:
            return
        # A host write waits for its device, so launches start only here, once all inputs are written.
        queued, self._queued = self._queued, []
        self._unusable = "an earlier call failed, and left the windows in an unknown state"
        self.stats, before = Stats(), self.world.machine.counters
        for pending in queued:
            pending._call.launch(self.world, self._windows, self.stats)
        self.world.synchronize()
        self.stats.total = self.world.machine.counters - before
        for pending in queued:
            pending._outputs = pending._call.outputs()
        self._pool.release_all()
        self._unusable = ""

    def close(self) -> None:
        """Frees the machine. Calls that are still queued are dropped; leaving a `with` block runs them."""
        failed, self._unusable = bool(self._unusable), "the group is closed"
        self._host_memory.close()
        self.world.machine.close(finish=not failed)

    def __enter__(self) -> "Group":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            if error is None and self._queued and not self._unusable:
                self.synchronize()
        finally:
            self.close()

    def _require_usable(self) -> None:
        if self._unusable:
            raise RuntimeError(f"{self._unusable}; open a new Group")

    def _sort(
        self, arguments: dict[str, Any], tensor_names: tuple[str, ...]
    ) -> tuple[Attributes, dict[str, Any]]:
        _require_known(arguments, _ATTRIBUTES + tensor_names)
        tensors = {name: arguments.pop(name) for name in tensor_names if name in arguments}
        attributes, ranks = replace(self.attributes, **arguments), self.attributes.ep_world_size
        require_range("ep_world_size", attributes.ep_world_size, ranks, ranks, "it is the group's")
        return attributes, tensors

    def _queue(self, kind: type[Call[T]], inputs: Inputs) -> Pending[T]:
        self._require_usable()
        call = kind(inputs, self.profile, self.cores, self._host_memory)
        self._windows.reserve(call.tilings[0])
        if not self._in_step.issuperset(inputs.topology.pes):
            self.synchronize()
            self._windows.reset_states(self.cores)
        self._in_step = set(inputs.topology.pes)
        call.write_inputs(inputs.tensors, self._pool)
        self._queued.append(pending := Pending(call, self.synchronize))
        return pending


def run(xs: PerRank, expert_ids: PerRank, *, moe_expert_num: int, **arguments: Any) -> list[Output]:
    """One dispatch on a fresh `Group`, which takes the arguments that are not tensors."""
    tensors = {name: arguments.pop(name) for name in DISPATCH_TENSORS if name in arguments}
    if "ep_world_size" not in arguments:
        try:
            arguments["ep_world_size"] = len(xs)
        except TypeError:
            raise InputError("x must hold one tensor for each rank") from None
    with Group(moe_expert_num=moe_expert_num, **arguments) as group:
        return group.dispatch(xs, expert_ids, **tensors)


def _require_known(arguments: dict[str, Any], known: tuple[str, ...]) -> None:
    for name in arguments:
        if name == "ep_rank_id":
            raise TypeError("there is no ep_rank_id: one call serves all ranks, with a tensor for each")
        if name not in known:
            close = get_close_matches(name, known, 1)
            raise TypeError(
                f"unexpected argument {name!r}" + (f"; did you mean {close[0]!r}?" if close else "")
            )
