"""The reader of logs and dumps. A whole log gives exactly its SQEs; anything else gives no crash."""

import contextlib
import struct
from io import BytesIO

from ... import sqe
from ...sqe import inputs
from ...sqe.describe import one_line
from ...sqe.found import Found, InputError, Item
from .choices import Choices

_TIME = "2026-09-01-10:00:00.000.101"
_NOISE = (
    "ConstructSqe:sqe_type=11, word count 3",
    "Report:Task run failed, stream_id=5, task_id=17, sqe_type=11(sdma), errType=0x1(task exception)",
    "Report:there is a sdma error, sdma channel is 1, irqStatus=0x0, cqeStatus=0x9 ",
    f"PrintSqe:rtCmoAddrInfo: {' '.join(['00000001'] * 8)}",
)
_SPLICES = (
    b"",
    b"\n",
    b"\r",
    b"\0",
    b"0x",
    b" ",
    b":",
    b"*\n",
    b"sqe[",
    b"word[15]=",
    b"printSqe:",
    b"9" * 30,
)


def _line(thread: int, message: str) -> str:
    return f"[ERROR] RUNTIME(41,demo):{_TIME} [task.cc:215]{thread} {message}"


def _printed(raw: bytes, gen: str, form: int, thread: int) -> list[str]:
    words = [f"{word:08x}" for (word,) in struct.iter_unpack("<I", raw)]
    if form == 0:
        function = "PrintSqe" if gen == "v1" else "PrintDavidSqe"
        return [_line(thread, f"{function}:sdmaTask: {' '.join(words[at : at + 8])}") for at in (0, 8)]
    if form == 1:
        heading = f"sqe error occurred, stream_id:5, {'task_id' if gen == 'v1' else 'task_pos'}:17, sq_id:4."
        messages = [heading, *(f"sqe[{index}]=0x{word}." for index, word in enumerate(words))]
        return [_line(thread, f"ProcessStarsSqeErrorInfo:{message}") for message in messages]
    numbered = [f"word[{index}]=0x{word}" for index, word in enumerate(words)]
    messages = ["stream_id=5, task_id=17, sqe_type=11", *(numbered if form == 2 else [" ".join(numbered)])]
    return [
        f"[ERROR] TSCH(-1,null):{_TIME} 1 (dieid:0,cpuid:{thread}) a.c:1 stars_dump_sqe: {m}"
        for m in messages
    ]


def _log(choose: Choices, entries: list[bytes], gen: str) -> str:
    threads: list[list[str]] = [[], [], [_line(2, choose.among(_NOISE))]]
    for raw in entries:
        thread = choose.below(len(threads))
        threads[thread] += _printed(raw, gen, choose.below(4), thread)
    lines = []
    while threads := [thread for thread in threads if thread]:
        lines.append(choose.among(threads).pop(0))
    return choose.among(["\n", "\r\n"]).join(lines)


def _hex_dump(choose: Choices, entries: list[bytes]) -> str:
    data, width, group = b"".join(entries), choose.among([16, 32, 64]), choose.among([1, 2, 4, 8])
    prefix = choose.among(["{:08x}: ", "{:07o} ", "{:#x}:\t", ""])
    return "".join(
        f"{prefix.format(at)}{data[at : at + width].hex(' ', group)}\n" for at in range(0, len(data), width)
    )


def _read(data: bytes, form: str | None) -> list[Item]:
    items = list(inputs.read(BytesIO(data), form))
    for item in items:
        if isinstance(item, Found):
            assert len(item.raw) == sqe.SQE_SIZE
            one_line(sqe.decode(item.raw, gen=item.gen or "v1"))
    return items


def check(data: bytes) -> None:
    choose = Choices(data)
    kind, gen = choose.among(["log", "log", "hex", "anything"]), choose.among(["v1", "v2"])
    text = data[2:]
    if kind != "anything":
        numbers = [[choose.below(1 << 32) for _ in range(3)] for _ in range(1 + choose.below(4))]
        entries = [sqe.runtime_copy(gen=gen, src=src << 8, dst=dst << 8, length=n) for src, dst, n in numbers]
        text = (_log(choose, entries, gen) if kind == "log" else _hex_dump(choose, entries)).encode()
        if kind == "log":
            found = [item.raw for item in _read(text, None) if isinstance(item, Found)]
            assert sorted(found) == sorted(entries), "a whole log gave other SQEs than were printed in it"
        for _ in range(1 + choose.below(6)):
            at, splice = choose.below(len(text) + 1), choose.among([*_SPLICES, choose.take(choose.below(5))])
            text = text[:at] + splice + text[at + choose.among([0, 1, 9, 100]) :]
    for form in (None, "log", "hex"):
        with contextlib.suppress(InputError):
            _read(text, form)
