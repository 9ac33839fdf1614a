"""`sqe-fuzz run`, `resume` and `replay`, with real worker processes."""

import gzip
import json
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

DATA = Path(__file__).parent / "data"
EXAMPLES = Path(__file__).parents[2] / "examples"
SQE_FUZZ = [sys.executable, "-m", "sqekit.fuzz"]
TWO_CAUSES = """
    assert order != [0, 1, 0, 1]
    assert order != [1, 0, 0, 1]
"""


def findings(text):
    """What must not depend on where, or in how many sittings, a campaign ran."""
    return [(target["done"], target["causes"]) for target in json.loads(text)["targets"]]


def test_a_pass_gives_an_account_and_leaves_nothing_behind(command, racers):
    result = command("run", racers("print('noise')"), "put-signal", "--runs", 30)
    assert (result.status, result.err) == (0, "")
    assert [line.partition(" of seed")[0] for line in result.out.splitlines()] == [
        "racers.py:test: no failure in 30 schedules",
        "put-signal: no failure in 30 schedules",
    ]
    assert os.listdir(".sqe-fuzz") == [".gitignore"]


def test_each_cause_is_told_once_and_both_of_its_commands_replay_in_another_process(command, racers):
    result = command("run", racers(TWO_CAUSES, "it's mine.py"), "--runs", 200)
    assert result.status == 1
    assert result.out.count("The steps that matter") == 2
    assert result.out.endswith("of 200 schedules FAILED, from 2 causes\n")
    by_token, by_file = [
        shlex.split(line)[1:] for line in result.out.splitlines() if "sqe-fuzz replay" in line
    ][:2]
    elsewhere = subprocess.run([*SQE_FUZZ, *by_token], text=True, capture_output=True, check=False)
    assert (elsewhere.returncode, elsewhere.stdout) == command(*by_file)[:2]
    assert elsewhere.returncode == 1
    assert elsewhere.stdout.partition("\n")[2] in result.out


def test_the_results_do_not_depend_on_workers_or_on_a_pause(command, racers):
    run = "run", racers(TWO_CAUSES), "--seed", 5, "--json"
    alone = command(*run, "--runs", 300, "--workers", 1).out
    assert findings(command(*run, "--runs", 300, "--workers", 3).out) == findings(alone)
    command(*run, "--runs", 9, "--out", "kept", "--workers", 1)
    assert findings(command("resume", "kept", "--runs", 300, "--json").out) == findings(alone)
    ((done, causes),) = findings(alone)
    assert done == [[0, 300]]
    assert [(cause["shrunk"], cause["count"] > 1) for cause in causes] == [(True, True)] * 2


def test_the_same_seed_finds_the_same_failures_on_dask(command, racers):
    distributed = pytest.importorskip("distributed")
    dies_once = "if order == [1, 0, 1, 0] and not os.path.exists(__file__ + '.died'):\n"
    dies_once += "    open(__file__ + '.died', 'w').close(); os.kill(os.getpid(), signal.SIGKILL)\n"
    run = "run", racers(dies_once + TWO_CAUSES.replace("    ", "")), "put-signal", "--runs", 300, "--json"
    local_only = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": "127.0.0.1:0"}
    local_only |= {"scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"}}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=2, **local_only) as cluster:
        assert cluster.scheduler_address.startswith("tcp://127.0.0.1:")
        remote = command(*run, "--scheduler", cluster.scheduler_address)
    assert remote.status == 1
    assert Path("racers.py.died").exists()
    assert findings(remote.out) == findings(command(*run).out)


def test_a_malformed_dask_address_is_refused(command):
    pytest.importorskip("distributed")
    result = command("run", "put-signal", "--scheduler", "nonsense://")
    assert (result.status, "unknown address scheme" in result.err) == (2, True)


def test_a_time_budget_ends_the_campaign_and_is_shared(command, racers):
    results = json.loads(command("run", racers(), "put-signal", "--time", "1.5s", "-j", 2, "--json").out)
    assert results["seconds"] >= results["time_budget"] == 1.5
    assert results["run_budget"] is None
    assert all(target["runs"] for target in results["targets"])


