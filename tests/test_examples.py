"""The examples check their own results. Here they must also be clean on many schedules."""

import runpy
from pathlib import Path

import pytest

from sqekit import fuzz
from sqekit.device_model import Hazard, supervised

EXAMPLES = Path(__file__).parents[1] / "examples"


def main_of(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))["main"]


class Findings(list):
    def opened(self, machine):
        pass

    def closing(self, machine):
        self.extend(machine.findings)


@pytest.mark.parametrize(
    ("name", "says"),
    [
        ("put_through_ring", "slot 1: src[1048576:1572864] on PE 0 -> dst[1048576:1572864] on PE 1"),
        ("all_gather", "all 4 shards"),
        ("notify_wait", "Stream 1 doubled"),
        ("prefetch", "opcode=PREFETCH"),
    ],
)
def test_an_example_has_no_finding_of_any_severity(name, says, capsys):
    with supervised(findings := Findings()):
        fuzz.explore(main_of(name), runs=20)
    assert findings == []
    assert says in capsys.readouterr().out


def test_the_broken_example_is_told_where_the_quiet_belongs():
    with pytest.raises(Hazard) as caught:
        main_of("missing_quiet")()
    (race,) = caught.value.findings
    source = (EXAMPLES / "missing_quiet.py").read_text().splitlines()
    assert [source[access.line - 1].split("(")[0].strip() for access in race.accesses] == [
        "sdma.put_nbi",
        "core.copy",
    ]
    (signal_line,) = [number for number, line in enumerate(source, 1) if "shmem.signal" in line]
    assert f"before the signal at line {signal_line}" in race.fix
    assert (race.count, race.harmed) == (1, True)  # the two copies interleave on this seed
