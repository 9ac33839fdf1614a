import gzip
import itertools
import random
import shutil
import struct
import subprocess

import pytest

from sqekit import sqe
from sqekit.sqe import inputs


def rows(items, count, separator=" ", start=lambda n: "", end=""):
    return "".join(
        f"{start(n)}{separator.join(items[n : n + count])}{end}\n" for n in range(0, len(items), count)
    )


def numbers(raw, code, spec):
    return [format(value, spec) for (value,) in struct.iter_unpack(f"<{code}", raw)]


SPELLINGS = {
    "binary": lambda raw: raw,
    "one run": lambda raw: raw.hex(),
    "0x and a run": lambda raw: rows(["0x" + raw[n : n + 64].hex() for n in range(0, len(raw), 64)], 1),
    "upper-case bytes": lambda raw: rows(numbers(raw, "B", "02X"), 16),
    "colons": lambda raw: raw.hex(":"),
    "dashes": lambda raw: raw.hex("-"),
    "tabs": lambda raw: rows(numbers(raw, "B", "02x"), 32, "\t"),
    "escapes": lambda raw: rows([f"\\x{byte:02x}" for byte in raw], 16, "", lambda n: '"', '"'),
    "python bytes": lambda raw: f"raw = {raw!r}",
    "words": lambda raw: rows(numbers(raw, "I", "08x"), 8),
    "words run together": lambda raw: rows(numbers(raw, "I", "08x"), 16, ""),
    "groups in memory order": lambda raw: rows(raw.hex(" ", 4).split(), 4),
    "0x words, one a line": lambda raw: rows(numbers(raw, "I", "#010x"), 1),
    "0X words": lambda raw: rows(numbers(raw, "I", "#010X"), 4),
    "unpadded words": lambda raw: rows(numbers(raw, "I", "#x"), 4, ", "),
    "unpadded bytes": lambda raw: "{" + ", ".join(numbers(raw, "B", "#x")) + "}",
    "c array": lambda raw: "static const uint32_t sqe[128] = {\n"
    + rows([f"{word}U" for word in numbers(raw, "I", "#010x")], 6, ", ", end=", /* row */")
    + "};\n",
    "labels": lambda raw: rows(numbers(raw, "I", "08x"), 16, start=lambda n: f"slot {n // 16}: "),
    "titles between": lambda raw: rows(numbers(raw, "B", "02x"), 64, start=lambda n: f"\nSQE {n // 64}\n"),
    "comments": lambda raw: rows(numbers(raw, "B", "02x"), 16, " ", lambda n: "# next\n\n", "  // 16 more"),
    "indexed entries": lambda raw: rows(numbers(raw, "I", "08x"), 16, start=lambda n: f"{n // 16 + 8}: "),
    "indexed halves": lambda raw: rows(numbers(raw, "I", "08x"), 8, start=lambda n: f"{n // 8}: "),
    "indexed words": lambda raw: rows(numbers(raw, "I", "#010x"), 1, start=lambda n: f"DW{n % 16}: "),
    "printed words": lambda raw: rows(numbers(raw, "I", "#010x"), 1, start=lambda n: f"sqe[{n % 16}] = "),
    "named words": lambda raw: rows(numbers(raw, "I", "08x"), 1, start=lambda n: f"my_drv: dw{n % 16}="),
    "dmesg": lambda raw: rows(
        numbers(raw, "B", "02x"), 16, " ", lambda n: f"[  12.345678] my sqe: {n:08x}: ", "  ..#.:.=.{...ab.."
    ),
    "indices in brackets": lambda raw: rows(numbers(raw, "B", "02x"), 64, " ", lambda n: f"[{n // 64}] "),
    "short offsets": lambda raw: rows(numbers(raw, "B", "02x"), 16, start=lambda n: f"{n:02x}: "),
    "plus offsets": lambda raw: rows(numbers(raw, "I", "08x"), 4, start=lambda n: f"+{4 * n:03x}  "),
    "csv": lambda raw: "slot,hex\n" + rows(numbers(raw, "B", "02x"), 64, "", lambda n: f"{n // 64 + 10},"),
    "gdb words": lambda raw: "(gdb) x/128xw ring\n"
    + rows(numbers(raw, "I", "#010x"), 4, "\t", lambda n: f"{0x7FFE1000 + 4 * n:#x} <ring<int>+{4 * n}>:\t"),
    "gdb giants": lambda raw: rows(numbers(raw, "Q", "#018x"), 2, "\t", lambda n: f"{0x4040 + 8 * n:#x}:\t"),
    "gdb print": lambda raw: f"$1 = {{{', '.join(numbers(raw[:192], 'I', '#x'))}, 0x0 <repeats 80 times>}}",
    "json": lambda raw: rows(raw.hex(" ", 64).split(), 1, "", lambda n: '{"hex": "', '", "n": 1}'),
}  # fmt: skip

