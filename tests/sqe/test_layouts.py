import copy
import mmap
import pickle
import random
import subprocess
import sys
from array import array
from pathlib import Path

import numpy as np
import pytest

from sqekit import sqe
from sqekit.sqe import codegen, stubs

SDMA = sqe.LAYOUTS["sdma_v1"]
RAW = sqe.copy(gen="v1", src=0x1240_0020_0000, dst=0x12C0_C040_0000, length=4096, stream_id=5, task_id=17)


def test_layouts_are_those_measured(measured):
    layouts = measured["layouts"]
    expected = {item["name"]: item for item in (layouts.values() if isinstance(layouts, dict) else layouts)}
    assert set(sqe.LAYOUTS) == set(expected)
    for name, layout in sqe.LAYOUTS.items():
        assert (layout.size, layout.generation) == (expected[name]["size"], expected[name]["generation"])
        assert [field._asdict() for field in layout.fields] == expected[name]["fields"]


def test_enums_are_those_measured(measured):
    assert {name: dict(enum.__members__) for name, enum in sqe.ENUMS.items()} == measured["enums"]


def test_vectors_through_construct(vectors):
    for vector in vectors:
        schema = sqe.LAYOUTS[vector["layout"]].schema
        assert schema.build(vector["fields"]) == vector["raw"]
        parsed = schema.parse(vector["raw"])
        assert {name: parsed[name] for name in vector["fields"]} == vector["fields"]


def test_vectors_through_generated_code(vectors):
    for vector in vectors * 2:  # the first call with a set of fields takes the slow path
        layout = sqe.LAYOUTS[vector["layout"]]
        assert layout.encode(**vector["fields"]) == vector["raw"]
        record = layout.decode(vector["raw"])
        assert (
            {name: getattr(record, name) for name in vector["fields"]} == vector["fields"] == record.as_dict()
        )
        assert bytes(record) == vector["raw"]


@pytest.mark.parametrize("layout", sqe.LAYOUTS.values(), ids=sqe.LAYOUTS)
def test_random_bits_agree_with_construct(layout):
    rng = random.Random(layout.name)
    for _ in range(20):
        raw = rng.randbytes(layout.size)
        parsed, record = layout.schema.parse(raw), layout.decode(raw)
        fields = {field.name: parsed[field.name] for field in layout.fields}
        joined = {name: parsed[low.name] + parsed[high.name] * 2**32 for name, low, high in layout.joined}
        assert {name: getattr(record, name) for name in fields | joined} == fields | joined
        assert layout.unpack(raw) == tuple((fields | joined)[name] for name in layout.unpack_names)
        assert layout.encode(**fields) == raw
        whole = {name: value for name, value in fields.items() if name.rpartition("_")[0] not in joined}
        assert layout.encode(**whole, **joined) == raw


@pytest.mark.parametrize("layout", sqe.LAYOUTS.values(), ids=sqe.LAYOUTS)
def test_every_field_refuses_what_does_not_fit(layout):
    for name, field in layout.readable.items():
        for _ in range(2):
            assert (
                getattr(layout.decode(layout.encode(**{name: 2**field.bits - 1})), name) == 2**field.bits - 1
            )
        for value in (2**field.bits, -1, 0.5, "1", None):
            with pytest.raises(sqe.CodecError, match=f"^{name}"):
                layout.encode(**{name: value})


@pytest.mark.parametrize("layout", sqe.LAYOUTS.values(), ids=sqe.LAYOUTS)
def test_unpack_confuses_no_two_combinations_of_flags(layout):
    rng, unpack = random.Random(layout.name), codegen.unpacker(layout)
    base = rng.getrandbits(8 * layout.size)
    neighbours = [(base ^ 1 << bit).to_bytes(layout.size, "little") for bit in range(8 * layout.size)]
    strangers = [rng.randbytes(layout.size) for _ in range(codegen.MAX_COMBINATIONS + 9)]
    for raw in (neighbours + strangers) * 2:
        record = layout.decode(raw)
        assert unpack(raw) == tuple(getattr(record, name) for name in layout.unpack_names)


def test_small_numpy_integers_are_not_shifted_out_of_their_type():
    for _ in range(2):
        record = SDMA.decode(SDMA.encode(qos=np.uint8(15), partid=np.uint8(255), src_addr=np.uint64(2**63)))
        assert (record.qos, record.partid, record.src_addr) == (15, 255, 2**63)


def test_unknown_names_get_a_suggestion():
    with pytest.raises(sqe.CodecError, match="sdma_v1 has no field 'lenght': did you mean length"):
        SDMA.encode(lenght=1)
    with pytest.raises(KeyError, match="did you mean sdma_v"):
        sqe.LAYOUTS["sdma"]


def test_an_address_and_its_half_must_agree():
    for _ in range(2):
        assert SDMA.encode(src_addr=5, src_addr_low=5) == SDMA.encode(src_addr=5)
        with pytest.raises(sqe.CodecError, match="src_addr_low and src_addr"):
            SDMA.encode(src_addr=5, src_addr_low=0)


