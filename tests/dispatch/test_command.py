"""sqe-dispatch, from its arguments to its exit status and files."""

import html
import io
import json
import re
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from moe_cases import BFLOAT16, make_call
from traces import read_trace

from sqekit import dispatch
from sqekit.device_model import Core
from sqekit.device_model.timeline.usage import Spans
from sqekit.dispatch import charts, cli, receiving

GRANITE = Path(__file__).parents[2] / "examples" / "data" / "granite-layer12.npz"


@pytest.fixture
def command(capsys):
    def run(*arguments):
        status = cli.main([str(argument) for argument in arguments])
        return status, "".join(capsys.readouterr())

    return run


@pytest.fixture
def saved(tmp_path):
    def save(call=None, **changes):
        arrays = dict(call or make_call())
        arrays["x"] = arrays.pop("xs")
        np.savez(tmp_path / "in.npz", **{k: v for k, v in (arrays | changes).items() if v is not None})
        return tmp_path / "in.npz"

    return save


def test_files_are_written_though_nobody_reads_the_summary(tmp_path):
    arguments = [sys.executable, "-m", cli.__name__, GRANITE, "--out", tmp_path / "out.npz"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
    assert (process.returncode, (tmp_path / "out.npz").exists()) == (0, True)


def test_ctrl_c_ends_it_without_a_traceback(command, monkeypatch):
    monkeypatch.setattr(Core, "copy", lambda *_, **__: signal.raise_signal(signal.SIGINT))
    assert command(GRANITE, "--profile", "A3") == (130, "")


def test_granite(command):
    status, text = command(GRANITE)
    assert status == 0
    assert "4 ranks x 32 tokens, hidden 1024, float16, top-8 of 32 experts" in text
    assert "2 to 69 tokens per expert" in text
    assert "2.0 MiB in 1,024 rows" in text
    assert " 0 SQEs" in text
    assert re.search(
        r"time     about [\d.]+ µs \(assumed: 0 of its 9 cost parameters are measured on a5", text
    )
    assert re.search(
        r"busy     S .* MTE3 \d+/\d+%, link \d+/\d+%, port \d+/\d+% \(mean/most, assumed\)", text
    )
    assert "advice" not in text
    assert "bit-exact against the reference; no hazard" in text


def test_granite_through_the_rings(command):
    status, text = command(GRANITE, "--comm-alg", "sdma_only")
    assert status == 0
    assert "SDMA 2.0 MiB" in text
    assert "advice   small-sdma: an SDMA transfer of 2.0 KiB is under 16 KiB (1,024 times)" in text


def test_preset(command):
    status, text = command("--preset", "deepseek-v3", "--ranks", 2, "--quant-mode", 2, "--no-check")
    assert status == 0
    assert "2 ranks x 128 tokens, hidden 7168, bfloat16 to int8 (quant_mode 2), top-8 of 256 experts" in text
    assert "ordering not checked" in text
    assert "µs" not in text


def test_compare_shows_both_loops(command):
    status, text = command(GRANITE, "--compare", "--cores", 2)
    table = {line[:12].strip(): line[12:].replace(",", "").split() for line in text.splitlines()}
    assert (status, table["receive loop"]) == (0, ["batched", "per_fragment"])
    assert int(table["batches"][0]) < 100 < int(table["batches"][1])


def test_a_skewed_dispatch_is_faster_on_the_double_plane_than_by_mte_alone(command):
    status, text = command("--preset", "skewed", "--ranks", 4, "--comm-alg", "double_plane", "--compare")
    table = {line[:12].strip(): re.split("  +", line[12:].strip()) for line in text.splitlines()}
    assert (status, table["engines"]) == (0, ["double_plane", "sdma_only", "mte_only"])
    both, sdma, mte = (int(cell.replace(",", "")) for cell in table["SQEs"])
    assert 0 == mte < both < sdma
    both, _, mte = (float(cell.removesuffix(" µs (assumed)")) for cell in table["time"])
    assert both < mte


def page_parts(path):
    """What a reader sees, and the charts' data."""
    markup, _, scripts = path.read_text(encoding="utf-8").partition(
        '<script type="application/json" id="figures">'
    )
    return markup, json.loads(scripts.partition("</script>")[0])


def test_report_and_trace(command, tmp_path):
    source = tmp_path / "<img src=x onerror=alert(1)> {{ 6 * 7 }} & é.npz"
    source.write_bytes(GRANITE.read_bytes())
    status, _ = command(
        source, "--cores", 4, "--report", tmp_path / "run.html", "--trace", tmp_path / "trace"
    )
    markup, figures = page_parts(tmp_path / "run.html")
    assert status == 0
    assert f"<h1>{html.escape(source.name)} " in markup
    assert not re.search("<(img|link|script|iframe)|https?:", markup)
    expert_ids = np.load(GRANITE)["expert_ids"]
    assert figures["load"]["data"][0]["y"] == np.bincount(expert_ids.ravel()).tolist()
    # A row travels as five blocks of 512 bytes, and each of a rank's 8 experts gets a count slot.
    rows = np.array([np.bincount(ids.ravel() // 8) for ids in expert_ids])
    kibibytes = np.where(np.eye(4), np.nan, rows * 2.5 + 8 * 32 / 1024)
    np.testing.assert_array_equal(np.array(figures["traffic"]["data"][0]["z"], float), kibibytes)
    end = max(one.end for one in read_trace(tmp_path / "trace").slices)
    assert figures["cores"]["layout"]["xaxis"]["range"][1] == pytest.approx(end / 1000, abs=0.001)
    assert [len(band["z"]) for band in figures["overview"]["data"]] == [4] * 4


@pytest.mark.parametrize(
    ("changes", "rows", "holders"),
    [
        ({"x_active_mask": np.zeros((4, 4), bool)}, 0, {0, 1, 2, 3}),
        ({"shared_expert_rank_num": 2}, 32, {2, 3}),
        ({"elastic_info": np.array([1, 2, 0, 4, -1, 0, -1, 1, 1, 3, -1, -1], np.int32)}, 16, {1, 3}),
    ],
)
def test_reports_of_unusual_calls(command, saved, tmp_path, changes, rows, holders):
    call = make_call(batch=[4] * 4, experts=4) | {"moe_expert_num": 8}
    assert command(saved(call, **changes), "--cores", 2, "--report", tmp_path / "run.html")[0] == 0
    (bars,) = page_parts(tmp_path / "run.html")[1]["load"]["data"]
    assert (sum(bars["y"]), set(bars["customdata"])) == (rows, holders)


def test_occupancy_counts_parts_of_a_stretch():
    spans = Spans(
        pe=np.array([0, 0, 1]), number=None, start=np.array([5, 12, 30]), end=np.array([25, 14, 40])
    )
    np.testing.assert_allclose(
        charts.occupancy(spans, 2, 40, 4), [[0.5, 1.2, 0.5, 0], [0, 0, 0, 1]], atol=1e-9
    )


def test_out_holds_each_ranks_outputs(command, saved, tmp_path):
    call = make_call(
        dtype=BFLOAT16, weighted=True, quant_mode=4, y_dtype="e4m3", x_active_mask=np.ones((2, 4), bool)
    )
    assert command(saved(call), "--out", tmp_path / "out.npz")[0] == 0
    with np.load(tmp_path / "out.npz") as out:
        assert (out["version"], out["ep_world_size"], out["expand_x_dtype"]) == (1, 2, "e4m3")
        assert out["expand_x_0"].dtype == out["dynamic_scales_0"].dtype == np.uint8
        for rank, output in enumerate(dispatch.reference.dispatch(**call)):
            for name, array in output.arrays().items():
                assert out[f"{name}_{rank}"].tobytes() == array.tobytes()


def test_a_failed_write_keeps_the_old_file_and_leaves_no_other(command, saved, tmp_path, monkeypatch):
    def fill_the_disk(stream, **arrays):
        stream.write(b"half")
        raise OSError(28, "No space left on device")

    source, out = saved(), tmp_path / "out.npz"
    out.write_bytes(b"old")
    monkeypatch.setattr(np, "savez", fill_the_disk)
    status, text = command(source, "--out", out)
    assert (status, out.read_bytes(), set(tmp_path.iterdir())) == (2, b"old", {source, out})
    assert "No space left" in text


def test_a_mismatch_fails_and_saves_nothing(command, saved, tmp_path, monkeypatch):
    copy_out = receiving.Receiver.copy_out
    monkeypatch.setattr(
        receiving.Receiver, "copy_out", lambda self, local, *rest: copy_out(self, local + 2, *rest)
    )
    status, text = command(saved(), "--no-check", "--out", tmp_path / "out.npz")
    assert (status, (tmp_path / "out.npz").exists()) == (1, False)
    assert "MISMATCH" in text
    assert "rank 0: expand_x differs" in text


def test_a_hazard_fails_and_is_in_the_report_and_the_trace(command, saved, tmp_path, monkeypatch):
    sync = Core.sync
    monkeypatch.setattr(Core, "sync", lambda core, event, id=0: event == "MTE2_MTE3" or sync(core, event, id))
    status, text = command(saved(), "--report", tmp_path / "run.html", "--trace", tmp_path / "trace")
    markup, figures = page_parts(tmp_path / "run.html")
    assert status == 1
    assert read_trace(tmp_path / "trace").named("error: race")
    assert markup.index('<pre class="error">error: race') < markup.index("Traffic between ranks")
    assert figures["overview"]["layout"]["shapes"]
    assert "race" in text
    assert "verdict  HAZARD" in text


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"expert_ids": None}, "missing expert_ids; it holds moe_expert_num, x"),
        ({"expert_scale": np.ones(3)}, "unknown key 'expert_scale'; did you mean 'expert_scales'?"),
        ({"x": np.zeros((4, 1024), np.float16)}, "x has shape (4, 1024); expected (ranks, tokens, hidden)"),
        ({"x": np.zeros((2, 4, 1024), np.float32)}, "is float32; allowed: float16, bfloat16"),
        ({"x": np.zeros((2, 4, 1024), "V1")}, "name their type with x_dtype"),
        ({"x": np.array([{}, []], object)}, "x holds pickled Python objects"),
        ({"expert_ids": np.zeros((3, 4, 2), int)}, "expert_ids has 3 entries"),
        ({"expert_ids": np.full((2, 4, 2), "a")}, "expected integers"),
        ({"expert_scales": np.float32(1)}, "expert_scales must hold one tensor for each of the 2 ranks"),
        ({"moe_expert_num": [4, 4]}, "moe_expert_num is int64 of shape (2,); expected one integer"),
        ({"y_dtype": 3}, "expected one string"),
    ],
)
def test_wrong_contents(command, saved, changes, message):
    status, text = command(saved(**changes))
    assert status == 2
    assert message in text


