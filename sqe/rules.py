"""What can be wrong with one SQE. `sqe lint` runs this table in Python, and the engine runs it as C."""

from collections.abc import Callable
from functools import cache
from string import Formatter
from typing import Any, NamedTuple

from . import codegen, conditions
from .enums import SQE_TYPES, name_of
from .fields import take, wrong_generation
from .header import c_type
from .layout import SQE_SIZE

INVALID = "invalid"  # The engine halts on it.
UNMODELLED = "unmodelled"  # Hardware would run it, but the engine cannot.
SUSPECT = "suspect"  # The engine runs it, but it is probably not what was meant.


class Rule(NamedTuple):
    """`condition` holds for an entry that breaks the rule. It and the braces of `message` are conditions."""

    name: str
    verdict: str
    condition: str
    message: str

    def explain(self, raw: bytes, gen: str) -> str:
        """One sentence on how `raw`, in a queue of generation `gen`, breaks this rule."""
        raw = _entry(raw, gen)
        number = conditions.evaluator("type", gen)(raw)
        words = {
            "gen": gen,
            "other_gen": "v2" if gen == "v1" else "v1",
            "type_name": f"{number} ({name_of(SQE_TYPES[gen], number)})",
        }
        text = ""
        for literal, term, spec, _ in Formatter().parse(self.message):
            text += literal
            if term:
                text += words.get(term) or format(conditions.evaluator(term, gen)(raw), spec or "")
        return text


# Order matters: the first rule that stops the engine is the one reported, so causes precede symptoms.
# fmt: off
RULES = (
    Rule("empty-slot", INVALID, "all_zero",
         "the slot is all zeros: no entry was written to it, or none has reached memory"),
    Rule("wrong-generation", INVALID,
         "(type == Type.SDMA or (V1 and type == TypeV2.CMO and is_cmo)) and not dma.ptr_mode"
         " and has_other_marks and (not has_own_marks or (V2 and dma.stride == 3))",
         "this is a {other_gen} entry in a {gen} queue:"
         " its length of {other.length} reads as {dma.length} here"),
    Rule("invalid-type", INVALID, "type == Type.INVALID",
         "type {type} is the one that marks an entry as invalid"),
    Rule("unknown-type", INVALID, "type not in Type",
         "type {type} does not exist on {gen}"),
    Rule("other-type", UNMODELLED, "not (is_dma or is_notify or is_write)",
         "type {type_name} is neither a transfer, a notify nor a write-value"),
    Rule("null-descriptor", INVALID, "is_dma and dma.ptr_mode and not pointer.sdma_sqe_base_addr",
         "ptr_mode is 1 and the descriptor's address is null"),
    Rule("pointer-mode", UNMODELLED, "dma.ptr_mode and (V2 or not is_notify)",
         "ptr_mode is 1, so this entry of type {type_name} only points to a descriptor"),
    Rule("memset-on-v1", INVALID, "V1 and is_dma and is_memset",
         "opcode {dma.opcode} is a memset, which only v2 has"),
    Rule("invalid-cmo-opcode", INVALID, "V2 and type == Type.CMO and not is_cmo",
         "opcode {dma.opcode:#x} is not a cache operation (6 to 9), which type {type_name} needs"),
    Rule("invalid-opcode", INVALID, "is_dma and not (is_copy or is_cmo or is_memset or is_reduce)",
         "opcode {dma.opcode:#x} (kind {kind}, data type {data_type})"
         " is no copy, reduce, memset or cache operation"),
    Rule("invalid-stride", INVALID, "V2 and is_dma and dma.stride == 3",
         "stride is {dma.stride}, and only modes 0 to 2 exist"),
    Rule("null-source", INVALID, "is_dma and not is_memset and not dma.src_addr",
         "src_addr is null, with length {dma.length}"),
    Rule("null-memset-target", INVALID, "is_dma and is_memset and not dma.src_addr",
         "the memset's target is null: it belongs in src_addr, and the fill value in dst_addr_low"),
    Rule("strided", UNMODELLED, "V2 and is_dma and dma.stride",
         "stride is {dma.stride}, which selects a strided transfer"),
    Rule("null-destination", INVALID, "is_dma and (is_copy or is_reduce) and not dma.dst_addr",
         "dst_addr is null, with length {dma.length}"),
    Rule("offsets", UNMODELLED, "is_dma and dma.d2d_offset_flag",
         "d2d_offset_flag is 1, so firmware is to apply offsets {dma.src_offset:#x} and {dma.dst_offset:#x}"),
    Rule("misaligned-reduce", INVALID,
         "is_dma and is_reduce and (dma.length | dma.src_addr_low | dma.dst_addr_low) & element_size - 1",
         "a reduce of {element_size}-byte elements needs multiples of {element_size}, but has"
         " length {dma.length}, src_addr {dma.src_addr:#x} and dst_addr {dma.dst_addr:#x}"),
    Rule("long-notify", UNMODELLED, "V2 and is_notify and notify.sqe_length",
         "sqe_length is {notify.sqe_length}, so the notify takes more than one slot"),
    Rule("invalid-record-mode", INVALID,
         "V2 and type == Type.NOTIFY_RECORD and notify.cnt_flag and notify.record_mode_bit not in RecordMode",
         "record_mode_bit is {notify.record_mode_bit}, and a counting notify has only modes 0, 1, 2 and 4"),
    Rule("invalid-wait-mode", INVALID,
         "V2 and type == Type.NOTIFY_WAIT and notify.cnt_flag and notify.bitmap and notify.wait_mode_bit",
         "bitmap is 1, which needs wait_mode_bit 0 and not {notify.wait_mode_bit}"),
    Rule("invalid-awsize", INVALID, "is_write and write.awsize not in Awsize",
         "awsize is {write.awsize}, which asks for {1 << write.awsize} bytes, and an entry holds at most 32"),
    Rule("null-write-address", INVALID, "is_write and not write.write_addr",
         "write_addr is null"),

    Rule("zero-length", SUSPECT, "is_dma and not dma.length",
         "length is 0, and no source says what the hardware does with that"),
    Rule("overlap", SUSPECT,
         "is_dma and is_copy and dma.src_addr < dma.dst_addr + dma.length"
         " and dma.dst_addr < dma.src_addr + dma.length",
         "the {dma.length} bytes at {dma.src_addr:#x} overlap those at {dma.dst_addr:#x}"),
    Rule("unmarked", SUSPECT, "is_dma and not has_own_marks",
         "sssv, dssv, sns and dns are {dma.sssv}, {dma.dssv}, {dma.sns} and {dma.dns},"
         " and the vendor sets all four"),
    Rule("no-credit", SUSPECT, "not dma.kernel_credit",
         "kernel_credit, the time-out, is 0, and the vendor writes 240 or more"),
    Rule("physical-address", SUSPECT, "is_write and not write.va and not write.sub_type",
         "va is 0, so the hardware takes {write.write_addr:#x} for a physical address"),
    Rule("v2-notify", SUSPECT, "V1 and is_notify and notify.res2",
         "bits above the 13 of notify_id are set ({notify.res2:#x}), as in a v2 entry:"
         " this queue reads notify {notify.notify_id}"),
    Rule("stale-notify", SUSPECT,
         "is_notify and (dma.src_addr or dma.dst_addr or (V1 and notify.res5) or (V2 and notify.res7))",
         "the notify has stale bytes from the slot's last use (src_addr {dma.src_addr:#x}, dst_addr"
         " {dma.dst_addr:#x}), and its timeout reads {notify.timeout:#x}: write all 64 bytes"),
    Rule("stale-destination", SUSPECT, "is_dma and is_cmo and dma.dst_addr",
         "the cache operation has a stale dst_addr {dma.dst_addr:#x} from the slot's last use:"
         " write all 64 bytes"),
    Rule("stale-notify-id", SUSPECT, "(is_dma or is_write) and notify.notify_id",
         "reserved bytes hold a stale notify_id {notify.notify_id} from the slot's last use:"
         " write all 64 bytes"),
)
# fmt: on


