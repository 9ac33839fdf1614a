"""Each built-in target passes, and would notice a fault in what it tests."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sqekit import driver, fuzz, sqe
from sqekit.device_model import Machine, ffi, profile, wording
from sqekit.dispatch import receiving
from sqekit.fuzz.builtin import BUILTINS, codecs, rings
from sqekit.fuzz.exploration import first_failure
from sqekit.fuzz.schedules import Token
from sqekit.fuzz.targets import Target
from sqekit.sqe import logs, strategies

CODECS = pytest.mark.skipif(bool(BUILTINS["codecs"].lacks()), reason="needs bitstruct and cc")


def test_a_short_campaign_over_all_of_them_finds_nothing(command):
    result = command("run", "all", "--runs", 20, "--json", "-j", 2)
    runs = {target["name"]: target["runs"] for target in json.loads(result.out)["targets"]}
    assert result.status == 0
    assert runs == {name: 20 for name, builtin in BUILTINS.items() if not builtin.lacks()}
    assert [line.split()[0] for line in command("list").out.splitlines()] == list(BUILTINS)


def test_a_target_that_cannot_run_here_is_not_left_out_silently(command, monkeypatch):
    monkeypatch.setenv("PATH", "")
    result = command("run", "all", "--runs", 1, "-j", 1)
    assert (result.status, "codecs is left out, as it needs" in result.err) == (0, True)
    assert command("run", "codecs").status == 2


@CODECS
@pytest.mark.parametrize("name", sqe.LAYOUTS)
@settings(max_examples=10, derandomize=True, database=None, deadline=None)
@given(data=st.data())
def test_five_codecs_agree(name, data):
    record = data.draw(strategies.records(name))
    codecs.compare(record.layout, bytes(record))


def swap_two_members(patch):
    header = codecs.c_header().replace("src_addr_low", "@").replace("src_addr_high", "src_addr_low")
    lines = [
        line for line in header.replace("@", "src_addr_high").splitlines() if "static_assert" not in line
    ]
    patch.setattr(codecs, "c_header", lambda: "\n".join(lines))
    swapped = codecs._compiled.__wrapped__()
    patch.setattr(codecs, "_compiled", lambda: swapped)


def truncate_silently(patch):
    for layout in sqe.LAYOUTS.values():

        def encode(layout=layout, exact=layout.encode, **values):
            return exact(**{name: value & layout.field(name).mask for name, value in values.items()})

        patch.setattr(layout, "encode", encode)


def drop_a_long_puts_last_byte(patch):
    put = driver.Mte.put_nbi
    patch.setattr(driver.Mte, "put_nbi", lambda self, dst, src, n, pe: put(self, dst, src, n - (n > 512), pe))


@pytest.mark.parametrize(
    ("name", "fault", "says"),
    [
        pytest.param("codecs", swap_two_members, "C reads", marks=CODECS),
        pytest.param("codecs", truncate_silently, "does not refuse", marks=CODECS),
        ("logs", lambda patch: patch.setattr(logs, "MAX_OPEN", 1), "gave other SQEs"),
        ("rings", lambda patch: patch.setattr(rings, "broken_rules", lambda *_: []), "disagree"),
        ("kernels", lambda patch: patch.setattr(wording, "worded", None), "TypeError"),
        ("driver-programs", drop_a_long_puts_last_byte, "differs"),
        (
            "dispatch-shapes",
            lambda patch: patch.setattr(receiving.Receiver, "clear_flags", lambda _: None),
            "race",
        ),
    ],
)
def test_a_planted_fault_is_found_shrunk_and_replayed(monkeypatch, name, fault, says):
    search = Target.named(name).open()
    with monkeypatch.context() as patch:
        fault(patch)
        found = first_failure(search, runs=300, seed=0)
        assert isinstance(found, fuzz.Failure)
        failure = search.shrunk(found)
        token = Token.parse(failure.replay)
        assert says in str(failure)
        assert sum(map(bool, token.schedule.numbers)) <= 16
        assert search.replay(token).cause == found.cause
    assert search.replay(token) is None


def test_an_entry_that_publishes_an_empty_slot_is_not_itself_refused(command):
    assert command("replay", "rings", "v1:input:121,0,0,0,0,81,0,0,0,158,154,196:any").status == 0


def test_a_ring_that_rings_its_own_doorbell_is_stopped_by_the_limit():
    def test():
        with Machine(profile("a3", sq_depth=4)) as machine:
            queue = machine.queue(0, 0)
            doorbell = queue.sq_reg_base + machine.profile.doorbell_offset
            for slot in range(4):
                entry = sqe.write_value(gen="v1", addr=doorbell, value=(slot + 2) % 4, size=4, task_id=slot)
                ffi.memmove(ffi.cast("char *", queue.sq_base + 64 * slot), entry, 64)
            ffi.cast("uint32_t *", doorbell)[0] = 1

    with pytest.raises(fuzz.Failure, match="hang"):
        fuzz.explore(test, max_operations=1000)


def test_atheris_grows_a_corpus_and_its_failure_replays(command, monkeypatch):
    pytest.importorskip("atheris")
    assert command("cover", "logs", "--runs", 300, "--out", "kept").status == 0
    assert [path for path in Path("kept/corpus").iterdir() if not path.name.startswith("seed-")]
    plant = "    import sqekit.sqe.logs; sqekit.sqe.logs.MAX_OPEN = 1\n    check ="
    monkeypatch.setattr("sqekit.fuzz.coverage._START", fuzz.coverage._START.replace("    check =", plant))
    monkeypatch.setattr(logs, "MAX_OPEN", 1)
    result = command("cover", "logs", "--runs", 300, "--out", "kept")
    assert (result.status, "gave other SQEs" in result.out) == (1, True)
    (file,) = Path("kept").glob("replay-*.json")
    assert command("replay", file).status == 1


def test_a_missing_extra_is_named(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "atheris", None)
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert "pip install atheris" in command("cover", "logs").err
    assert "pip install distributed" in command("run", "put-signal", "--scheduler", "unused").err


def has_sanitizers():
    probe = "int main(void) __attribute__((no_sanitize_coverage)); int main(void) { return 0; }"
    build = ["gcc", "-Werror", "-fsanitize=address,undefined", "-x", "c", "-", "-o", "probe"]
    return shutil.which("gcc") and not subprocess.run(build, input=probe, text=True, check=False).returncode


SANITIZED = """
import os
from sqekit.device_model import Machine
from sqekit.device_model._core import lib
from sqekit.fuzz.cli import main

print(main(["run", "rings", "kernels", "sdma", "dispatch-batched", "--runs", "15", "-j", "1"]), flush=True)
with Machine() as machine:
    handle = machine.handle
lib.machine_counters(handle if os.fork() and os.wait() else 0)
"""


def test_the_core_is_clean_under_the_sanitizers_which_both_see_a_misuse(command):
    if not has_sanitizers():
        pytest.skip("needs GCC 12 with its sanitizers")
    result = command("sanitize", sys.executable, "-c", SANITIZED)
    assert result.out.count("no failure in 15") == 4
    assert result.status == 1
    assert "heap-use-after-free" in result.err
    assert "member access within null pointer" in result.err
    assert "made 2 report" in result.err