def test_fail_fast_stops_at_a_shrunk_failure(command, racers):
    ((done, (cause,)),) = findings(
        command("run", racers("assert order[0] == 0"), "-x", "-j", 1, "--json").out
    )
    assert done == [[0, cause["first_run"] + 1]]
    assert cause["shrunk"]


def test_an_exhaustive_campaign_says_whether_it_was_complete(command):
    cut = command(
        "run", f"{EXAMPLES}/fuzz_planted_bugs.py:both_back_off", "--exhaustive", "--runs", 6, "--out", "kept"
    )
    assert (cut.status, "NOT complete" in cut.out) == (0, True)
    whole = command("resume", "kept", "--runs", 100_000)
    assert whole.status == 1
    assert whole.out.endswith("FAILED, from 1 cause; the search was complete\n")


def test_resuming_an_exhaustive_search_with_no_time_left_keeps_its_account(command):
    test = f"{EXAMPLES}/fuzz_planted_bugs.py:both_back_off"
    cut = command("run", test, "--exhaustive", "--runs", 6, "--out", "kept")
    assert command("resume", "kept", "--time", "0.001s") == cut


@pytest.mark.parametrize("conftest", [True, False], ids=["beside a conftest", "in the current folder"])
def test_a_test_imports_its_projects_modules(command, monkeypatch, conftest):
    Path("project/tests").mkdir(parents=True)
    Path("project/my_driver.py").write_text("def kernel(core): core.fence()")
    Path("project/tests/test_it.py").write_text(
        "from my_driver import kernel\ndef test(sqe_world): sqe_world.launch(kernel)"
    )
    target = Path("project/tests/test_it.py:test").absolute()
    if conftest:
        Path("project/conftest.py").touch()
    else:
        monkeypatch.chdir("project")
    assert command("run", target, "--runs", 5, "-j", 1).status == 0


def test_tests_in_two_folders_each_get_their_own_driver(command):
    for folder, body in {"good": "core.fence()", "bad": "core.load(core.ub, 4)"}.items():
        Path(folder).mkdir()
        Path(folder, "my_driver.py").write_text(f"def kernel(core): {body}")
        Path(folder, "it.py").write_text(
            "import my_driver\ndef test(sqe_world): sqe_world.launch(my_driver.kernel)"
        )
    result = command("run", "good/it.py:test", "bad/it.py:test", "--runs", 5, "-j", 1, "--json")
    assert [len(causes) for _, causes in findings(result.out)] == [0, 1]


