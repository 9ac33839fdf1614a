"""The tables and transcripts in the codec's two pages say what the code does."""

import inspect
import re
import shlex
from pathlib import Path

from sqekit import sqe
from sqekit.sqe import builders
from sqekit.sqe.layout import OPAQUE
from sqekit.sqe.rules import RULES

DOCS = Path(__file__).parents[2] / "docs"
LAYOUTS_PAGE, COMMAND_PAGE = ((DOCS / name).read_text("utf-8") for name in ("layouts.md", "sqe-command.md"))


def table(page, first_column):
    """The rows of the table with this first heading, without their code marks."""
    body = re.search(rf"^\| {first_column} \|.*\n.*\n((?:\|.*\n)+)", page, re.MULTILINE)[1]
    return [[cell.strip().replace("`", "") for cell in row.split("|")[1:-1]] for row in body.splitlines()]


def test_the_layouts():
    assert table(LAYOUTS_PAGE, "Layout") == [
        [x.name, x.generation, str(x.size), x.summary] for x in [*sqe.LAYOUTS.values(), *OPAQUE.values()]
    ]


def test_where_a_copy_keeps_its_fields():
    for name, *places in table(LAYOUTS_PAGE, "Field"):
        for layout, place in zip(["rt_memcpy_v1", "pto_sdma_v2"], places, strict=True):
            first, _, last = place.partition("..")
            bits = range(int(first), int(last or first) + 1)
            raw = sqe.LAYOUTS[layout].encode(**{name: 2 ** len(bits) - 1})
            assert int.from_bytes(raw, "little") == sum(1 << bit for bit in bits), name
            assert sqe.LAYOUTS[layout].readable[name].bits == len(bits)


def test_which_layout_decode_picks():
    picked = set()
    for fields, _, *names in table(LAYOUTS_PAGE, "Entry"):
        for gen, name in zip(["v1", "v2"], names, strict=True):
            if name:
                values = {key: int(value) for key, value in re.findall(r"(\w+)=(\d+)", fields)}
                raw = sqe.LAYOUTS[f"rt_memcpy_{gen}"].encode(**values)
                assert sqe.decode(raw, gen=gen).layout.name == name, fields
                picked.add(name)
    assert picked == {name for choices in sqe.decoding.CHOICES.values() for name, _ in choices}


def test_the_builders_and_their_arguments():
    rows = {name: arguments.split(", ") for name, arguments, _ in table(LAYOUTS_PAGE, "Builder")}
    assert rows == {
        name: [
            parameter
            for parameter in inspect.signature(getattr(builders, name)).parameters
            if parameter not in ("gen", "stream_id", "task_id", "fields")
        ]
        for name in builders.__all__
    }


def test_the_enums():
    listed = [name for names, _ in table(LAYOUTS_PAGE, "Enum") for name in names.split(", ")]
    assert sorted(listed) == sorted(sqe.ENUMS)


def test_the_rules():
    listed = {
        (name, verdict) for names, verdict, _ in table(COMMAND_PAGE, "Rule") for name in names.split(", ")
    }
    of_rings = {("task-id", "invalid"), ("stream-id", "suspect")}
    assert listed == {(rule.name, rule.verdict) for rule in RULES} | of_rings


def test_the_transcripts(run, tmp_path, monkeypatch):
    """`cat` shows a file that later commands read."""
    monkeypatch.chdir(tmp_path)
    transcript = "".join(re.findall(r"^```console\n(.*?)^```", COMMAND_PAGE, re.MULTILINE | re.DOTALL))
    steps = re.split(r"^\$ (.*)\n", transcript, flags=re.MULTILINE)[1:]
    assert steps
    for command, shown in zip(steps[::2], steps[1::2], strict=True):
        program, *arguments = shlex.split(command)
        if program == "cat":
            Path(*arguments).write_text(shown)
        else:
            result = run(*arguments)
            notes = "".join(re.findall(r"(?m)^sqe: .*\n", shown))
            assert (result.err, result.out.strip()) == (notes, re.sub(r"(?m)^sqe: .*\n", "", shown).strip())
