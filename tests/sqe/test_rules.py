import ctypes
import random
import subprocess

import pytest
from hypothesis import HealthCheck, find, given, settings
from hypothesis import strategies as st

from sqekit import sqe
from sqekit.sqe import strategies
from sqekit.sqe.header import c_header
from sqekit.sqe.rules import RULES, SUSPECT, broken_rules, c_rules, expected_task_id

QUICK = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
RANGE = {"src": 0x1240_0020_0000, "length": 4096}
COPY = {"dst": 0x12C0_C040_0000, **RANGE}


def copy(gen, **changes):
    return bytes(sqe.LAYOUTS[f"rt_memcpy_{gen}"].decode(sqe.copy(gen=gen, **COPY)).replace(**changes))


def over_a_copy(raw, start, stop):
    """`raw` as a producer leaves it that does not write these bytes of a slot that held a copy."""
    return raw[:start] + copy("v1")[start:stop] + raw[stop:]


def write(gen, **changes):
    return bytes(sqe.decode(sqe.write_value(gen=gen, addr=64, value=1), gen=gen).replace(**changes))


# The generation of the queue, the entry, the rule that it breaks, and a part of the explanation.
CASES = [
    ("v1", bytes(64), "empty-slot", "all zeros"),
    ("v2", bytes(64), "empty-slot", "all zeros"),
    ("v2", copy("v1"), "wrong-generation", "v1 entry in a v2 queue: its length of 4096 reads as 255"),
    ("v2", copy("v1", ie2=1), "wrong-generation", "v1 entry"),
    ("v2", sqe.reduce(gen="v1", kind="add", dtype="fp16", **COPY), "wrong-generation", "v1 entry"),
    ("v1", copy("v2"), "wrong-generation", "v2 entry in a v1 queue"),
    ("v1", sqe.runtime_cmo(gen="v2", opcode=6, **RANGE), "wrong-generation", "v2 entry"),
    ("v1", copy("v1", type=63), "invalid-type", "type 63"),
    ("v1", copy("v1", type=9), "unknown-type", "type 9 does not exist on v1"),
    ("v2", copy("v2", type=9), "other-type", "9 (UBDMA)"),
    ("v1", sqe.copy_by_descriptor(gen="v1", descriptor=0), "null-descriptor", "null"),
    ("v2", sqe.copy_by_descriptor(gen="v2", descriptor=64), "pointer-mode", "11 (SDMA)"),
    ("v1", write("v1", res5=1), "pointer-mode", "8 (WRITE_VALUE)"),
    ("v1", copy("v1", opcode=5), "memset-on-v1", "only v2"),
    ("v2", copy("v2", type=15), "invalid-cmo-opcode", "opcode 0x0"),
    ("v1", copy("v1", opcode=0xF0), "invalid-opcode", "0xf0 (kind 0, data type 15)"),
    ("v2", copy("v2", opcode=0x91), "invalid-opcode", "data type 9"),
    ("v2", copy("v2", opcode=0x16), "invalid-opcode", "kind 6"),
    ("v2", copy("v2", stride=3), "invalid-stride", "stride is 3"),
    ("v1", copy("v1", src_addr=0), "null-source", "length 4096"),
    ("v2", sqe.memset(gen="v2", dst=0, value=1, length=4), "null-memset-target", "belongs in src_addr"),
    ("v2", copy("v2", stride=2, dst_addr=0), "strided", "stride is 2"),
    ("v2", copy("v2", dst_addr=0), "null-destination", "dst_addr is null"),
    ("v2", copy("v2", d2d_offset_flag=1, src_offset=2**40), "offsets", "0x10000000000"),
    ("v1", copy("v1", opcode=0x71, length=6), "misaligned-reduce", "4-byte elements"),
    ("v2", copy("v2", opcode=0x82, dst_addr=0x1001), "misaligned-reduce", "2-byte elements"),
    ("v2", sqe.notify_wait(gen="v2", notify_id=1, sqe_length=1), "long-notify", "sqe_length is 1"),
    ("v2", sqe.notify_record(gen="v2", notify_id=1, cnt_flag=1, record_mode_bit=3),
     "invalid-record-mode", "is 3"),
    ("v2", sqe.notify_wait(gen="v2", notify_id=1, cnt_flag=1, bitmap=1, wait_mode_bit=2),
     "invalid-wait-mode", "not 2"),
    ("v1", write("v1", awsize=6), "invalid-awsize", "64 bytes"),
    ("v2", write("v2", write_addr=0), "null-write-address", "null"),
    ("v1", copy("v1", length=0), "zero-length", "length is 0"),
    ("v2", copy("v2", dst_addr=RANGE["src"] + 4095), "overlap", "4096 bytes"),
    ("v1", copy("v1", sssv=0), "unmarked", "0, 1, 1 and 1"),
    ("v1", copy("v1", kernel_credit=0), "no-credit", "is 0"),
    ("v1", write("v1", va=0), "physical-address", "0x40"),
    ("v1", sqe.notify_record(gen="v2", notify_id=8193), "v2-notify", "reads notify 1"),
    ("v1", over_a_copy(sqe.notify_record(gen="v1", notify_id=1), 16, 64),
     "stale-notify", "timeout reads 0xde00"),
    ("v2", over_a_copy(sqe.notify_record(gen="v1", notify_id=1), 16, 64), "stale-notify", "0x124000200000"),
    ("v1", over_a_copy(sqe.prefetch(gen="v1", **RANGE), 40, 64), "stale-destination", "0x12c0c0400000"),
    ("v1", copy("v1", res3=77), "stale-notify-id", "notify_id 77"),
]  # fmt: skip