@pytest.mark.parametrize("read", [SDMA.decode, SDMA.unpack, lambda *a: sqe.decode(*a, gen="v1")])
def test_any_buffer_is_read_and_no_wrong_length(read):
    mapped = mmap.mmap(-1, 64)
    mapped.write(RAW)
    strided = np.repeat(np.frombuffer(RAW, np.uint8), 2)[::2]
    for buffer in (bytearray(RAW), memoryview(RAW), array("H", RAW), array("I", RAW), mapped, strided):
        assert read(buffer) == read(RAW)
    assert read(np.frombuffer(bytes(64) + RAW, np.uint32).reshape(2, 16), 64) == read(RAW)
    for arguments in [(RAW[:63],), (RAW * 2,), (b"",), (RAW, 1), (RAW * 2, -64)]:
        with pytest.raises(sqe.CodecError, match="is 64 bytes"):
            read(*arguments)
    with pytest.raises(TypeError, match="fromhex"):
        read(RAW.hex())


def test_a_record_is_a_value():
    buffer = bytearray(RAW)
    record = sqe.decode(buffer, gen="v1")
    buffer[:] = bytes(64)
    assert bytes(record) == RAW
    assert {record, SDMA.decode(RAW), pickle.loads(pickle.dumps(record)), copy.deepcopy(record)} == {record}
    assert record != sqe.LAYOUTS["cmo_v1"].decode(RAW)
    assert isinstance(record, sqe.records.SdmaV1)
    for change in (lambda: setattr(record, "length", 1), lambda: delattr(record, "length")):
        with pytest.raises(AttributeError, match="immutable"):
            change()


def test_replace_changes_only_what_it_names():
    record = SDMA.decode(b"\xff" * 64)
    changed = record.replace(qos=0, src_addr=1, wr_cqe=0)
    expected = {"qos": 0, "src_addr_low": 1, "src_addr_high": 0, "res1": 0x2FF}
    assert changed.as_dict() == record.as_dict() | expected


def test_repr_is_one_line_of_what_matters():
    assert repr(sqe.decode(RAW, gen="v1")) == (
        "sdma_v1(type=SDMA, rt_streamid=5, task_id=17, kernel_credit=240, opcode=CPY, qos=6, length=4096,"
        " src_addr=0x124000200000, dst_addr=0x12c0c0400000)"
    )


@pytest.mark.parametrize(
    ("gen", "fields", "layout"),
    [
        ("v1", {"type": 11}, "sdma_v1"),
        ("v1", {"type": 11, "d2d_offset_flag": 1}, "rt_memcpy_v1"),
        ("v1", {"type": 11, "opcode": 0x71}, "rt_memcpy_v1"),
        ("v1", {"type": 11, "opcode": 9}, "cmo_v1"),
        ("v1", {"type": 11, "opcode": 9, "ptr_mode": 1}, "rt_memcpy_ptr_v1"),
        ("v1", {"type": 7}, "rt_notify_v1"),
        ("v1", {"type": 8}, "rt_write_value_v1"),
        ("v1", {"type": 8, "ptr_mode": 1}, "opaque_v1"),
        ("v1", {"type": 15}, "opaque_v1"),
        ("v2", {"type": 11, "kernel_credit": 254}, "pto_sdma_v2"),
        ("v2", {"type": 11, "kernel_credit": 253}, "rt_memcpy_v2"),
        ("v2", {"type": 11, "opcode": 5}, "rt_memcpy_v2"),
        ("v2", {"type": 11, "stride": 1}, "sdma_v2"),
        ("v2", {"type": 11, "stride": 2}, "rt_memcpy_v2_stride2"),
        ("v2", {"type": 11, "stride": 2, "ptr_mode": 1}, "rt_memcpy_ptr_v2"),
        ("v2", {"type": 15}, "rt_cmo_v2"),
        ("v2", {"type": 6}, "rt_notify_v2"),
        ("v2", {"type": 8}, "rt_write_value_v2"),
        ("v2", {"type": 40}, "opaque_v2"),
    ],
)
def test_decode_picks_the_layout(gen, fields, layout):
    assert sqe.decode(sqe.LAYOUTS[f"rt_memcpy_{gen}"].encode(**fields), gen=gen).layout.name == layout


def test_a_kernel_launch_keeps_its_header_and_bytes():
    raw = sqe.LAYOUTS["header_v1"].encode(block_dim=48, rt_streamid=2, task_id=1) + bytes(range(56))
    entry = sqe.decode(raw, gen="v1")
    assert (entry.type_name, entry.block_dim, entry.rt_streamid, entry.task_id) == ("FFTS", 48, 2, 1)
    assert bytes(pickle.loads(pickle.dumps(entry))) == raw


def test_v2_ids_can_be_read_both_ways():
    for build in (sqe.copy, sqe.runtime_copy):
        entry = sqe.decode(build(gen="v2", src=1, dst=2, length=3, stream_id=5, task_id=17), gen="v2")
        assert (entry.rt_streamid, entry.task_id16, entry.task_sn) == (5, 17, 0x11_0005)


def test_the_generation_has_no_default():
    with pytest.raises(TypeError, match="gen"):
        sqe.decode(RAW)
    with pytest.raises(sqe.CodecError, match="not 'a3'"):
        sqe.decode(RAW, gen="a3")


def test_the_stub_is_current():
    assert Path(stubs.__file__).with_name("records.pyi").read_text() == stubs.stub()


@pytest.mark.parametrize("package", ["sqekit.sqe", "sqe"])  # the build imports the folder by itself
def test_importing_loads_nothing_heavy(package):
    code = f"import sys, {package}.cli, {package}.rules; print(*sys.modules)"
    root = Path(sqe.__file__).parents[1]
    loaded = subprocess.run(
        [sys.executable, "-c", code], cwd=root, capture_output=True, text=True, check=True
    )
    assert not {"numpy", "hypothesis", "cffi", "_cffi_backend"} & set(loaded.stdout.split())