def test_damaged_files(command, saved, tmp_path):
    path = saved(make_call(batch=1, hidden=8))
    whole, random = path.read_bytes(), np.random.default_rng(0)
    np.save(single := io.BytesIO(), np.zeros(3))
    for content in (b"", b"x,expert_ids\n", single.getvalue(), whole[:-30]):
        path.write_bytes(content)
        assert command(path) == (
            2,
            f"sqe-dispatch: error: {path} is not an .npz file, or is damaged: File is not a zip file\n",
        )
    for position in range(len(whole)):
        path.write_bytes(
            whole[:position] + bytes([whole[position] ^ random.integers(1, 256)]) + whole[position + 1 :]
        )
        assert command(path)[0] == 2  # if the damage is harmless, the hidden size is refused


def test_a_header_that_claims_a_huge_array(command, saved):
    path = saved(x=None)
    with zipfile.ZipFile(path, "a") as archive, archive.open("x.npy", "w") as member:
        np.lib.format.write_array_header_1_0(
            member, {"descr": "<f2", "fortran_order": False, "shape": (2, 10**12, 8)}
        )
    status, text = command(path)
    assert status == 2
    assert "x claims 32000000000000 bytes" in text


def test_wrong_options(command, saved, tmp_path):
    source = saved()
    for arguments, message in [
        ([tmp_path / "none.npz"], "No such file"),
        ([tmp_path], "Is a directory"),
        ([source, "--ranks", 4], "--ranks goes with --preset"),
        ([source, "--out", source], "would overwrite the input"),
        ([source, "--out", tmp_path / "none" / "out.npz"], "No such file or directory"),
        ([source, "--trace", source], "would overwrite the input"),
        ([source, "--report", tmp_path], "Is a directory"),
        (
            [source, "--report", tmp_path / "a", "--trace", tmp_path / "a"],
            "--trace and --report name the same",
        ),
        ([source, "--trace", tmp_path / "a", "--no-check"], "--trace cannot go with --no-check"),
        ([source, "--window-bytes", 1000], "the window has 1000 bytes"),
        (["--preset", "deepseek-v3", "--ranks", 3], "a multiple of the 3 routed ranks"),
    ]:
        status, text = command(*arguments)
        assert status == 2
        assert message in text
