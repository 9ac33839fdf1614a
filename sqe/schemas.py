"""Every layout as a construct schema: the one place where a position or a width is written.

Fields run from bit 0 of byte 0 upwards. Names are the vendor's in snake case. Its sources name the same
reserved bits differently, so the shared parts take those names as arguments.
"""

from typing import Any, TypeAlias

from construct import BitsInteger, BitStruct, ByteSwapped, Construct, Default, Renamed

Schema: TypeAlias = "Construct[Any, Any]"
Part: TypeAlias = "list[Renamed[Any, Any]]"

RESERVED = "reserved"


def bits(**widths: int) -> Part:
    return [Renamed(Default(BitsInteger(width), 0), name) for name, width in widths.items()]


def reserved(name: str, width: int) -> Part:
    return [Renamed(Default(BitsInteger(width), 0), name, RESERVED)]


def record(*parts: Part) -> Schema:
    """construct counts bits from the most significant, so reverse both the fields and the bytes."""
    return ByteSwapped(BitStruct(*reversed([field for part in parts for field in part])))


def declared_fields(schema: Any) -> Part:
    """The fields that `record` was given."""
    return list(reversed(schema.subcon.subcon.subcons))


# Headers. Software owns bytes 4..7: a stream id and a task id, or in the v2 runtime one serial number.

TYPE = bits(type=6)
FLAGS_V1 = bits(l1_lock=1, l1_unlock=1, ie=2, pre_p=2, post_p=2, wr_cqe=1) + reserved("header_reserved", 1)
FLAGS_V2 = (
    bits(l1_lock=1, l1_unlock=1, ie=1, pre_p=1, post_p=1, wr_cqe=1, ptr_mode=1, rtt_mode=1, head_update=1)
    + reserved("header_reserved", 1)
)  # fmt: skip
BLOCK_DIM = bits(block_dim=16)
IDS = bits(rt_streamid=16, task_id=16)

HEADER_V1 = TYPE + reserved("res1", 10) + BLOCK_DIM + IDS
HEADER_V2 = TYPE + FLAGS_V2 + BLOCK_DIM + IDS
RT_HEADER_V1 = TYPE + FLAGS_V1 + BLOCK_DIM + IDS
RT_HEADER_V2 = TYPE + FLAGS_V2 + BLOCK_DIM + bits(task_id=32)

# Copies, reductions and cache maintenance (CMO).

CREDIT = bits(kernel_credit=8)


def credit(first: str, second: str) -> Part:
    return reserved(first, 32) + reserved(second, 16) + CREDIT


SRC_STREAM = bits(src_streamid=16, src_sub_streamid=16)
DST_STREAM = bits(dst_streamid=16, dst_sub_streamid=16)
SRC = bits(src_addr_low=32, src_addr_high=32)
DST = bits(dst_addr_low=32, dst_addr_high=32)
LENGTH = bits(length=32)
OFFSETS = bits(src_offset_low=32, dst_offset_low=32, src_offset_high=16, dst_offset_high=16)
D2D = bits(d2d_offset_flag=1)  # set by the runtime when OFFSETS are in use

MODE_V1 = credit("res3", "res4") + bits(ptr_mode=1) + reserved("res5", 7)
CONTROL_V1 = bits(opcode=8, ie2=1, sssv=1, dssv=1, sns=1, dns=1, qos=4, sro=1, dro=1, partid=8, mpam=1)
TRANSFER_V1 = SRC_STREAM + DST_STREAM + LENGTH + SRC + DST
LINK = bits(link_type=8)
MEMCPY_V1 = record(
    RT_HEADER_V1,
    MODE_V1,
    CONTROL_V1,
    D2D,
    reserved("res6", 3),
    TRANSFER_V1,
    OFFSETS,
    reserved("res_last", 32),
)

MODE_V2 = credit("res1", "res2") + reserved("res3", 8)
CONTROL_V2 = bits(opcode=8, sssv=1, dssv=1, sns=1, dns=1, sro=1, dro=1, stride=2, ie2=1, comp_en=1)
QOS_V2 = bits(sqe_id=16, mpam_partid=8, mpamns=1, pmg=2, qos=4)
TRANSFER_V2 = SRC_STREAM + DST_STREAM + SRC + DST + LENGTH
RT_START_V2 = (
    RT_HEADER_V2 + MODE_V2 + CONTROL_V2
    + bits(va_valid=1, allocate=1, victim_hint=2) + reserved("res4", 10) + QOS_V2 + D2D
)  # fmt: skip


