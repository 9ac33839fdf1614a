"""The codec beside the libraries in peers.py, on varied values."""

import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
import peers
from harness import Ratio, best_of

from sqekit import sqe

CALLS = 2000
LAYOUT = sqe.LAYOUTS["sdma_v1"]
# The others take more than ten times as long as these; `python benchmarks/peers.py` times them all.
LIBRARIES = ["bitstruct.c", "ctypes", "cffi ABI"]


def loop(call: str, rows: list, targets: str = "raw", **scope: object) -> Callable[[], object]:
    """A function that evaluates `call` for each row, with no wrapper around it."""
    exec(f"def run():\n    for {targets} in rows:\n        {call}", scope := scope | {"rows": rows})
    return scope["run"]


def against_fastest(
    ours: dict[str, tuple[Callable, float | None]], theirs: dict[str, Callable]
) -> Iterator[Ratio]:
    times = [time / CALLS for time in best_of(150, *(run for run, _ in ours.values()), *theirs.values())]
    peer_time, peer_name = min(zip(times[len(ours) :], theirs, strict=True))
    for (name, (_, at_most)), time in zip(ours.items(), times, strict=False):
        yield Ratio(name, time, peer_name, peer_time, at_most)


def single_records() -> Iterator[Ratio]:
    draw = random.Random(0).getrandbits
    rows = [(draw(11), draw(16), draw(20), draw(45), draw(45), draw(4)) for _ in range(CALLS)]
    names = "stream, task, length, src, dst, qos"
    by_field = "f(rt_streamid=stream, task_id=task, length=length, src_addr=src, dst_addr=dst, qos=qos)"
    by_builder = "f(gen='v1', src=src, dst=dst, length=length, stream_id=stream, task_id=task, qos=qos)"
    yield from against_fastest(
        {
            "sqe.copy": (loop(by_builder, rows, names, f=sqe.copy), 0.5),
            "layout.encode": (loop(by_field, rows, names, f=LAYOUT.encode), None),
        },
        {name: loop(by_field, rows, names, f=peers.PEERS[name].encode) for name in LIBRARIES},
    )

    raws = [peers.reference(**dict(zip(peers.SAMPLE, row, strict=True))) for row in rows]
    record = peers.make_peer(None, "decode(raw, gen='v1')", {"decode": sqe.decode}).read_all
    known = peers.make_peer(None, "decode(raw)", {"decode": LAYOUT.decode}).read_all
    for raw in raws:
        expected = peers.PEERS["ctypes"].read_all(raw)
        assert record(raw) == known(raw) == expected
        unpacked = dict(zip(LAYOUT.unpack_names, LAYOUT.unpack(raw), strict=True))
        assert tuple(unpacked[name] for name in peers.FIELDS) == expected
    yield from against_fastest(
        {
            "layout.unpack, all 25 fields": (loop("f(raw)", raws, f=LAYOUT.unpack), 0.5),
            "layout.decode, all 25 attributes read": (loop("f(raw)", raws, f=known), None),
            "sqe.decode, all 25 attributes read": (loop("f(raw)", raws, f=record), 0.5),
        },
        {name: loop("f(raw)", raws, f=peers.PEERS[name].read_all) for name in LIBRARIES},
    )
    by_hand = loop("f(raw)", raws, f=peers.PEERS["hand struct"].read_all)
    yield from against_fastest(
        {"layout.unpack, all 25 fields": (loop("f(raw)", raws, f=LAYOUT.unpack), None)},
        {"struct code written by hand": by_hand},
    )
    # unpack remembers the combinations of flags that it meets, and these never repeat.
    noise = [draw(512).to_bytes(64, "little") for _ in range(CALLS)]
    yield from against_fastest(
        {"layout.unpack of random bits": (loop("f(raw)", noise, f=LAYOUT.unpack), None)},
        {name: loop("f(raw)", noise, f=peers.PEERS[name].read_all) for name in LIBRARIES},
    )


def batches(count: int, at_most: float | None) -> Iterator[Ratio]:
    data = np.frombuffer(np.random.default_rng(0).bytes(count * LAYOUT.size), np.uint8)
    columns = LAYOUT.decode_many(data)
    assert LAYOUT.encode_many(**columns) == data.data
    copy, there, back = best_of(
        9, data.copy, lambda: LAYOUT.decode_many(data), lambda: LAYOUT.encode_many(**columns)
    )
    yield Ratio(f"decode_many, {count:,} records", there, "numpy copy", copy, at_most)
    yield Ratio(f"encode_many, {count:,} records", back, "numpy copy", copy, at_most)


def start_up() -> Iterator[Ratio]:
    entry = sqe.copy(gen="v1", src=0x1000, dst=0x2000, length=64).hex()
    commands = [
        [sys.executable, "-c", "import construct"],
        [sys.executable, "-c", "import sqekit.sqe"],
        [Path(sys.executable).with_name("sqe"), "decode", "--gen", "v1", entry],
    ]
    with tempfile.TemporaryDirectory() as cache:
        # An installed package has its bytecode, so let all three keep theirs.
        env = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": cache}
        runs = [
            lambda c=command: subprocess.run(c, env=env, check=True, capture_output=True)
            for command in commands
        ]
        bare, imported, decoded = best_of(12, *runs)
    yield Ratio("import sqekit.sqe", imported, "import construct", bare, 2)
    yield Ratio("sqe decode of one record", decoded, "import construct", bare, 2)


def measure() -> Iterable[Ratio]:
    yield from single_records()
    yield from batches(1_000_000, at_most=5)
    yield from batches(2048, at_most=None)
    yield from start_up()
