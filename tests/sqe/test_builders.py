import numpy as np
import pytest

from sqekit import sqe

# For each of the vendor's functions, our builder and what it needs besides the recorded arguments.
BUILDERS = {
    "aclshmemi_fill_sdma_sqe": sqe.copy,
    "aclshmemi_fill_notify_record_sqe": sqe.notify_record,
    "aclshmemi_fill_cmo_sqe": sqe.cmo,
    "aclshmemi_fill_stars_v2_cmo_sqe": sqe.cmo,
    "AddOneMemcpySqe": lambda opcode, **given: sqe.copy(**given),
    "AddOneCmoSqe": lambda gen, **given: sqe.prefetch(
        gen=gen, **given, **({"kernel_credit": 240} if gen == "v1" else {"qos": 0})
    ),
    "ConstructMemcpySqe": sqe.runtime_copy,
    "ConstructDavidMemcpySqe": sqe.runtime_copy,
    "ConstructDavidSqeForMemsetAsyncTask": lambda fill_value, **given: sqe.memset(value=fill_value, **given),
    "ConstructMemcpySqePtr": sqe.copy_by_descriptor,
    "ConstructDavidMemcpySqePtr": sqe.copy_by_descriptor,
    "ConstructCmoSdmaSqe": sqe.runtime_cmo,
    "ConstructDavidCmoSdmaSqe": sqe.runtime_cmo,
    "ConstructDavidCmoSqe": sqe.runtime_cmo,
    "ConstructNotifySqeForNotifyRecordTask": sqe.notify_record,
    "ConstructDavidSqeForNotifyRecordTask": sqe.notify_record,
    "ConstructSqeForNotifyWaitTask": sqe.notify_wait,
    "ConstructDavidSqeForNotifyWaitTask": sqe.notify_wait,
    "ConstructSqeForMemWriteValueTask": sqe.write_value,
    "ConstructDavidSqeForMemWriteValueTask": sqe.write_value,
}
COPY = {"src": 0x1000, "dst": 0x2000, "length": 64}


def test_builders_give_the_vendors_bytes(vectors):
    calls = [vector for vector in vectors if "call" in vector]
    assert len(calls) == 66
    for vector in calls:
        given, build = dict(vector["args"]), BUILDERS[vector["call"]]
        if given.pop("sq_tail", None) is not None:
            given["task_id"] %= 65536  # the vendor truncates, and we refuse to
        if "reduce" in given:
            build, given["kind"] = sqe.reduce, given.pop("reduce")
        assert build(gen=sqe.LAYOUTS[vector["layout"]].generation, **given) == vector["raw"], vector["call"]


@pytest.mark.parametrize("gen", ["v1", "v2"])
def test_copy_takes_every_qos(gen):
    plain = sqe.decode(sqe.copy(gen=gen, **COPY), gen=gen)
    for qos in range(16):
        assert sqe.copy(gen=gen, qos=np.uint8(qos), **COPY) == bytes(plain.replace(qos=qos))


@pytest.mark.parametrize("gen", ["v1", "v2"])
@pytest.mark.parametrize(
    ("name", "bits"), {"src": 64, "dst": 64, "length": 32, "stream_id": 16, "task_id": 16, "qos": 4}.items()
)
def test_copy_names_the_argument_that_does_not_fit(gen, name, bits):
    for value in (2**bits, -1, 1.5, "1", []):
        with pytest.raises(sqe.CodecError, match=f"^{name}"):
            sqe.copy(gen=gen, **COPY | {name: value})


@pytest.mark.parametrize(
    ("build", "given", "message"),
    [
        (sqe.copy, {"gen": "v3", **COPY}, "not 'v3'"),
        (sqe.prefetch, {"gen": 1, "src": 1, "length": 1}, "not 1"),
        (sqe.notify_record, {"gen": "v1", "notify_id": 1 << 13}, "notify_id=8192 does not fit in 13 bits"),
        (sqe.notify_record, {"gen": "v2", "notify_id": 1 << 17}, "17 bits"),
        (sqe.notify_record, {"gen": "v1", "notify_id": 1, "task_sn": 1}, "no field 'task_sn'"),
        (sqe.notify_record, {"gen": "v2", "notify_id": 1, "task_sn": 1, "task_id": 1}, "only one"),
        (sqe.cmo, {"gen": "v1", "src": 1, "length": 1, "opcode": 5}, "unknown opcode 5"),
        (sqe.memset, {"gen": "v1", "dst": 1, "value": 1, "length": 4}, "v1 has no such opcode"),
        (sqe.memset, {"gen": "v2", "dst": 1, "value": 1 << 32, "length": 4}, "^value"),
        (sqe.reduce, {"gen": "v1", "kind": "memset", "dtype": "fp16", **COPY}, "not a reduction"),
        (sqe.reduce, {"gen": "v1", "kind": "add", "dtype": "fp64", **COPY}, "unknown dtype"),
        (sqe.write_value, {"gen": "v1", "addr": 1 << 49, "value": 1}, "^addr.*49 bits"),
        (sqe.write_value, {"gen": "v1", "addr": 8, "value": 256, "size": 1}, "value=256"),
        (sqe.write_value, {"gen": "v1", "addr": 8, "value": 1, "size": 3}, "size must be"),
    ],
)
def test_bad_arguments_are_named(build, given, message):
    with pytest.raises(sqe.CodecError, match=message):
        build(**given)


def test_a_wide_value_is_written_little_endian():
    value = bytes(range(32))
    assert sqe.write_value(gen="v2", addr=64, value=int.from_bytes(value, "little"), size=32)[32:] == value