def expected_task_id(slot: int, initial_head: int) -> int:
    """The task id that the vendor's libraries give the entry in `slot`."""
    return (slot - initial_head) % 65536


def _entry(buffer: Any, gen: str) -> bytes:
    if gen not in conditions.GENERATIONS:
        raise wrong_generation(gen)
    return take(buffer, None, SQE_SIZE, "an SQE")


@cache
def _checker(gen: str) -> Callable[[bytes], list[Rule]]:
    source, translate = codegen.Source("rules"), conditions.Python(gen)
    body = ["found = []"]
    for rule in RULES:
        action = "found.append({})" if rule.verdict == SUSPECT else "return [{}]"
        body.append(f"if {translate(rule.condition)}: {action.format(source.constant(rule))}")
    return source.define("check", "raw", [*body, "return found"])


def broken_rules(raw: Any, gen: str) -> list[Rule]:
    """The first rule that stops the engine at this entry or, if none does, every suspect one."""
    entry = _entry(raw, gen)
    return _checker(gen)(entry)


def c_rules() -> str:
    """C for `sqe_broken_rule`, to follow `c_header()`."""
    layouts = sorted({name for readings in conditions.READINGS.values() for name in readings.values()})
    members = [f"{c_type(name)} {name};" for name in layouts]
    body = ["union {", *codegen.indent([*members, f"uint64_t words[{SQE_SIZE // 8}];"]), "} e;"]
    body.append("memcpy(&e, entry, sizeof e);")
    for number, gen in enumerate(conditions.GENERATIONS, start=1):
        translate = conditions.C(gen)
        tests = [
            f"if ({translate(rule.condition)}) return {position}; /* {rule.name} */"
            for position, rule in enumerate(RULES)
            if rule.verdict != SUSPECT
        ]
        body += [f"if (generation == {number}) {{", *codegen.indent(tests), "}"]
    return "\n".join(
        [
            "#include <string.h>",
            "",
            "/* The index in RULES of the first invalid or unmodelled rule that 64 bytes break, or -1. */",
            "static inline int sqe_broken_rule(int generation, const void *entry) {",
            *codegen.indent([*body, "return -1;"]),
            "}",
            "",
        ]
    )
