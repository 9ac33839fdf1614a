"""`sqe decode` on large logs and traces, beside `grep -c` and `od`."""

import random
import struct
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

from harness import Ratio, best_of

from sqekit import sqe

CHATTER = [
    "[api_impl.cc:812] {tid} MemcpyAsync:async memcpy, count={n}, kind=3, stream_id={stream}.",
    "[stream.cc:1420] {tid} AddTaskToStream:task added, stream_id={stream}, task_id={n}, task_type=5.",
    "[stars_engine.cc:633] {tid} SendTask:queue has room, sq_id={stream}, sqe_num=1, tail={n}.",
    "[task_info.cc:97] {tid} ConstructSqeBase:request {n} is ready, sqe_type=11, sequence={n}.",
    "[npu_driver.cc:2210] {tid} LogicCqReport:no report, device_id=0, cq_id={stream}, timeout={n}.",
]


def piece(lines_per_sqe: int) -> tuple[bytes, int]:
    """About 8 MB of made-up log, and the number of SQEs in it."""
    rng, lines, entries = random.Random(0), [], 0
    while len(lines) < 50_000:
        start = f"[DEBUG] RUNTIME(4100,demo):2026-09-01-10:00:00.{rng.randrange(1000):03}.101 "
        tid, stream, n = rng.randrange(4100, 4108), rng.randrange(64), rng.randrange(65536)
        lines.append(start + rng.choice(CHATTER).format(tid=tid, stream=stream, n=n))
        if rng.randrange(lines_per_sqe) == 0:
            src, dst = rng.getrandbits(45), rng.getrandbits(45)
            raw = sqe.runtime_copy(gen="v1", src=src, dst=dst, length=n, stream_id=stream, task_id=n)
            for half in struct.iter_unpack("<8I", raw):
                words = " ".join(f"{word:08x}" for word in half)
                lines.append(f"{start}[task_manager.cc:215] {tid} PrintSqe:sdmaTask: {words}")
            entries += 1
    return "".join(f"{line}\n" for line in lines).encode(), entries


def scan(name: str, size: int, lines_per_sqe: int, at_most: float | None) -> Ratio:
    text, entries = piece(lines_per_sqe)
    repeats = -(-size // len(text))
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "plog.log")
        with log.open("wb") as file:
            file.writelines([text] * repeats)

        def ours() -> None:
            command = [Path(sys.executable).with_name("sqe"), "decode", "--json", log]
            assert (
                subprocess.run(command, capture_output=True, check=True).stdout.count(b"\n")
                == entries * repeats
            )

        def grep() -> None:
            # grep stops at the first match when its output is /dev/null, so keep the output.
            subprocess.run(["grep", "-c", "PrintSqe", log], capture_output=True, check=True)

        ours_time, grep_time = best_of(3, ours, grep)
    return Ratio(name, ours_time, "grep -c", grep_time, at_most)


def trace(count: int) -> Ratio:
    draw = random.Random(0).getrandbits
    data = b"".join(sqe.copy(gen="v1", src=draw(45), dst=draw(45), length=draw(20)) for _ in range(count))
    commands = [[Path(sys.executable).with_name("sqe"), "decode"], ["od", "-v", "-tx4"]]
    ours, od = best_of(
        3, *(lambda c=c: subprocess.run(c, input=data, capture_output=True, check=True) for c in commands)
    )
    return Ratio(f"sqe decode, {count:,} binary records as a table", ours, "od -tx4", od)


def measure() -> Iterable[Ratio]:
    yield scan("sqe decode, 1 GB log, an SQE per 1,000 lines", 10**9, 1000, at_most=5)
    yield scan("sqe decode, 100 MB log, an SQE per 20 lines", 10**8, 20, at_most=None)
    yield trace(100_000)
