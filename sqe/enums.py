"""The values that fields take, by name."""

from enum import IntEnum, IntFlag


class SqeTypeV1(IntEnum):
    """The `type` field on Atlas A2 and A3."""

    FFTS = 0
    AICPU = 1
    PLACE_HOLDER = 3
    EVENT_RECORD = 4
    EVENT_WAIT = 5
    NOTIFY_RECORD = 6
    NOTIFY_WAIT = 7
    WRITE_VALUE = 8
    SDMA = 11
    VPC = 12
    JPEGE = 13
    JPEGD = 14
    DSA = 15
    ROCCE = 16
    PCIE_DMA = 17
    RESV = 18
    CDQM = 19
    COND = 20
    INVALID = 63


class SqeTypeV2(IntEnum):
    """The `type` field on Ascend 950."""

    AIC = 0
    AIV = 1
    FUSION = 2
    PLACE_HOLDER = 3
    AICPU_H = 4
    AICPU_D = 5
    NOTIFY_RECORD = 6
    NOTIFY_WAIT = 7
    WRITE_VALUE = 8
    UBDMA = 9
    ASYNCDMA = 10
    SDMA = 11
    VPC = 12
    JPEGE = 13
    JPEGD = 14
    CMO = 15
    CCU = 16
    NSC = 18
    DSS = 19
    COND = 20
    INVALID = 63


class SdmaOpKind(IntEnum):
    """Low nibble of `opcode`. Only v2 has MEMSET."""

    CPY = 0
    ADD = 1
    MAX = 2
    MIN = 3
    EQUAL = 4
    MEMSET = 5


class SdmaDataType(IntEnum):
    """High nibble of a reduce's `opcode`."""

    INT8 = 0
    INT16 = 1
    INT32 = 2
    UINT8 = 3
    UINT16 = 4
    UINT32 = 5
    FP16 = 6
    FP32 = 7
    BFP16 = 8


class CmoOpcode(IntEnum):
    """The whole `opcode` of a cache maintenance operation. INVALID means "invalidate"."""

    PREFETCH = 6
    WRITEBACK = 7
    INVALID = 8
    FLUSH = 9


class KernelCredit(IntEnum):
    """Time-outs that the vendor writes, in ticks of 2**32 ns."""

    AIV_COPY_V1 = 240
    RUNTIME_DEFAULT_V2 = 253
    DEFAULT = 254
    NEVER_TIMEOUT = 255


class InterruptDirectionV1(IntEnum):
    """Whom `ie`, `pre_p` and `post_p` interrupt."""

    NO = 0
    TO_TSCPU = 1
    TO_CTRLCPU = 2
    TO_HOST = 3


class WriteValueAwsize(IntEnum):
    """A write-value stores `1 << awsize` bytes."""

    BITS_8 = 0
    BITS_16 = 1
    BITS_32 = 2
    BITS_64 = 3
    BITS_128 = 4
    BITS_256 = 5


class WriteValueSubType(IntEnum):
    """What the runtime uses a write-value for."""

    DEFAULT = 0
    EVENT_RESET = 1
    RDMA_DB_SEND = 2
    NOTIFY_RECORD_IPC_NO_PCIE = 3
    NOTIFY_RECORD_IPC_PCIE = 4


class NotifySubTypeV2(IntEnum):
    """What the runtime uses a notify for."""

    SINGLE_NOTIFY_RECORD = 0
    SINGLE_NOTIFY_WAIT = 1
    COUNT_NOTIFY_RECORD = 2
    COUNT_NOTIFY_WAIT = 3
    EVENT_USE_SINGLE_NOTIFY_RECORD = 4
    EVENT_USE_SINGLE_NOTIFY_WAIT = 5
    EVENT_USE_COUNT_NOTIFY_RECORD = 6
    EVENT_USE_COUNT_NOTIFY_WAIT = 7
    EVENT_RESET_USE_SINGLE_NOTIFY = 8
    EVENT_RESET_USE_COUNT_NOTIFY = 9
    MODEL_SERIAL_SCHED_NOTIFY_WAIT = 10


class NotifyRecordModeV2(IntEnum):
    """`record_mode_bit` of a counting notify."""

    STORE = 0
    ADD = 1
    SET_BITS = 2
    CLEAR_BITS = 4