@pytest.fixture(scope="module")
def c_verdict(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rules")
    entry = "int verdict(int generation, const void *entry) { return sqe_broken_rule(generation, entry); }\n"
    (folder / "rules.c").write_text(c_header() + c_rules() + entry)
    flags = ["-std=c11", "-O1", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC"]
    subprocess.run(["cc", *flags, "rules.c", "-o", "rules.so"], cwd=folder, check=True)
    verdict = ctypes.CDLL(str(folder / "rules.so")).verdict
    return lambda raw, gen: verdict(int(gen[1]), raw)


def python_verdict(raw, gen):
    return next((RULES.index(rule) for rule in broken_rules(raw, gen) if rule.verdict != SUSPECT), -1)


@pytest.mark.parametrize(
    ("gen", "raw", "name", "words"), CASES, ids=[f"{case[0]}-{case[2]}" for case in CASES]
)
def test_a_broken_rule_is_named_and_explained(gen, raw, name, words, c_verdict):
    (rule,) = broken_rules(raw, gen)
    assert rule.name == name
    assert words in rule.explain(raw, gen)
    assert c_verdict(raw, gen) == (-1 if rule.verdict == SUSPECT else RULES.index(rule))


def test_every_rule_has_a_case():
    assert {case[2] for case in CASES} == {rule.name for rule in RULES}


def test_the_vendors_entries_pass(vectors):
    for vector in vectors:
        if "call" in vector:
            names = [
                rule.name for rule in broken_rules(vector["raw"], sqe.LAYOUTS[vector["layout"]].generation)
            ]
            assert names == (["pointer-mode"] if "descriptor" in vector["args"] else [])


def test_adjacent_ranges_and_a_v1_notify_in_a_v2_queue_pass():
    assert not broken_rules(copy("v1", dst_addr=RANGE["src"] + 4096), "v1")
    assert not broken_rules(sqe.notify_record(gen="v1", notify_id=8191), "v2")


def engine_can_run(entry):
    """What the engine relies on when no rule is broken, stated apart from the rules."""
    if entry.type in (6, 7):
        return not getattr(entry, "cnt_flag", 0) or entry.type == 7 or entry.record_mode_bit in (0, 1, 2, 4)
    if entry.type == 8:
        return entry.awsize <= 5 and entry.write_addr
    if (
        entry.ptr_mode
        or getattr(entry, "stride", 0)
        or getattr(entry, "d2d_offset_flag", 0)
        or not entry.src_addr
    ):
        return False
    if 6 <= entry.opcode <= 9 or entry.type != 11:
        return 6 <= entry.opcode <= 9
    if entry.opcode in (0, 5):
        return entry.dst_addr if entry.opcode == 0 else entry.layout.generation == "v2"
    size = [1, 2, 4, 1, 2, 4, 2, 4, 2][entry.opcode >> 4]
    aligned = not any(value % size for value in (entry.length, entry.src_addr, entry.dst_addr))
    return 1 <= entry.opcode % 16 <= 4 and entry.dst_addr and aligned


def test_c_and_python_agree_on_damaged_entries(vectors, c_verdict):
    rng, seen = random.Random(0), set()
    seeds = [case[1] for case in CASES] + [vector["raw"] for vector in vectors if len(vector["raw"]) == 64]
    for _ in range(20_000):
        word = int.from_bytes(rng.choice(seeds), "little")
        for _ in range(rng.randrange(4)):
            word ^= 1 << rng.randrange(rng.choice([16, 192, 512]))
        raw, gen = word.to_bytes(64, "little"), rng.choice(["v1", "v2"])
        verdict = c_verdict(raw, gen)
        assert verdict == python_verdict(raw, gen), raw.hex()
        assert verdict >= 0 or engine_can_run(sqe.decode(raw, gen=gen)), raw.hex()
        seen.add(verdict)
    assert seen == {-1} | {index for index, rule in enumerate(RULES) if rule.verdict != SUSPECT}


def test_task_ids_underflow_after_a_wrap():
    assert [expected_task_id(slot % 8, 6) for slot in range(6, 11)] == [0, 1, 65530, 65531, 65532]


@pytest.mark.parametrize("gen", ["v1", "v2"])
def test_valid_entries_break_no_rule_and_arbitrary_ones_do(gen):
    @settings(QUICK, max_examples=100)
    @given(strategies.entries(gen))
    def check(entry):
        assert not broken_rules(bytes(entry), gen)

    check()
    broken = find(
        strategies.entries(gen, valid=False), lambda e: bool(broken_rules(bytes(e), gen)), settings=QUICK
    )
    assert broken.layout.generation == gen


@pytest.mark.parametrize("layout", sqe.LAYOUTS.values(), ids=sqe.LAYOUTS)
@settings(QUICK, max_examples=8)
@given(data=st.data())
def test_valid_records_of_every_layout(layout, data):
    record = data.draw(strategies.records(layout, valid=True))
    assert record.layout is layout
    if layout.has_header and layout.size == 64:
        assert {rule.verdict for rule in broken_rules(bytes(record), layout.generation)} <= {"unmodelled"}
    elif not layout.has_header:
        assert not any(getattr(record, field.name) for field in layout.fields if field.reserved)


@settings(QUICK, max_examples=20)
@given(strategies.records("sdma_v1", type=11, src_addr=st.integers(1, 9)))
def test_fields_can_be_pinned(record):
    assert record.type == 11
    assert 1 <= record.src_addr <= 9
