import json
import os
import select
import subprocess
import sys

import pytest

from sqekit import sqe
from sqekit.sqe import encoding
from sqekit.sqe.header import c_header

RANGE = {"src": 0x1240_0020_0000, "dst": 0x12C0_C040_0000, "length": 4096}


def copies(task_ids, gen="v1"):
    """A ring with these ids, and an empty slot for each None."""
    return b"".join(
        bytes(64) if n is None else sqe.copy(gen=gen, stream_id=5, task_id=n, **RANGE) for n in task_ids
    )


def test_the_table(run, ring):
    heading, copy, _, notify, empty = run("decode", data=b"".join(ring)).out.splitlines()
    assert heading.split() == ["WHERE", "GEN", "LAYOUT", "OPERATION", "STREAM", "TASK", "FIELDS"]
    assert " ".join(copy.split()).startswith(
        "byte 0x0 v1 sdma_v1 SDMA CPY 5 0 length=4096 src_addr=0x124000200000"
    )
    assert "NOTIFY_RECORD 5 2 notify_id=9" in " ".join(notify.split())
    assert " ".join(empty.split()) == "byte 0xc0 all zeros (5 slots)"


def test_every_field_in_full(run, ring):
    lines = [line.split() for line in run("decode", "--full", ring[0].hex()).out.splitlines()]
    assert ["256..319", "src_addr", "0x124000200000"] in lines
    assert ["0..5", "type", "11", "(SDMA)"] in lines


def test_hex_may_be_pasted_as_arguments_around_options(run, ring):
    first, *rest = ring[2].hex(" ").split()
    assert run("decode", first, "--json", "--gen", "A3", *rest).raws == [ring[2]]


def test_vectors_through_decode_and_encode(run, vectors):
    for vector in vectors:
        decoded = run("decode", "--json", "--layout", vector["layout"], vector["hex"])
        assert [(item["layout"], item["fields"]) for item in decoded.objects] == [
            (vector["layout"], vector["fields"])
        ]
        assert run("encode", data=decoded.out) == (0, vector["hex"] + "\n", "")


def test_standard_input_and_a_reader_that_leaves(ring, tmp_path):
    (tmp_path / "ring").write_bytes(ring[0] * 5000)
    command = f"'{sys.executable}' -m sqekit.sqe decode --json --gen v1 < ring | head -1"
    done = subprocess.run(command, shell=True, cwd=tmp_path, capture_output=True, check=True)
    assert (json.loads(done.stdout)["hex"], done.stderr) == (ring[0].hex(), b"")


