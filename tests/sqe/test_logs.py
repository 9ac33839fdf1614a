import io
import json
import re
import struct
import tracemalloc

import pytest

from sqekit import sqe
from sqekit.sqe import inputs
from sqekit.sqe.found import Found

RANGE = {"src": 0x1240_0020_0000, "dst": 0x12C0_C040_0000}
V1 = [sqe.runtime_copy(gen="v1", length=64 + n, stream_id=5, task_id=n, **RANGE) for n in range(3)]
V2 = sqe.runtime_copy(gen="v2", length=4096, task_sn=70001, **RANGE)
NOISE = (
    "[INFO] RUNTIME(41,demo):2026-09-01-10:00:00.000.100 [api.cc:7] 47 ConstructSqe:sqe_type=11, word count 3"
)


def words(raw):
    return [f"{word:08x}" for (word,) in struct.iter_unpack("<I", raw)]


def plog(message, level="DEBUG", pid=41, tid=47):
    space = " " * (level == "DEBUG")
    return f"[{level}] RUNTIME({pid},demo):2026-09-01-10:00:00.000.101 [x.cc:215]{space}{tid} {message}"


def halves(raw, start="PrintSqe:sdmaTask", **thread):
    return [plog(f"{start}: {' '.join(words(raw[n : n + 32]))}", **thread) for n in range(0, len(raw), 32)]


def error_dump(raw, key="task_id", **thread):
    heading = f"The error from device(chipId:0, dieId:0), sqe error occurred, stream_id:5, {key}:17, sq_id:4."
    messages = [heading, *(f"sqe[{index}]=0x{word}." for index, word in enumerate(words(raw)))]
    return [plog(f"ProcessStarsSqeErrorInfo:{message}", "ERROR", **thread) for message in messages]


def firmware(raw, stream, task, one_line, cpu=0):
    start = (
        f"[ERROR] TSCH(-1,null):2026-09-01-10:00:00.000.000 1 (dieid:0,cpuid:{cpu}) dump.c:1 stars_dump_sqe"
    )
    listed = [f"word[{index}]=0x{word}" for index, word in enumerate(words(raw))]
    heading = f"stream_id={stream}, task_id={task}, sqe_type={raw[0] & 63}"
    return [
        f"{start}{'_tohost' * (not one_line)}: {m}"
        for m in [heading, *([" ".join(listed)] if one_line else listed)]
    ]


def launch(gen, **fields):
    header = sqe.LAYOUTS[f"rt_header_{gen}"].encode(block_dim=48, **fields)
    return header + bytes.fromhex("011000000000fe00") + bytes(range(0xA0, 0xD0))


def interleave(*threads):
    return [thread[n] for n in range(max(map(len, threads))) for thread in threads if n < len(thread)]


@pytest.fixture
def decode(run):
    return lambda lines, *options: run("decode", "--json", *options, data="\n".join(lines) + "\n")


def test_every_form_with_its_generation(decode):
    dsa, bad = launch("v1", type=15), launch("v1", type=63)
    result = decode(
        [
            NOISE,
            *halves(V1[0]),
            *halves(V2, "PrintDavidSqe:MemWaitValueTask second sqe"),
            *halves(V1[1], "PrintSqe:rtCmoAddrInfo"),
            *halves(V1[1], "PrintSqe:FuncCall data "),
            *error_dump(bad),
            *error_dump(bad, "task_pos"),
            *halves(dsa, "PrintErrorSqe:[INIT][DEFAULT]dsaTask", level="ERROR"),
            *halves(launch("v2", type=2), "LogFusionKernelErrorInfo:[INIT][DEFAULT]printSqe", level="ERROR"),
        ]
    )
    assert (result.status, result.err) == (0, "")
    assert result.raws == [V1[0], V2, bad, bad, dsa, launch("v2", type=2)]
    assert [(item["gen"], item["line"], item["type_name"]) for item in result.objects] == [
        ("v1", 2, "SDMA"), ("v2", 4, "SDMA"), ("v1", 10, "INVALID"), ("v2", 27, "INVALID"),
        ("v1", 44, "DSA"), ("v2", 46, "FUSION"),
    ]  # fmt: skip


def test_threads_and_processes_interleave(decode):
    threads = halves(V1[0]), halves(V1[1], tid=48), halves(V1[2], pid=42), [NOISE] * 9
    dumps = error_dump(V1[1], tid=1), error_dump(V2, "task_pos", tid=2)
    from_firmware = firmware(V1[0], 5, 0, False), firmware(V1[2], 5, 2, False, cpu=1)
    result = decode(interleave(*threads, *dumps, *from_firmware))
    assert (result.status, result.raws) == (0, [*V1, V1[1], V2, V1[0], V1[2]])


