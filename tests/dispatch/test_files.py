"""Input files as users save them, and the form of the output file."""

import os
import re
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from moe_cases import BFLOAT16, assert_exact, make_call

from sqekit import dispatch
from sqekit.dispatch.files import load_arguments, save_outputs

FROZEN_OUTPUTS = Path(__file__).parents[1] / "data" / "dispatch-outputs-v1.npz"


@pytest.fixture
def save(tmp_path):
    def write(call, writer=np.savez):
        arrays = {"x" if name == "xs" else name: value for name, value in call.items()}
        writer(tmp_path / "in.npz", **arrays)
        return tmp_path / "in.npz"

    return write


def clean_call():
    call = make_call(dtype=BFLOAT16, weighted=True, quant_mode=2, scales=np.full((4, 1024), 1.5, np.float32))
    call["expert_scales"] = np.array(call["expert_scales"], BFLOAT16).astype(np.float32)
    call["x_active_mask"] = call["expert_scales"] > 0.3
    return {name: np.array(value) for name, value in call.items()}


def each_tensor(change):
    return lambda call: {name: change(array) for name, array in call.items() if array.ndim}


def x_viewed_as(dtype):
    return lambda call: {"xs": call["xs"].view(np.uint16).astype(dtype), "x_dtype": "torch.bfloat16"}


FORMS = {
    "as_it_is": lambda call: {},
    "fortran_order": each_tensor(np.asfortranarray),
    "big_endian": lambda call: x_viewed_as(">u2")(call) | {"expert_ids": call["expert_ids"].astype(">i8")},
    "uint16": x_viewed_as(np.uint16),
    "int16": x_viewed_as(np.int16),
    "all_bfloat16": each_tensor(lambda array: array.astype(BFLOAT16) if array.dtype == "f4" else array),
    "float64": each_tensor(lambda array: array.astype(np.float64) if array.dtype == "f4" else array),
    "group_names": lambda call: {"group_ep": "experts", "group_tp": ""},
}


@pytest.mark.parametrize("writer", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("form", FORMS)
def test_each_way_of_saving_gives_the_clean_result(save, form, writer):
    call = clean_call()
    arguments = load_arguments(save(call | FORMS[form](call), writer))
    assert_exact(outputs := dispatch.run(**arguments, cores=2), call)
    assert_exact(outputs, arguments)


def test_saved_float4_is_one_code_to_a_byte(save):
    x = np.resize(np.float32([0.5, -6]), (2, 4, 1024)).astype(ml_dtypes.float4_e2m1fn)
    scales = np.ones((2, 4, 32), ml_dtypes.float8_e8m0fnu)
    path = save(make_call(experts=2, xs=x, x_dtype="e2m1", scales=scales, scales_dtype="e8m0"))
    assert dispatch.run(**load_arguments(path), cores=2)[0].expand_x.tolist() == [[0xF1] * 512] * 8


def assert_refused(path, message):
    with pytest.raises(dispatch.InputError, match=re.escape(message)):
        load_arguments(path)


def test_a_key_saved_as_none_is_named(save):
    assert_refused(save(make_call(scales=None)), "leave out a key whose value is None")


@pytest.mark.parametrize(
    ("key", "descr", "shape", "message"),
    [
        ("xs", "<f1", (2, 4, 8), "x was saved as float8_e5m2, which numpy cannot read back; save it viewed"),
        ("xs", "<f2", (2, 513, 8), "x has shape (2, 513, 8); allowed: at most (1024, 512, 8192)"),
        ("xs", "<f2", (2, 10**30, 0), "allowed: at most (1024, 512, 8192)"),
        ("expert_ids", "<i4", (2, 4, 33), "allowed: at most (1024, 512, 32)"),
        ("scales", "<f4", (1 << 30,), "scales claims 4294967296 bytes"),
        ("scales", "<f4", (10**30, 0), "is damaged"),
        ("xs", "<f2", (2, -1, 8), "is damaged"),
        ("xs", (), (2, 4, 8), "is damaged"),
    ],
)
def test_a_bad_header_is_refused(save, key, descr, shape, message):
    path = save({name: value for name, value in make_call().items() if name != key})
    with (
        zipfile.ZipFile(path, "a") as archive,
        archive.open("x.npy" if key == "xs" else f"{key}.npy", "w") as member,
    ):
        np.lib.format.write_array_header_1_0(member, {"descr": descr, "fortran_order": False, "shape": shape})
        member.write(bytes(1 << 15))
    assert_refused(path, message)


def test_a_small_file_that_unpacks_to_too_much_is_refused_unread(save, monkeypatch):
    call = {"scales": np.broadcast_to(np.uint8(0), 1 << 28)} | make_call()
    monkeypatch.delattr(np.lib.format, "read_array")
    assert_refused(save(call, np.savez_compressed), "scales claims 268435456 bytes")


def test_damage_is_reported_whatever_the_codec(save):
    pytest.importorskip("lzma")
    path = save({name: value for name, value in make_call().items() if name != "xs"})
    start = path.stat().st_size
    with zipfile.ZipFile(path, "a", zipfile.ZIP_LZMA) as archive, archive.open("x.npy", "w") as member:
        np.save(member, make_call()["xs"])
    whole = path.read_bytes()
    path.write_bytes(whole[:start] + bytes(100) + whole[start + 100 :])
    assert_refused(path, "is damaged")


def small_outputs():
    x = np.arange(16).reshape(2, 2, 4).astype(BFLOAT16)
    options = {"moe_expert_num": 2, "quant_mode": 4, "y_dtype": "e4m3", "expert_scales": np.ones((2, 2, 1))}
    return dispatch.reference.dispatch(x, [[[1], [0]], [[1], [1]]], **options)


def contents(path):
    with np.load(path) as arrays:
        return {name: (array.dtype, array.tolist()) for name, array in arrays.items()}


def test_the_output_format_is_frozen(tmp_path):
    save_outputs(tmp_path / "out.npz", small_outputs(), "e4m3")
    assert contents(tmp_path / "out.npz") == contents(FROZEN_OUTPUTS)


def test_output_goes_through_a_link_and_to_the_longest_name(tmp_path):
    target, link = tmp_path / ("o" * os.pathconf(tmp_path, "PC_NAME_MAX")), tmp_path / "link.npz"
    target.write_bytes(b"old")
    link.symlink_to(target)
    save_outputs(link, small_outputs(), "e4m3")
    assert link.is_symlink()
    assert contents(target) == contents(FROZEN_OUTPUTS)