def descriptor(gap: str, rest: str) -> Part:
    address = bits(sdma_sqe_base_addr_low=32, sdma_sqe_base_addr_high=17)
    return address + reserved(gap, 14) + bits(va=1) + reserved(rest, 320)


# Notifies and write-value.

NOTIFY_V1 = (
    bits(notify_id=13) + reserved("res2", 19) + reserved("res3", 16) + CREDIT + reserved("res4", 8)
    + bits(timeout=32) + reserved("res5", 352)
)  # fmt: skip
VALUE = bits(sub_type=32, **{f"write_value_part{part}": 32 for part in range(8)})


def write_target(gap: str) -> Part:
    address = bits(write_addr_low=32, write_addr_high=17)
    return address + reserved(gap, 3) + bits(awsize=3, snoop=1, awcache=4, awprot=3, va=1)


# Completion queue entries.

CQE = bits(phase=1, warn=1, evt=1, place_hold=1, sq_id=11, error_bit=1, sq_head=16, stream_id=16, task_id=16)


def cqe_status(**flags: int) -> Part:
    return bits(error_code=8, **flags, sqe_type=6, sqe_index=16, sq_sw_status=32)


# Name: (generation, what it is, schema).
SCHEMAS: dict[str, tuple[str, str, Schema]] = {
    "header_v1": ("v1", "SQE header as shmem declares it", record(HEADER_V1)),
    "header_v2": ("v2", "SQE header with a stream id and a task id", record(HEADER_V2)),
    "rt_header_v1": ("v1", "SQE header with its flags named", record(RT_HEADER_V1)),
    "rt_header_v2": ("v2", "SQE header with one 32-bit task id", record(RT_HEADER_V2)),
    "sdma_v1": ("v1", "Copy posted by a core", record(
        HEADER_V1, MODE_V1, CONTROL_V1, reserved("res6", 4), TRANSFER_V1,
        LINK, reserved("reserved", 24), reserved("reslast", 96),
    )),
    "cmo_v1": ("v1", "Cache maintenance; the same fields as rt_memcpy_v1", MEMCPY_V1),
    "rt_memcpy_v1": ("v1", "Copy, reduce or cache maintenance, with offsets", MEMCPY_V1),
    "rt_memcpy_ptr_v1": ("v1", "Copy by the address of a descriptor", record(
        RT_HEADER_V1, MODE_V1, descriptor("res6", "res_last"),
    )),
    "notify_v1": ("v1", "Notify record as shmem declares it", record(HEADER_V1, NOTIFY_V1)),
    "rt_notify_v1": ("v1", "Notify record or wait", record(RT_HEADER_V1, NOTIFY_V1)),
    "rt_write_value_v1": ("v1", "Write 1 to 32 bytes to an address", record(
        RT_HEADER_V1, credit("res3", "res4"), reserved("res5", 8),
        write_target("res6"), reserved("res7", 32), VALUE,
    )),
    "sdma_v2": ("v2", "Copy or cache maintenance with strides", record(
        # body_ptr_mode is left over from v1; the ptr_mode that counts is in the header.
        HEADER_V2, credit("res3", "res4"), bits(body_ptr_mode=1), reserved("res5", 7),
        CONTROL_V2, reserved("res6", 14), QOS_V2, reserved("res7", 1),
        TRANSFER_V2, bits(src_stride_len=32, dst_stride_len=32, stride_num=32),
    )),
    "pto_sdma_v2": ("v2", "Copy or cache maintenance posted by a core", record(
        HEADER_V2, MODE_V2, CONTROL_V2, reserved("res4", 14), QOS_V2, D2D, TRANSFER_V2, OFFSETS,
    )),
    "rt_memcpy_v2": ("v2", "Copy, reduce, memset or cache maintenance", record(
        RT_START_V2, TRANSFER_V2, OFFSETS,
    )),
    "rt_memcpy_v2_stride2": ("v2", "Two-level stride, with no destination", record(
        RT_START_V2, SRC_STREAM, bits(num_outer=16, num_inner=16), SRC,
        bits(stride_outer=32, stride_inner=32, length_inner=32), reserved("reserved", 96),
    )),
    "rt_memcpy_ptr_v2": ("v2", "Copy by the address of a descriptor", record(
        RT_HEADER_V2, MODE_V2, descriptor("res4", "res5"),
    )),
    "rt_cmo_v2": ("v2", "Cache maintenance as type 15", record(
        RT_HEADER_V2, MODE_V2, CONTROL_V2, bits(cmo_type=2, cmo_id=12), QOS_V2, D2D,
        SRC_STREAM, reserved("tail_res4", 32), SRC, reserved("tail_res5", 32), reserved("tail_res6", 32),
        LENGTH, reserved("tail_res7", 32), reserved("tail_res8", 32), reserved("tail_res9", 32),
    )),
    "rt_notify_v2": ("v2", "Notify record or wait, plain or counting", record(
        RT_HEADER_V2, bits(notify_id=17), reserved("res2", 13), bits(cnt_flag=1, clr_flag=1, sub_type=16),
        CREDIT, reserved("res4", 5), bits(sqe_length=3),
        bits(cnt_value=32, wait_mode_bit=2, record_mode_bit=3, bitmap=1), reserved("res5", 26),
        bits(timeout=32, exe_result=32), reserved("res7", 256),
    )),
    "rt_write_value_v2": ("v2", "Write 1 to 32 bytes to an address", record(
        RT_HEADER_V2, MODE_V2, write_target("res4"), bits(notify_id=32), VALUE,
    )),
    "channel_info": ("both", "One queue, as the workspace describes it to a core", record(
        bits(sq_head=32, sq_tail=32, sq_base=64, sq_reg_base=64, sq_depth=32, sq_id=32),
        bits(cq_id=32, logic_cq_id=32, cqe_addr=64, report_cqe_num=32, stream_id=32, dev_id=32),
        reserved("reserved", 32),
    )),
    "channel_flag_info": ("both", "The start of the workspace", record(
        bits(flag=32, total_queue_num=32), reserved("reserved", 448),
    )),
    "cqe_v1": ("v1", "Hardware CQE with a status", record(CQE, cqe_status(drop_flag=1, acc_error=1))),
    "cqe_v1_timestamp": ("v1", "Hardware CQE with a time: evt or place_hold, and no error_bit", record(
        CQE, bits(syscnt_low=32, syscnt_high=32),
    )),
    "cqe_v2": ("v2", "Hardware CQE; the first 20 bytes of a 32-byte slot", record(
        CQE, cqe_status(notify_attached=1, next_task_vld=1), reserved("pad0", 32),
    )),
    "cqe_logic": ("both", "Completion as the driver reports it to the runtime", record(
        bits(stream_id=16, task_id=16, error_code=32, error_type=8, sqe_type=8, sq_id=16, sq_head=16),
        bits(match_flag=1, drop_flag=1, error_bit=1, acc_error=1, next_task_vld=1, notify_attached=1),
        reserved("reserved0", 10), bits(time_stamp=64, enque_time_stamp=64),
    )),
}  # fmt: skip

# What an SQE is read as when its type has no layout here, such as a kernel launch.
OPAQUE_SCHEMAS: dict[str, tuple[str, str, Schema]] = {
    "opaque_v1": ("v1", "Any SQE: a header and its other bytes", record(RT_HEADER_V1, bits(body=448))),
    "opaque_v2": ("v2", "Any SQE: a header and its other bytes", record(RT_HEADER_V2, bits(body=448))),
}

# Second readings of bits on which the sources disagree. Name: (layout, field) to take the position from.
VIEWS_V1 = {str(flag.name): ("rt_header_v1", str(flag.name)) for flag in FLAGS_V1 if flag.docs != RESERVED}
VIEWS_V2 = {
    "rt_streamid": ("header_v2", "rt_streamid"),
    "task_id16": ("header_v2", "task_id"),
    "task_sn": ("rt_header_v2", "task_id"),
}