TOOLS = [
    "xxd", "xxd -p", "xxd -e", "xxd -g0", "xxd -g1", "xxd -g4", "xxd -u -c12", "xxd -a", "xxd -d", "xxd -i",
    "hexdump", "hexdump -C", "hexdump -Cv", "od -x", "od -tx4", "od -Ad -tx8",
    "od -Ax -tx1z", "od -An -v -tx1",
]  # fmt: skip


@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
def test_spellings(run, ring, spell):
    result = run("decode", "--json", data=spell(b"".join(ring)))
    assert (result.status, result.raws) == (0, ring)


@pytest.mark.parametrize("tool", TOOLS)
def test_the_output_of_tools(run, ring, tool):
    if not shutil.which(tool.split()[0]):
        pytest.skip(f"needs {tool}")
    # Text in an entry shows in the character column, where it may look like hex.
    ring = [ring[0][:52] + b"ab cd 1234  ", *ring[1:], ring[0][:32] + b"00 11 22 33 4455" * 2]
    dump = subprocess.run(tool.split(), input=b"".join(ring), capture_output=True, check=True).stdout
    for text in (dump, b"\xef\xbb\xbfRing of stream 5\r\n\r\n" + dump.replace(b"\n", b"\r\n")):
        result = run("decode", "--json", data=text)
        assert (result.status, result.raws) == (0, ring)


@pytest.mark.parametrize(
    "prefix",
    ["> ", "10:00:01 ", "[10:00:01] ", "2026-09-01T10:00:00.12Z ", "[  12.345678] ", "\x1b[34m", "\xa0\xa0"],
)
@pytest.mark.parametrize("spelling", ["gdb words", "words", "short offsets", "0x and a run"])
def test_what_comes_before_each_line_is_not_data(run, ring, prefix, spelling):
    lines = SPELLINGS[spelling](b"".join(ring)).splitlines(keepends=True)
    result = run("decode", "--json", data="".join(prefix + line for line in lines))
    assert (result.status, result.raws) == (0, ring)


