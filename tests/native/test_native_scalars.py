"""Scalar code reaches the model with no annotation, and cannot take the process down."""

import platform
import signal
import struct
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

from sqekit import driver
from sqekit.device_model import Hazard, Machine

SIZE = 12288
BEFORE, SOURCE = (np.random.default_rng(seed).bytes(SIZE) for seed in (1, 2))
STORES = [
    (0, b"\1"),
    (1, struct.pack("<d", 1.5)),
    (0, struct.pack("<H", struct.unpack_from("<H", BEFORE)[0] + 0x101)),
    (0, bytes([BEFORE[0] | 0xF8, 0xFF])),
    (4, struct.pack("<Q", 2)),
    *((0, np.arange(1, words + 1, dtype="<u4").tobytes()) for words in (2, 3, 16)),
    *((0, SOURCE[:size]) for size in (8, 100, 12000)),
    (0, bytes(64)),
    (3, SOURCE[:9000]),
    (0, SOURCE[:8]),
    (0, b"\7" * 5000),
    (1, BEFORE[:9000]),
    (2, struct.pack("<e", 1.5)),
    (0, struct.pack("<3I", 1, 2, 3)),
    (0, b"\x09"),
]


@pytest.fixture
def library(kernels):
    return kernels("scalars", max_steps=2_000_000)


def filled(world, data):
    buffer = world.malloc(len(data))
    buffer[0].write(data)
    return buffer


def places(finding):
    return {(access.file, access.line) for access in finding.accesses}


@pytest.mark.parametrize("form", range(len(STORES)))
def test_a_store_changes_just_its_bytes(form, library, sqe_world):
    target, (offset, data) = filled(sqe_world, BEFORE), STORES[form]
    sqe_world.launch(library.store, target, filled(sqe_world, SOURCE), form, pes=[0])
    assert target[0].read() == BEFORE[:offset] + data + BEFORE[offset + len(data) :]


@pytest.mark.parametrize("form", range(len(STORES)))
def test_a_store_goes_into_the_cache(form, library, marked, findings_of):
    def body(world):
        target, source = filled(world, BEFORE), filled(world, SOURCE)

        def kernel(core):
            library.store(core, target, source, form)
            core.pipe_barrier()
            core.copy(core.ub, target, SIZE)

        world.launch(kernel)

    (finding,) = findings_of(body)
    assert (finding.kind, marked("scalars", f"store {form}") <= places(finding)) == ("unflushed-store", True)


@pytest.mark.parametrize("form", range(11))
def test_a_load_is_checked(form, library, marked, findings_of):
    finding, *_ = findings_of(lambda world: world.launch(library.load, world.malloc(64), form))
    assert (finding.kind, places(finding)) == ("uninitialized", marked("scalars", f"load {form}"))


def test_bit_fields_can_be_set_in_fresh_memory(library, sqe_world):
    fields = sqe_world.malloc(64)
    sqe_world.launch(library.fresh_bit_fields, fields)
    assert int.from_bytes(fields[0].read(3), "little") == 5 | 1000 << 3 | 200 << 16


def test_ub_is_reached_by_tensors_pointers_and_offsets(library, sqe_world, findings_of):
    out = sqe_world.malloc(32)
    sqe_world.launch(library.through_ub, out, True)
    assert out[1].array("u4").tolist() == [1, 2, 3, 4, 5, 6, 7, 8]
    findings = findings_of(lambda world: world.launch(library.through_ub, world.malloc(32), False))
    assert [finding.kind for finding in findings] == ["race"] * 8


def test_each_core_has_globals_of_its_own_fresh_at_each_launch(library, sqe_world):
    out = sqe_world.malloc(192, zero=True)
    for _ in range(2):
        sqe_world.launch(library.globals, out, cores=3)
        assert [buffer.array("u4")[::16].tolist() for buffer in out] == [[43, 44, 45]] * 2


FAULTS = [
    (0, "out-of-bounds", "a wild address"),
    (1, "out-of-bounds", "4 bytes at 0x0 "),
    (2, "out-of-bounds", "buffer[64:65]"),
    (3, "out-of-bounds", "outside that buffer's 64 bytes"),
    (4, "hang", "2000000 steps"),
    (5, "hang", "2000000 steps"),
    pytest.param(
        *(6, "kernel-fault", "divides by zero"),
        marks=pytest.mark.skipif(platform.machine() != "x86_64", reason="other hosts give 0"),
    ),
    (7, "kernel-fault", "the assertion `zero` fails"),
    (8, "kernel-fault", "traps"),
    (12, "kernel-fault", "writes to a constant"),
    (13, "kernel-fault", "exit(3)"),
    (14, "kernel-fault", "traps"),
    (16, "kernel-fault", "PE 2 does not exist"),
    (17, "kernel-fault", "an event id is 0 to 7, not 8"),
    (18, "kernel-fault", "32-byte boundary, not at UB offset 4"),
    (19, "kernel-fault", "blockCount is 4096"),
    (20, "kernel-fault", "not on UB"),
    (21, "kernel-fault", "do not fit in 'UB'"),
    (22, "out-of-bounds", "UB of core 0[196608:196612]"),
    (23, "out-of-bounds", "a wild address"),
    (24, "out-of-bounds", "a wild address"),
    (25, "kernel-fault", "throws an exception"),
    (26, "kernel-fault", "has not been given any memory"),
    (27, "kernel-fault", "SIGSEGV"),
    (28, "kernel-fault", "aborts"),
    (29, "kernel-fault", "traps"),
]


def fault(world, library, form):
    with pytest.raises(Hazard) as raised:
        world.launch(library.fault, world.malloc(64, "buffer", zero=True), form, 0, pes=[0])
    return raised.value.findings[0]


