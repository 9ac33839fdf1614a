"""The stand-in's copies have Ascend C's units and strides, and its queues have its events."""

import random
import struct

import numpy as np
import pytest

from sqekit import driver
from sqekit.device_model import Hazard

WINDOW, POISON = 4096, b"\xcd"
TYPES = {"half": "f2", "float": "f4", "int16_t": "i2", "int32_t": "i4"}


@pytest.fixture
def library(kernels):
    instances = tuple(f"maths::formula<{name}>" for name in TYPES)
    return kernels("tensors", instances=instances, flags="-DTILING_KEY_VAR=2")


def filled(world, data):
    buffer = world.malloc(len(data))
    buffer[0].write(data)
    return buffer


def walked(form, ub, gm, count, length, src_gap, dst_gap, is_pad, left, right):
    """Follows the documentation with a cursor on each side."""
    source, target = (ub, gm) if form in (1, 5, 6) else (gm, ub)
    if form == 7:
        count, length, form = 1, 2 * length // 32, 0
    read = write = 0
    for _ in range(count if length else 0):
        if form < 3:
            row, skipped, gap = source[read : read + 32 * length], 32 * (length + src_gap), 32 * dst_gap
        elif form < 5:
            filler = b"\x34\x12" if is_pad and left + right else POISON * 2
            row = filler * left + source[read : read + length]
            row += filler * right + (filler * 16)[: -(len(row) + 2 * right) % 32]
            skipped, gap = length + src_gap, 32 * dst_gap
        else:
            row, skipped, gap = source[read : read + length], length + -length % 32 + 32 * src_gap, dst_gap
        target[write : write + len(row)] = row
        read, write = read + skipped, write + len(row) + gap


@pytest.mark.parametrize("form", range(8))
def test_a_copy_moves_the_documented_bytes(form, library, sqe_world):
    draw = random.Random(form)
    for _ in range(25):
        length = draw.randrange(6) if form < 3 else 2 * draw.randrange(50)
        pads = [draw.choice([0, draw.randrange(17)]) for _ in range(2)]
        shape = [draw.randrange(6), length, draw.randrange(7), draw.randrange(7), draw.randrange(2), *pads]
        ub, gm = bytearray(draw.randbytes(WINDOW)), bytearray(draw.randbytes(WINDOW))
        before, memory, after = filled(sqe_world, ub), filled(sqe_world, gm), sqe_world.malloc(WINDOW)
        sqe_world.launch(library.copy, before, memory, after, form, struct.pack("<7I", *shape), pes=[0])
        walked(form, ub, gm, *shape)
        assert (after[0].read(), memory[0].read()) == (ub, gm), shape


@pytest.mark.parametrize(("name", "dtype"), TYPES.items())
def test_a_double_buffered_kernel_is_exact_and_clean(name, dtype, library):
    x, y = np.random.default_rng(0).normal(0, 200, (2, 6 * 32)).astype(dtype)
    with np.errstate(over="ignore"):
        expected = np.maximum(np.minimum((x + y) * 3 - x * y + 1, y), x)
    for seed in range(5):
        with driver.open(pes=1, seed=seed) as world:
            out, inputs = world.malloc(x.nbytes), [filled(world, one.tobytes()) for one in (x, y)]
            world.launch(library[f"maths::formula<{name}>"], out, *inputs, 6, True)
            assert (out[0].read(), world.findings) == (expected.tobytes(), [])


def test_a_result_that_skips_its_queue_races(library, marked, findings_of):
    def body(world):
        world.launch(
            library["maths::formula<float>"], *(world.malloc(128, zero=True) for _ in "oxy"), 1, False
        )

    finding = findings_of(body)[0]
    assert finding.kind == "race"
    assert marked("tensors", "unqueued") <= {(access.file, access.line) for access in finding.accesses}


def test_a_bound_queue_relays_without_pipe_v(library, sqe_world):
    data, out = random.Random(0).randbytes(640), sqe_world.malloc(640)
    sqe_world.launch(library.relay, out, filled(sqe_world, data), 10, pes=[0])
    assert out[0].read() == data


def test_a_pipe_shares_out_whole_blocks_and_free_event_ids(library, sqe_world):
    out = sqe_world.malloc(24)
    sqe_world.launch(library.shares_out, out)
    assert out[0].array("u4").tolist() == [32, 96, 0, 0, 1, 0]


@pytest.mark.parametrize(
    ("form", "says"),
    list(
        enumerate(["is 196640, but at most 196608", "InitBuffer", "is 36", "empty", "none of", "handed out"])
    ),
)
def test_misuse_of_a_buffer_is_a_finding(form, says, library):
    with driver.open(pes=1) as world, pytest.raises(Hazard, match=f"kernel-fault: .*{says}"):
        world.launch(library.misuse, form)


@pytest.mark.parametrize("fence", range(4))
def test_the_raw_forms_order_as_the_models_operations_do(fence, library, findings_of):
    def body(world):
        world.launch(
            library.raw_forms, world.malloc(64, zero=True), world.malloc(128, zero=True), fence, cores=2
        )

    for seed in range(10):
        assert [finding.kind for finding in findings_of(body, seed)] == ["unflushed-store"] * (not fence)


def test_a_kernel_in_the_style_without_a_pipe(library, sqe_world, capsys):
    out = sqe_world.malloc(96, zero=True)
    sqe_world.launch(library.without_a_pipe, out, filled(sqe_world, struct.pack("<Ie2x", 32, 1.5)), pes=[0])
    assert out[0].array("f2").tolist() == [0.5] * 16 + [0] * 16 + [5.5] * 16
    assert capsys.readouterr().out == "0 5.5 96\n"


@pytest.mark.parametrize(
    ("meets", "zero", "first"), [(True, True, []), (False, True, ["race"]), (True, False, ["uninitialized"])]
)
def test_the_software_barrier_orders_the_cores(meets, zero, first, library, findings_of):
    def body(world):
        words, workspace = world.malloc(192, zero=True), world.malloc(96, zero=zero)
        world.launch(library.meets_in_software, words, workspace, meets, cores=3)

    for seed in range(20):
        assert [finding.kind for finding in findings_of(body, seed)][:1] == first


def test_a_queue_holds_event_ids_until_it_frees_them(library, findings_of):
    assert not findings_of(lambda world: world.launch(library.frees_its_events, True))
    assert "ids of this event" in str(
        findings_of(lambda world: world.launch(library.frees_its_events, False))[0]
    )