def test_the_further_slots_of_a_fusion_kernel_are_not_entries(decode, run):
    first = bytearray(launch("v2", type=2))
    first[15] = 2 << 5
    result = decode(halves(first + V2 + bytes(64), "LogFusionKernelErrorInfo:printSqe"))
    assert (result.status, result.raws) == (0, [first])
    assert run("encode", data=result.out).out == (first + V2 + bytes(64)).hex() + "\n"


RESAVED = {
    "as it is": lambda text: text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "bom": lambda text: "\ufeff" + text,
    "title": lambda text: "Dump of 2026-09-01\n\n" + text,
    "upper-case hex": lambda text: re.sub("0x[0-9a-f]+", lambda match: match[0].upper(), text),
    "all upper-case": str.upper,
    "no last line end": str.rstrip,
    "grep -n": lambda text: re.sub("(?m)^(?=.)", "device-0.log:12:", text),
    "no prefixes": lambda text: re.sub(r"(?m)^.*dump.c:1 ", "", text),
    "zeros left by truncation": lambda text: "\0" * 600_000 + text,
    "no line ends": lambda text: text.replace("\n", ""),
    "grep --color": lambda text: text.replace("sqe", "\x1b[01;31m\x1b[Ksqe\x1b[m\x1b[K"),
    "no-break spaces": lambda text: text.replace(" ", "\xa0"),
    "wrapped": lambda text: text.replace(" word[8]", "\nword[8]"),
    "another function": lambda text: text.replace("stars_dump_sqe", "print_entry"),
}


@pytest.mark.parametrize("resave", RESAVED.values(), ids=RESAVED)
def test_firmware_dumps_give_the_ids_that_they_state(run, resave):
    ids = [(2, 0, True), (2, 1, True), (3, 700, False)]
    lines = [
        line for s, t, form in ids for line in firmware(launch("v1", rt_streamid=s, task_id=t), s, t, form)
    ]
    result = run("decode", "--json", data=resave("\n".join(lines) + "\n"))
    assert result.status == 0
    assert [(o["gen"], o["fields"]["rt_streamid"], o["fields"]["task_id"]) for o in result.objects] == [
        ("v1", stream, task) for stream, task, _ in ids
    ]


@pytest.mark.parametrize("resave", RESAVED.values(), ids=RESAVED)
def test_the_runtimes_forms_survive_too(run, resave):
    lines = [
        *halves(V1[0], "PrintSqe:Task::Build"),
        plog("Check:status word[0]=0x00000001, task_id=3, sqe_type=11"),
        *halves(V2, "PrintDavidSqe:sdmaTask"),
        *error_dump(V1[1]),
    ]
    result = run("decode", "--json", data=resave("\n".join(lines) + "\n"))
    assert (result.status, result.err, result.raws) == (0, "", [V1[0], V2, V1[1]])


def test_a_log_in_a_containers_json_lines(decode):
    fusion = launch("v2", type=2)
    lines = halves(V1[0]) + halves(fusion, "LogFusionKernelErrorInfo:printSqe")
    assert decode([json.dumps({"log": line + "\n", "stream": "out"}) for line in lines]).raws == [
        V1[0],
        fusion,
    ]


def test_two_first_halves_are_not_joined(decode):
    other = sqe.runtime_copy(gen="v1", length=1, wr_cqe=1, **RANGE)
    result = decode([halves(V1[0])[0], *halves(other)])
    assert (result.status, result.raws) == (1, [other])
    assert "line 1: incomplete" in result.err


def test_firmware_ids_tell_the_generation_or_else_it_is_asked_for(decode):
    assert decode(firmware(launch("v2", task_id=70001), 5, 70001, True)).objects[0]["gen"] == "v2"
    unclear = firmware(launch("v1"), 0, 0, True)
    result = decode(unclear)
    assert (result.status, result.out) == (2, "")
    assert "line 1: the generation is ambiguous" in result.err
    assert decode(unclear, "--gen", "950").objects[0]["layout"] == "opaque_v2"