@pytest.mark.parametrize(("form", "kind", "says"), FAULTS)
def test_a_fault_is_a_finding_at_its_line(form, kind, says, library, marked):
    with driver.open() as world:
        finding = fault(world, library, form)
    assert (finding.kind, places(finding)) == (kind, marked("scalars", f"fault {form}"))
    assert says in finding.summary


@pytest.mark.parametrize(("form", "says"), [(9, "its stack"), (10, "its stack"), (11, "wild"), (15, "")])
def test_a_wrecked_stack_is_a_finding_and_the_world_goes_on(form, says, library):
    with driver.open() as world:
        assert says in fault(world, library, form).summary
        out = world.malloc(32)
        world.launch(library.through_ub, out, True)
        assert out[0].read(1) == b"\1"


@pytest.mark.parametrize("handler", [False, True])
def test_a_crash_outside_a_kernel_is_still_the_processes_own(handler, library, compiler, marked):
    ((source, _),) = marked("scalars", "fault 0")
    script = f"""if True:
        import ctypes, faulthandler, resource
        from sqekit import driver
        from sqekit.driver import native
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        {handler} and faulthandler.enable()
        library, world = native.build({source!r}, compiler={compiler!r}), driver.open(pes=1)
        out = world.malloc(128)

        def kernel(core):
            if core.index == 0:
                library.globals(core, out)
            core.sync_all()
            ctypes.string_at(8)

        world.launch(kernel, cores=2)
    """
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, "Segmentation fault" in result.stderr) == (-signal.SIGSEGV, handler)


GOOD = [-128, None, 0.5, 1e100, True, struct.pack("<H6xQ", 3, 1 << 40), -1, None]


def test_arguments_arrive_as_their_types(library, sqe_world):
    out = sqe_world.malloc(72)
    sqe_world.launch(library.arguments, out, np.int8(-128), out, *GOOD[2:])
    assert [buffer.array("f8").tolist() for buffer in out] == [
        [-128, 1, 0.5, 1e100, 1, 3, 1 << 40, -1, 1]
    ] * 2


@pytest.mark.parametrize(
    ("index", "value", "error", "says"),
    [
        (0, 128, ValueError, "argument 2 of arguments is an int8_t, which 128 cannot be: it is out of range"),
        (0, 1.0, TypeError, "argument 2"),
        (1, -1, ValueError, "a uint64_t"),
        (2, "1", TypeError, "a float"),
        (2, 1e100, ValueError, "out of range"),
        (4, 2, ValueError, "a bool"),
        (5, b"short", ValueError, "a value of 16 bytes, .* it has 5 bytes"),
        (7, np.zeros(4), TypeError, "a pointer"),
    ],
)
def test_an_argument_that_does_not_fit_is_named(index, value, error, says, library, sqe_world):
    values = [GOOD[0], 0, *GOOD[2:]]
    values[index] = value
    with pytest.raises(error, match=says):
        sqe_world.launch(library.arguments, sqe_world.malloc(72), *values)


def test_misuse_of_a_kernel_is_named(library, sqe_world):
    out = sqe_world.malloc(72)
    with pytest.raises(TypeError, match="takes a pointer, an int32_t> was given 1 argument"):
        sqe_world.launch(library.load, out)
    with pytest.raises(TypeError, match="needs 64 bits"):
        sqe_world.launch(library.load, out, out)
    with pytest.raises(TypeError, match=r"world\.launch"):
        library.load(out, 0)
    with pytest.raises(AttributeError, match="there is no kernel lode; this library has store, load"):
        _ = library.lode
    with driver.open("a5") as world, pytest.raises(ValueError, match="build it with profile='a5'"):
        world.launch(library.load, 0, 0)


def test_a_kernel_cannot_run_on_a_core_that_is_not_running(library):
    cores = []
    with driver.open() as world:
        world.launch(cores.append)
        with pytest.raises(RuntimeError, match="works only in its own kernel"):
            library.load(cores[0], world.malloc(64), 0)
    with pytest.raises(RuntimeError):
        library.load(cores[0], 0, 0)


def test_shmem_state_tells_a_core_where_it_is(library):
    with driver.open(pes=3) as world:
        out = world.malloc(128)
        world.launch(library.seat, out, cores=2)
        for pe in range(3):
            peer = out[(pe + 1) % 3]
            assert out[pe].array("i8", (2, 8)).tolist() == [
                [pe, 3, block, 2, world.workspace[pe], peer, peer, 2201] for block in range(2)
            ]
    with Machine() as machine, pytest.raises(Hazard, match=r"driver\.open"):
        machine.launch(library.seat, machine.malloc(64))


def test_the_16_bit_floats_round_as_numpy_does(library, sqe_world):
    random = np.random.default_rng(0)
    edges = [
        0.0,
        -0.0,
        np.inf,
        np.nan,
        65504,
        65519.9,
        65520,
        2.0**-25,
        1.5 * 2.0**-24,
        3.39e38,
        3.4e38,
        1e-40,
    ]
    ties = 1 + np.concatenate([np.arange(8) / 2048, np.arange(8) / 256])
    values = np.float32([*edges, *ties, *random.normal(size=300) * 2.0 ** random.integers(-30, 20, 300)])
    f16, b16, back = (sqe_world.malloc(size * len(values)) for size in (2, 2, 8))
    sqe_world.launch(
        library.halves, filled(sqe_world, values.tobytes()), f16, b16, back, len(values), pes=[0]
    )
    with np.errstate(over="ignore"):
        expected = [values.astype(dtype) for dtype in (np.float16, ml_dtypes.bfloat16)]
    assert [f16[0].read(), b16[0].read()] == [narrow.tobytes() for narrow in expected]
    np.testing.assert_array_equal(
        back[0].array("f4", (len(values), 2)).T, [np.float32(one) for one in expected]
    )