@pytest.mark.parametrize(
    ("redirection", "message"),
    [("<&-", "input is closed"), ("< ring >&-", "output is closed"), ("< ring > /dev/full", "No space")],
)
def test_a_standard_stream_that_fails(ring, tmp_path, redirection, message):
    if "full" in redirection and not os.path.exists("/dev/full"):
        pytest.skip("needs /dev/full")
    (tmp_path / "ring").write_bytes(ring[0])
    command = f"PYTHONUNBUFFERED= '{sys.executable}' -m sqekit.sqe decode {redirection}"
    done = subprocess.run(command, shell=True, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 2
    assert message in done.stderr.splitlines()[-1]


def test_a_live_log_is_answered_before_it_ends(ring):
    start = "[DEBUG] RUNTIME(1,a):0 [a.cc:1] 2 PrintSqe:sdmaTask: "
    with subprocess.Popen(
        [sys.executable, "-m", "sqekit.sqe", "decode", "--json"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as process:
        for half in (ring[0][:32], ring[0][32:]):
            process.stdin.write(f"{start}{' '.join(reversed(half[::-1].hex(' ', 4).split()))}\n".encode())
        process.stdin.flush()
        assert select.select([process.stdout], [], [], 60)[0]
        assert json.loads(process.stdout.readline())["hex"] == ring[0].hex()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("decode face", "face: No such file"),
        ("decode --slot-size 128 ring", "needs --layout"),
        ("decode --layout cqe_v1 --gen v2 ring", "not a v2 layout"),
        ("diff - -", "only one of the two"),
        ("lint --head 1 --tail 9 ring", "not within the 8 slots"),
        ("lint --head 6 --tail 1 --depth 2048 ring", "not within the 8 slots"),
    ],
)
def test_options_that_cannot_be_met(run, ring, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "ring").write_bytes(b"".join(ring))
    result = run(*arguments.split())
    assert (result.status, result.out) == (2, "")
    assert message in result.err


def test_a_missing_file_does_not_stop_the_others(run, ring):
    result = run("decode", "--json", "no-such.log", data=ring[0])
    assert (result.status, result.raws) == (2, ring[:1])
    assert "no-such.log: No such file" in result.err


def test_encode_by_layout_or_by_operation(run):
    by_layout = run("encode", "rt_memcpy_v1", "type=sdma", "opcode=add_fp16", "src_addr=0x1_0000_0000").out
    assert by_layout == sqe.LAYOUTS["rt_memcpy_v1"].encode(type=11, opcode=0x61, src_addr_high=1).hex() + "\n"
    by_operation = run("encode", "copy", "--gen", "950", "src=0x10", "dst=32", "length=8").out
    assert by_operation == sqe.copy(gen="v2", src=16, dst=32, length=8).hex() + "\n"


@pytest.mark.parametrize("spelling", ["hex", "words", "c", "binary"])
def test_what_encode_writes_decode_reads(run, ring, spelling, tmp_path):
    pretty = json.dumps(run("decode", "--json", data=b"".join(ring)).objects, indent=2)
    assert run("encode", "--to", spelling, "-o", tmp_path / "out", data=pretty).status == 0
    assert run("decode", "--json", tmp_path / "out").raws == ring


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("sdma_v1 qos=16", "qos=16 does not fit in 4 bits"),
        ("sdma_v1 lenght=1", "did you mean length"),
        ("sdma_v1 length", "expected field=value"),
        ("sdma_v1 length=1 length=2", "given twice"),
        ("sdma_v1 length=0100", "ambiguous"),
        ("sdma_v1 length=4k", "length must be an integer"),
        ("sdma_v1 type=smda", "did you mean sdma"),
        ("sdma_v1 --gen v2", "not a v2 layout"),
        ("copy src=1 dst=2 length=3", "needs --gen"),
        ("copy --gen v1 src=1", "'dst' and 'length'"),
        ("cpy src=1", "did you mean copy"),
        ("type=11 length=4", "name a layout or an operation first"),
        ("missing.json", "No such file"),
    ],
)
def test_encode_names_the_mistake(run, arguments, message):
    result = run("encode", *arguments.split())
    assert (result.status, result.out) == (2, "")
    assert message in result.err


def test_json_numbers_as_other_tools_write_them(run):
    item = {"layout": "channel_info", "fields": {"sq_base": "0x1000", "sq_depth": 2048.0, "sq_id": "7"}}
    expected = sqe.LAYOUTS["channel_info"].encode(sq_base=0x1000, sq_depth=2048, sq_id=7)
    assert run("encode", data=json.dumps(item)).out == expected.hex() + "\n"
    item["fields"]["sq_base"] = float(2**60 + 1)
    assert "sq_base must be an integer" in run("encode", data=json.dumps(item)).err


@pytest.mark.parametrize("indent", [None, 1])
def test_json_is_read_in_blocks(run, ring, monkeypatch, indent):
    monkeypatch.setattr(encoding, "JSON_BLOCK", 50)
    text = "\n".join(
        json.dumps(item, indent=indent) for item in run("decode", "--json", data=b"".join(ring)).objects
    )
    assert run("encode", data=text).out.split() == [raw.hex() for raw in ring]
    assert f"line {len(text.splitlines())}: not JSON" in run("encode", data=text[:-1] + "]").err
    assert "not JSON" in run("encode", data=text[:-1]).err


def test_edited_json_is_encoded_from_its_fields_with_a_note(run, ring):
    result = run(
        "encode", data=run("decode", "--json", data=ring[0]).out.replace('"length": 4096', '"length": 1')
    )
    assert sqe.decode(bytes.fromhex(result.out), gen="v1").length == 1
    assert "disagrees with hex" in result.err


@pytest.mark.parametrize(
    "bad", ['{"layout": "sdma_v1", "fields": {"qos": 16}}', "{oops", "5", "[" * 100_000], ids=range(4)
)
def test_bad_json_leaves_the_output_file_alone(run, tmp_path, bad):
    (tmp_path / "out").write_text("earlier")
    result = run("encode", "-o", tmp_path / "out", data='{"layout": "sdma_v1", "fields": {}}\n' + bad)
    assert (result.status, (tmp_path / "out").read_text()) == (2, "earlier")
    assert "line 2" in result.err