@pytest.mark.parametrize(("kernel", "status"), [("core.load(core.ub, 4)", 0), ("core.fence()", 1)])
def test_a_finding_that_the_world_marker_expects_must_occur(command, kernel, status):
    Path("mine.py").write_text(
        "import pytest\n@pytest.mark.sqe_world(expect='uninitialized')\n"
        f"def test(sqe_world): sqe_world.launch(lambda core: {kernel})"
    )
    result = command("run", "mine.py:test", "--runs", 5, "-j", 1)
    assert (result.status, "did not occur: uninitialized" in result.out) == (status, status == 1)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_nothing_found_is_lost_when_the_campaign_is_stopped(command, racers, how):
    run = ["run", racers(TWO_CAUSES), "--out", "kept", "--time", "1h", "-j", "1"]
    with subprocess.Popen(
        [*SQE_FUZZ, *run], stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        told = [process.stderr.readline().split(": ")[1].strip() for _ in range(2)]
        os.killpg(process.pid, how)  # as a terminal does, to the workers too
        rest = process.stderr.read()
    if how != signal.SIGKILL:
        assert (process.returncode, rest) == (
            130,
            "sqe-fuzz: interrupted; go on with: sqe-fuzz resume kept\n",
        )
    ((done, causes),) = findings(Path("kept/campaign.json").read_text())
    assert [cause["failure"]["cause"] for cause in causes] == told
    assert [command("replay", path).status for path in Path("kept").glob("replay-*.json")] == [1, 1]
    whole = "--runs", done[-1][1] + 50, "--json", "-j", 1
    assert findings(command("resume", "kept", *whole).out) == findings(command("run", run[1], *whole).out)


def test_a_killed_worker_is_replaced_and_its_runs_are_made_again(command, racers):
    target = racers("""
        if order == [1, 0, 1, 0] and not os.path.exists("died"):
            open("died", "w").close()
            os.kill(os.getpid(), signal.SIGKILL)
    """)
    result = command("run", target, "--runs", 200, "--json")
    assert Path("died").exists()
    assert (result.status, findings(result.out)) == (0, [([[0, 200]], [])])


def test_a_run_that_always_kills_its_worker_is_a_crash_that_replays(command, racers):
    result = command("run", racers("order == [0, 1, 0, 1] and os._exit(9)"), "--json", "-j", 1)
    ((_, (cause,)),) = findings(result.out)
    assert result.status == 1
    assert cause["failure"]["findings"][0]["summary"] == "the process ended with exit status 9"
    replay = [*SQE_FUZZ, "replay", "racers.py:test", cause["failure"]["replay"]]
    assert subprocess.run(replay, check=False).returncode == 9


def test_a_run_that_never_ends_does_not_hold_up_a_timed_campaign(command, racers, monkeypatch):
    monkeypatch.setattr("sqekit.fuzz.campaign._LEAST_OVERTIME_SECONDS", 0)
    result = command("run", racers("time.sleep(3600)"), "--time", "0.2", "-j", 1)
    assert result.status == 2
    assert "runs 0 to 0 had not ended" in result.err


def test_junit_keeps_a_message_as_text(command, racers):
    target = racers("assert order[0] == 0, '<b>&\"]]>\\x1b\\x00 \\u00e9'")
    command("run", target, "put-signal", "--runs", 10, "--junit", "reports/junit.xml")
    (suite,) = ElementTree.parse("reports/junit.xml").getroot()
    assert (suite.get("tests"), suite.get("failures"), suite.get("errors")) == ("2", "1", "0")
    failure = suite.find("testcase/failure")
    assert failure.get("message") == 'AssertionError: <b>&"]]>\\x1b\\x00 \u00e9'
    assert "sqe-fuzz replay racers.py:test v1:" in failure.text


def test_a_message_that_the_terminal_cannot_show_is_escaped(command, racers):
    run = [*SQE_FUZZ, "run", racers("assert False, '\\u4e32'"), "-x", "-j", "1"]
    done = subprocess.run(
        run, env=os.environ | {"PYTHONIOENCODING": "ascii"}, capture_output=True, check=False
    )
    assert b"AssertionError: \\u4e32" in done.stdout


def test_a_test_that_is_not_deterministic_is_an_error_in_junit_too(command, racers):
    target = racers("""
        globals()["calls"] = globals().get("calls", 0) + 1
        driver.open().launch(id, cores=calls)
    """)
    result = command("run", target, "-j", 1, "--junit", "junit.xml")
    assert result.status == 2
    assert "racers.py:test: the test is not deterministic" in result.err
    assert ElementTree.parse("junit.xml").getroot()[0].get("errors") == "1"


def test_a_pytest_style_test_gets_its_world_its_markers_and_its_package(command):
    Path("pack").mkdir()
    Path("pack/__init__.py").write_text("PES = 3")
    Path("pack/queue.py").write_text(
        "import pytest\nfrom . import PES\n"
        "@pytest.mark.sqe_world('a5', pes=PES, expect='uninitialized')\n"
        "def test(sqe_world):\n"
        "    assert (sqe_world.profile.name, sqe_world.pes) == ('a5', 3)\n"
        "    sqe_world.launch(lambda core: core.load(core.ub, 4))\n"
    )
    assert command("run", "pack/queue.py::test", "--runs", 8, "-j", 1).status == 0


def test_a_trace_is_written_for_the_failure(command, racers):
    target = racers("assert order[0] == 0")
    assert command("run", target, "-x", "-j", 1, "--out", "kept", "--trace", "run.pftrace").status == 1
    (file,) = Path("kept").glob("replay-*")
    assert command("replay", file, "--trace", "again.pftrace").status == 1
    first, again = (gzip.decompress(Path(name).read_bytes()) for name in ("run.pftrace", "again.pftrace"))
    assert b"racers.py" in first
    assert again == first
    unchecked = command("run", racers("driver.open(check=False)"), "--runs", 1, "--trace", "none.pftrace")
    assert (unchecked.status, "needs the checker" in unchecked.err) == (2, True)
    assert not Path("none.pftrace").exists()


def test_a_changed_test_neither_resumes_nor_replays_nor_overwrites(command, racers):
    target = racers("assert order[0] == 0")
    command("run", target, "-x", "-j", 1, "--out", "kept")
    before, (file,) = Path("kept/campaign.json").read_text(), Path("kept").glob("replay-*")
    racers("pass")
    assert command("replay", file)[:2] == (0, "racers.py:test: the same steps no longer fail\n")
    racers("driver.open().launch(id)")
    for arguments, says in [
        (["resume", "kept"], "is not as it was"),
        (["replay", file], "no longer fits"),
        (["run", target, "--out", "kept"], "kept holds a campaign"),
    ]:
        result = command(*arguments)
        assert (result.status, says in result.err) == (2, True)
    assert Path("kept/campaign.json").read_text() == before


def test_the_frozen_campaign_of_version_1_still_resumes(command):
    frozen = json.loads((DATA / "campaign-v1.json").read_text())
    frozen["targets"][0]["path"] = str(DATA / "frozen.py")
    Path("campaign.json").write_text(json.dumps(frozen))
    ((_, (before,)),) = findings(json.dumps(frozen))
    ((done, (after,)),) = findings(command("resume", "campaign.json", "--runs", 60, "--json", "-j", 1).out)
    assert done == [[0, 60]]
    assert after["failure"] == before["failure"]
    assert after["count"] > before["count"]


@pytest.mark.parametrize(
    ("change", "says"),
    [({"version": 2}, "has version 2"), ({"seed": "0"}, "seed is '0'"), ({"targets": [{}]}, "not a whole")],
)
def test_a_damaged_campaign_is_refused(command, change, says):
    Path("campaign.json").write_text(json.dumps(json.loads((DATA / "campaign-v1.json").read_text()) | change))
    result = command("resume", ".")
    assert (result.status, says in result.err) == (2, True)


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ("run nonsense", "neither FILE.py:TEST nor a built-in target: put-signal"),
        ("run missing.py:test", "cannot read"),
        ("run mine.py:other", "has no function 'other'; it has takes, skips"),
        ("run mine.py:takes", "takes tmp_path"),
        ("run mine.py:skips", "Skipped: not today"),
        ("mutate mine.py:skips", "Skipped: not today"),
        ("replay mine.py:skips v1:plain::any", "Skipped: not today"),
        ("mutate mine.py:yields", "would never run"),
        ("run mine.py::TestRing::test_wraps", "is a method or has parameters"),
        ("run mine.py::takes[a:b]", "is a method or has parameters"),
        ("run broken.py:test", "cannot import"),
        ("run put-signal --runs 0", "must be 1 to"),
        ("run put-signal --time soon", "is not a time"),
        ("run put-signal --junit .", "is a folder"),
        ("run put-signal --junit mine.py/junit.xml", "mine.py"),
        ("run put-signal --trace mine.py/run.pftrace", "mine.py"),
        ("run rings --exhaustive", "searched by its inputs"),
        ("replay v1:plain::00000000", "does not name its test"),
        ("resume nowhere", "cannot read"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing_behind(command, arguments, says):
    Path("mine.py").write_text(
        "def takes(tmp_path): pass\ndef skips(): __import__('pytest').skip('not today')\ndef yields(): yield"
    )
    Path("broken.py").write_text("def test(:")
    result = command(*arguments.split(), *["-j", 1] * arguments.startswith("run"))
    assert (result.status, result.out) == (2, "")
    assert says in result.err
    assert not list(Path().glob(".sqe-fuzz/2*"))


def test_a_terminal_gets_a_progress_bar(command, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "/50 [" in command("run", "put-signal", "--runs", 50, "-j", 1).err