@pytest.mark.parametrize("lost", range(6))
@pytest.mark.parametrize("cut_short", [False, True])
def test_a_lost_line_costs_only_its_own_entry(decode, lost, cut_short):
    lines = [line for raw in V1 for line in halves(raw)]
    lines[lost] = lines[lost][:-4] if cut_short else NOISE
    result = decode(lines)
    assert (result.status, result.raws) == (1, [raw for n, raw in enumerate(V1) if n != lost // 2])
    assert re.findall(r"line (\d+): incomplete", result.err) == [str(1 + (lost if cut_short else lost ^ 1))]


@pytest.mark.parametrize("lost", [1, 8, 16])
def test_a_lost_word_is_named(decode, lost):
    lines = error_dump(V1[0]) + error_dump(V1[1])
    del lines[lost]
    result = decode(lines)
    assert (result.status, result.raws) == (1, [V1[1]])
    assert (
        f"line 1: incomplete SQE: the error dump has 15 of its 16 words, and lacks word {lost - 1}"
        in result.err
    )


def test_failures_without_a_dump_are_explained(decode):
    end = "sqe_type=11(sdma), errType=0x2(x), sqSwStatus=0"
    messages = [
        f"Task run failed, device_id=0, stream_id=5, task_id=17, {end}",
        f"Task run failed, stream_id=5, pos=17, task_sn=70001, {end}.",
        "there is a sdma error, sdma channel is 1, irqStatus=0x0, cqeStatus=0x9 ",
    ]
    result = decode([plog(f"Report:{message}", "ERROR") for message in messages])
    assert result.out == ""
    assert "line 1: a task failed with TRAP: stream_id 5, task_id 17" in result.err
    assert "line 2: a task failed with BUS_ERROR: stream_id 5, task_sn 70001" in result.err
    assert "line 3: an SDMA transfer failed with cqeStatus 0x9 (LINK_ERROR)" in result.err


def test_a_hex_dump_in_a_log_is_not_passed_over_in_silence(decode):
    lines = [*halves(V1[0]), V1[1].hex()]
    assert "line 3: skipped a hex dump" in decode(lines).err
    assert decode(lines, "--format", "hex").raws[-1] == V1[1]


@pytest.mark.parametrize("lines_before", [1000, 9000, 30_000])
@pytest.mark.parametrize(
    "dump",
    [
        lambda raw: [raw.hex()],
        lambda raw: [raw[at : at + 16].hex(" ").upper() for at in range(0, 64, 16)],
        lambda raw: [f"{at:08x}: {raw[at : at + 16].hex(' ', 2)}" for at in range(0, 64, 16)],
        lambda raw: [f"{0x7F12_0000 + at:#x}:\t0x{raw[at : at + 8][::-1].hex()}" for at in range(0, 64, 8)],
    ],
    ids=["plain", "bytes", "xxd", "gdb"],
)
def test_a_hex_dump_far_into_a_log_gets_one_note_too(decode, dump, lines_before):
    chatter = [plog("SendTask:queue has room"), "1693526400 is a time"] * (lines_before // 2)
    assert "hex dump" not in decode([*halves(V1[0]), *chatter]).err
    result = decode([*halves(V1[0]), *chatter, *dump(V1[1]), *chatter, *dump(V1[1])])
    assert result.raws == [V1[0]]
    assert re.findall(r"line (\d+): skipped a hex dump", result.err) == [str(3 + lines_before)]


def test_a_label_cannot_drive_the_terminal(run):
    assert "\x1b" not in run("decode", data="\n".join(halves(V1[0], "PrintSqe:a\x1b[2Jb"))).out


@pytest.mark.parametrize("end", ["\n", " "])
def test_a_long_log_streams_in_constant_memory_with_right_line_numbers(end):
    piece = end.join([*["make: nothing to be done"] * 4000, *halves(V1[0]), ""]).encode()
    stream = io.BytesIO(piece * 200)
    tracemalloc.start()
    found = list(inputs.read(iter(lambda: stream.read(1 << 17), b"")))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    lines = [4001 + 4002 * n if end == "\n" else 1 for n in range(200)]
    assert found == [Found(V1[0], line, gen="v1", label="sdmaTask") for line in lines]
    assert peak < len(piece) * 200 / 8


@pytest.mark.parametrize("chunk", [1, 37, 1000])
def test_where_the_input_is_cut_does_not_matter(chunk, monkeypatch):
    monkeypatch.setattr(inputs, "LONG_LOG_LINE", 1200)
    monkeypatch.setattr(inputs, "MAX_MESSAGE", 600)
    lines = [*halves(V1[0]), NOISE, *error_dump(V1[1]), *firmware(V1[2], 5, 2, True)] * 3
    for end in ("\r\n", ""):
        data = end.join(lines).encode()
        found = inputs.read(data[start : start + chunk] for start in range(0, len(data), chunk))
        assert [entry.raw for entry in found] == V1 * 3