def test_diff(run, ring):
    assert run("diff", ring[0].hex(), data=ring[0])[:2] == (0, "")
    for result in (
        run("diff", ring[0].hex(), "--gen", "v1", ring[1].hex()),
        run("diff", data=ring[0] + ring[1]),
    ):
        assert result.status == 1
        assert [line.split()[1:] for line in result.out.strip().splitlines()[1:3]] == [
            ["task_id", "0", "1"],
            ["length", "4096", "77"],
        ]
    assert "byte 0x40: only in the second input" in run("diff", ring[0].hex(), data=ring[0] * 2).out


def test_diff_shows_every_changed_bit(run, ring):
    word = int.from_bytes(ring[0], "little")
    changed = b"".join((word ^ 1 << bit).to_bytes(64, "little") for bit in range(512))
    tables = run("diff", "--gen", "v1", (ring[0] * 512).hex(), data=changed).out.strip().split("\n\n")
    assert len(tables) == 512
    assert all("\n" in table for table in tables)


def test_layout_and_header(run):
    assert all(name in run("layout").out for name in [*sqe.LAYOUTS, *sqe.ENUMS])
    assert run("layout", "cmo_opcode").out.split()[:3] == ["6", "0x6", "PREFETCH"]
    assert "did you mean" in run("layout", "sdma").err
    assert run("header").out == c_header()
    for name, layout in sqe.LAYOUTS.items():
        words = [line for line in run("layout", name).out.splitlines() if line.endswith("|")]
        assert [len(word) for word in words] == [103] * (layout.size // 4)


@pytest.mark.parametrize(
    ("task_ids", "options", "expected"),
    [
        ([0, 1, 2, None, None], "", []),
        ([None, None, 0, 1, None], "", []),
        ([65530, 65531, None, None, None, None, 0, 1], "", []),
        ([0, 1, 2, 3, 0, 1], "--depth 4", []),
        ([0, 1, 7, 3], "", [(2, "task-id")]),
        ([0, 1, 2, 0, 1, 2, 3], "", [(3, "task-id")]),
        ([8, 9, 2, 3, 4, 5, 6, 7], "", [(0, "task-id")]),
        ([1, 2, 3], "--initial-head 0", [(0, "task-id")]),
        ([0, 1, None, 3, None], "", [(2, "empty-slot")]),
        ([0, 1, None, 3], "", [(2, "empty-slot")]),
        ([None, None], "", [(0, "empty-slot")]),
        ([0, 1, None, None], "--head 1 --tail 3", [(2, "empty-slot")]),
        ([0, 9, None, 3], "--head 3 --tail 1", []),
    ],
)
def test_lint_on_a_ring(run, task_ids, options, expected):
    result = run("lint", "--json", "--gen", "v1", *options.split(), data=copies(task_ids))
    assert [(finding["entry"], finding["rule"]) for finding in result.objects] == expected
    assert result.status == bool(expected)


def test_lint_explains_and_sums_up(run):
    stale = sqe.notify_record(gen="v1", notify_id=1, stream_id=5, task_id=2)[:16] + copies([0])[16:]
    data = copies([0], "v2") + copies([1]) + stale
    assert "mixes generations" in run("lint", data=data[:128]).err
    first, second, summary = run("lint", "--gen", "v2", data=data).out.splitlines()
    assert "byte 0x40 (entry 1): invalid: this is a v1 entry in a v2 queue" in first
    assert "suspect: the notify has stale bytes" in second
    assert summary.endswith("3 entries: 1 invalid, 1 suspect")


def test_lint_finds_an_entry_of_another_stream(run):
    data = copies([0, 1]) + sqe.copy(gen="v1", stream_id=6, task_id=2, **RANGE)
    assert [finding["rule"] for finding in run("lint", "--json", data=data).objects] == ["stream-id"]


def test_lint_is_quiet_on_the_runtimes_own_ring(run):
    launch = sqe.LAYOUTS["rt_memcpy_v1"].encode(type=0, kernel_credit=254, rt_streamid=5, task_id=2049)
    data = launch + b"".join(sqe.runtime_copy(gen="v1", stream_id=5, task_id=n, **RANGE) for n in (2, 3))
    result = run("lint", data=data)
    assert result.status == 0
    assert result.out.splitlines()[0].endswith(
        "0 invalid, 0 suspect, 1 valid but not modelled (--all lists them)"
    )
    assert "task ids are not checked" in result.err