class NotifyWaitModeV2(IntEnum):
    """`wait_mode_bit` of a counting notify. A wait for bits is `bitmap` 1 with mode 0."""

    LESS = 0
    EQUAL = 1
    GREATER = 2
    GREATER_OR_EQUAL = 3


class LinkTypeV1(IntEnum):
    """HCCL's link types. That `link_type` holds them is an inference."""

    ONCHIP = 0
    HCCS = 1
    PCIE = 2
    ROCE = 3
    SIO = 4
    HCCS_SW = 5
    STANDARD_ROCE = 6
    UB = 7
    RESERVED = 255


class CqeErrorMaskV1(IntFlag):
    """Bits of `cqe_logic.error_type`; the low six are also the hardware CQE's `error_code`."""

    EXCEPTION = 0x01
    TRAP = 0x02
    TASK_TIMEOUT = 0x04
    SQE_ERROR = 0x08
    RESOURCE_CONFLICT = 0x10
    SW_STATUS = 0x20
    WARNING = 0x40


class CqeErrorMaskV2(IntFlag):
    """As on v1, but for bit 1."""

    EXCEPTION = 0x01
    BUS_ERROR = 0x02
    TASK_TIMEOUT = 0x04
    SQE_ERROR = 0x08
    RESOURCE_CONFLICT = 0x10
    SW_STATUS = 0x20
    WARNING = 0x40


class SdmaStatus(IntEnum):
    """`cqeStatus` in the runtime's report of an SDMA error."""

    DDRC_ERROR = 8
    LINK_ERROR = 9
    POISON_ERROR = 10


class SdmaStatusLegacy(IntEnum):
    """An older table of `cqeStatus`, which disagrees with SdmaStatus at 8 to 10."""

    SUCCESS = 0
    DESCRIPTOR_READ_OR_BAD_OPCODE = 1
    SMMU_TERMINATE = 2
    RESERVED = 3
    DDR_UNREACHABLE = 4
    ADDRESS_NOT_MAPPED = 5
    BAD_OPERATION_TYPE = 6
    DDRC_ERROR = 7
    ECC_ERROR = 8
    COMPERR = 9
    COMPDATAERR = 10
    REDUCE_OVERFLOW = 11
    REDUCE_UNDERFLOW = 12
    REDUCE_BAD_SRC_FORMAT = 13
    REDUCE_BAD_DST_FORMAT = 14
    REDUCE_BAD_SRC_AND_DST_FORMAT = 15


class SdmaTaskError(IntEnum):
    """Software error codes of a failed task."""

    OVERFLOW = 0x35
    ERROR = 0x20B
    TIMEOUT = 0x20C
    COPY_ERROR = 0x217
    REDUCE_ERROR = 0x218
    DDRC_ERROR = 0x220
    POISON_ERROR = 0x221
    LINK_ERROR = 0x222


ENUMS: dict[str, type[IntEnum] | type[IntFlag]] = {
    "sqe_type_v1": SqeTypeV1,
    "sqe_type_v2": SqeTypeV2,
    "sdma_op_kind": SdmaOpKind,
    "sdma_data_type": SdmaDataType,
    "cmo_opcode": CmoOpcode,
    "kernel_credit": KernelCredit,
    "interrupt_direction_v1": InterruptDirectionV1,
    "write_value_awsize": WriteValueAwsize,
    "write_value_sub_type": WriteValueSubType,
    "notify_sub_type_v2": NotifySubTypeV2,
    "notify_record_mode_v2": NotifyRecordModeV2,
    "notify_wait_mode_v2": NotifyWaitModeV2,
    "link_type_v1": LinkTypeV1,
    "cqe_error_mask_v1": CqeErrorMaskV1,
    "cqe_error_mask_v2": CqeErrorMaskV2,
    "sdma_status": SdmaStatus,
    "sdma_status_legacy": SdmaStatusLegacy,
    "sdma_task_error": SdmaTaskError,
}

SQE_TYPES: dict[str, type[IntEnum]] = {"v1": SqeTypeV1, "v2": SqeTypeV2}


def name_of(enum: type[IntEnum], value: int) -> str | None:
    try:
        return enum(value).name
    except ValueError:
        return None
