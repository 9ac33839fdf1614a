"""The operator's scalar arguments, under torch_npu's names, and their limits."""

from dataclasses import dataclass, fields

from .errors import InputError, as_integer, require_range

COMM_ALGS = ("fullmesh_v2", "double_plane", "sdma_only", "mte_only")
FULL_MESH, DOUBLE_PLANE, SDMA_ONLY, MTE_ONLY = COMM_ALGS
RECEIVE_LOOPS = ("batched", "per_fragment")
MAX_RANKS, MAX_EXPERTS, MAX_SHARED_EXPERTS = 1024, 2048, 4
MAX_BATCH, MIN_HIDDEN, MAX_HIDDEN, MAX_TOP_K = 512, 1024, 8192, 32


@dataclass(frozen=True, kw_only=True)
class Attributes:
    ep_world_size: int
    moe_expert_num: int
    shared_expert_num: int = 1
    shared_expert_rank_num: int = 0
    zero_expert_num: int = 0
    copy_expert_num: int = 0
    const_expert_num: int = 0
    quant_mode: int = 0
    global_bs: int = 0
    expert_token_nums_type: int = 1
    y_dtype: object = None
    x_dtype: object = None
    scales_dtype: object = None
    comm_alg: str = FULL_MESH
    comm_quant_mode: int = 0
    group_ep: str = "ep"
    group_tp: str = ""
    tp_world_size: int = 0
    tp_rank_id: int = 0
    expert_shard_type: int = 0
    # The rest are not the operator's.
    receive: str = "batched"
    allow_small: bool = False  # hidden sizes below 1024, and ranks without a token

    def __post_init__(self) -> None:
        for name in INTEGER_ATTRIBUTES:
            object.__setattr__(self, name, as_integer(name, getattr(self, name)))
        if not isinstance(self.group_ep, str):
            raise InputError(f"group_ep is {self.group_ep!r}; it must be the group's name, a string")
        require_range("ep_world_size", self.ep_world_size, 2, MAX_RANKS)
        require_range("moe_expert_num", self.moe_expert_num, 1, MAX_EXPERTS)
        require_range("shared_expert_num", self.shared_expert_num, 0, MAX_SHARED_EXPERTS)
        for name in ("zero_expert_num", "copy_expert_num", "const_expert_num"):
            require_range(name, getattr(self, name), 0, 2**31 - 2)
        require_range("the number of experts, special ones included,", self.expert_id_limit, 1, 2**31 - 1)
        require_range("quant_mode", self.quant_mode, 0, 5)
        require_range("expert_token_nums_type", self.expert_token_nums_type, 0, 1)
        require_range("comm_quant_mode", self.comm_quant_mode, 0, 0, "int8 in transit is not modelled")
        require_range("the length of group_ep", len(self.group_ep), 1, 127)
        require_range("tp_world_size", self.tp_world_size, 0, 1)
        require_range("tp_rank_id", self.tp_rank_id, 0, 0)
        require_range("expert_shard_type", self.expert_shard_type, 0, 0)
        require_range("global_bs", self.global_bs, 0, MAX_BATCH * self.ep_world_size)
        if self.global_bs % self.ep_world_size:
            raise InputError(
                f"global_bs is {self.global_bs}; "
                f"allowed: 0 or a multiple of ep_world_size, {self.ep_world_size}"
            )
        for name, allowed in (("comm_alg", COMM_ALGS), ("receive", RECEIVE_LOOPS)):
            if getattr(self, name) not in allowed:
                raise InputError(f"{name} is {getattr(self, name)!r}; allowed: {', '.join(allowed)}")

    @property
    def first_copy_expert(self) -> int:
        return self.moe_expert_num + self.zero_expert_num

    @property
    def first_const_expert(self) -> int:
        return self.first_copy_expert + self.copy_expert_num

    @property
    def expert_id_limit(self) -> int:
        return self.first_const_expert + self.const_expert_num


INTEGER_ATTRIBUTES = tuple(field.name for field in fields(Attributes) if field.type is int)