@pytest.mark.parametrize("spelling", ["upper-case bytes", "words", "indexed halves"])
def test_a_lost_line_shifts_nothing_without_addresses_either(run, ring, spelling):
    entries = [ring[0], ring[1], ring[2], ring[0]]
    lines = SPELLINGS[spelling](b"".join(entries)).splitlines()
    for lost in range(len(lines) // 4, len(lines) // 2):
        result = run("decode", "--json", data="\n".join(lines[:lost] + lines[lost + 1 :]))
        assert (result.status, result.raws) == (1, [entries[0], *entries[2:]])


@pytest.mark.parametrize("spelling", ["gdb words", "upper-case bytes"])
def test_a_dump_that_begins_within_an_entry(run, ring, spelling):
    result = run("decode", "--json", data=SPELLINGS[spelling](b"".join(ring)[16:]))
    assert (result.status, result.raws) == (1, ring[1:])
    assert "48 of 64 bytes" in result.err


def test_a_line_that_was_pasted_twice(run, ring):
    lines = SPELLINGS["gdb words"](b"".join(ring)).splitlines(keepends=True)
    assert run("decode", "--json", data="".join(lines[:3] + lines[2:])).raws == ring


@pytest.mark.parametrize("spelling", ["upper-case bytes", "groups in memory order", "gdb words"])
def test_no_length_is_taken_for_the_start_of_an_entry(run, spelling):
    operations = [(sqe.copy, {"dst": 8}), (sqe.prefetch, {}), (sqe.reduce, {"dst": 8, "kind": 1, "dtype": 0})]
    entries = [
        build(gen=gen, src=0xB, length=length, qos=qos, **more)
        for (build, more), gen, length, qos in itertools.product(
            operations, ["v1", "v2"], [0xF000, 0xFE00, 0xF0_0000, 0xFE_0000], [0, 6]
        )
    ]
    result = run("decode", "--json", data=SPELLINGS[spelling](b"".join(entries)))
    assert (result.status, result.raws) == (0, entries)


@pytest.mark.parametrize("fill", [b"\0", b"\xcd", b"\xff"])
def test_a_binary_ring_of_mostly_unused_slots(run, ring, fill):
    slots = [fill * 64] * 5000 + ring[:1]
    assert run("decode", "--json", data=b"".join(slots)).raws == slots


def test_empty_slots_need_no_generation_unless_there_is_nothing_else(run, ring):
    slots = [ring[0], sqe.copy(gen="v2", src=1, dst=2, length=3), bytes(64)]
    assert run("decode", "--json", data=b"".join(slots)).raws == slots
    assert "the slots are all zeros" in run("decode", data=bytes(128)).err


def test_what_is_inferred_is_said(run, ring):
    result = run("decode", data=SPELLINGS["words"](ring[2] + ring[0]))
    assert "line 1: read as little-endian words" in result.err
    assert "line 1: generation v1 inferred from the entries around it" in result.err


def test_an_unclear_byte_order_is_asked_for(run):
    raw = random.Random(0).randbytes(64)
    text = SPELLINGS["words"](raw)
    result = run("decode", "--gen", "v1", data=text)
    assert (result.status, result.out) == (2, "")
    assert "the byte order is ambiguous" in result.err
    assert run("decode", "--json", "--gen", "v1", "--order", "words", data=text).raws == [raw]
    assert run("decode", "--json", "--gen", "v1", "--order", "bytes", data=text).raws == [bytes.fromhex(text)]


def test_a_notify_alone_or_between_generations_needs_gen(run, ring):
    v2 = sqe.copy(gen="v2", src=1, dst=2, length=3)
    for data in (ring[2], ring[0] + v2 + ring[2]):
        result = run("decode", data=data)
        assert result.status == 2
        assert "Pass --gen" in result.err


@pytest.mark.parametrize("title", ["2026", "2026-09-01", "cafe", "dead beef", "1", "add", "Length: 4096"])
@pytest.mark.parametrize("width", [16, 30, 64])
def test_a_title_that_looks_like_hex_shifts_nothing(run, ring, title, width):
    body = rows(numbers(b"".join(ring), "B", "02x"), width, "")
    assert run("decode", "--json", data=f"{title}\n{body}").raws == ring


def test_a_short_entry_shifts_nothing(run, ring):
    for text in (
        f"{ring[0].hex()}\n{ring[2].hex()[:-8]}\n{ring[1].hex()}\n",
        f"{ring[0].hex()}\n"
        + rows(numbers(ring[2][:48], "B", "02x"), 16)
        + "next:\n"
        + rows(numbers(ring[1], "B", "02x"), 16),
    ):
        result = run("decode", "--json", data=text)
        assert (result.status, result.raws) == (1, ring[:2])
        assert "line 2: incomplete SQE" in result.err


@pytest.mark.parametrize("lost", [4, 5, 7])
def test_after_a_lost_line_addresses_find_the_next_entry(run, ring, lost):
    lines = SPELLINGS["gdb words"](b"".join(ring[:3])).splitlines()[1:]
    del lines[lost]
    result = run("decode", "--json", data="\n".join(lines))
    assert (result.status, result.raws) == (1, [ring[0], ring[2]])


def test_a_mistyped_digit_is_an_error(run, ring):
    result = run("decode", data=SPELLINGS["upper-case bytes"](ring[0]).replace("DE", "DG"))
    assert (result.status, result.out) == (2, "")
    assert "line 2: 'dg' is not hex" in result.err


def test_binary_input_that_ends_early(run, ring):
    result = run("decode", "--json", data=ring[0] + ring[1][:10])
    assert (result.status, result.raws) == (1, ring[:1])
    assert "byte 0x40: incomplete SQE: 10 of 64 bytes" in result.err


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (gzip.compress(bytes(64)), "zcat"),
        (("00" * 64).encode("utf-16"), "UTF-16"),
        (("00" * 64).encode("utf-16-be"), "UTF-16"),
        ("00 " * 16 + "\n*\n", "dump again with -v"),
        ("0000000 0000 0000\n*\n0000100\n", "octal or hex"),
        ("00000000  00 00  |..|\n*\nffffff00\n", "the limit is"),
        ("{0x0 <repeats 999999999 times>}", "more than"),
        ("0000000 000013 000000 000005 000000\n", "octal"),
        ("{0xb, 0x0 <repeats 11 times>...}", "set print elements"),
        ("0x4020 <ring>:\t11\t5\t0\t15728640", "decimal"),
        ("00 " * 65, "65 bytes are more than one SQE"),
    ],
    ids=range(11),
)
def test_what_cannot_be_read_is_named(run, data, message):
    result = run("decode", "--gen", "v1", data=data)
    assert (result.status, result.out) == (2, "")
    assert message in result.err


def test_a_line_past_the_limit_is_refused(run, monkeypatch):
    monkeypatch.setattr(inputs, "MAX_HEX_LINE", 1 << 20)
    assert "longer than the limit of 1 MiB" in run("decode", data="0" * (2 << 20)).err


@pytest.mark.parametrize("data", ["", "nothing to see\n"])
def test_no_record_is_not_success(run, data):
    result = run("decode", data=data)
    assert result.status == 1
    assert "no whole record found" in result.err


def test_other_layouts_and_padded_slots(run):
    slots = b"".join(sqe.LAYOUTS["cqe_v2"].encode(task_id=n, phase=1).ljust(32, b"\0") for n in (7, 8))
    for data in (slots, slots.hex(" ")):
        result = run("decode", "--json", "--layout", "cqe_v2", "--slot-size", 32, data=data)
        assert [item["fields"]["task_id"] for item in result.objects] == [7, 8]
