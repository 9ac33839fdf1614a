"""The manual's code runs, its links lead somewhere, and its tables name all that exists."""

import dataclasses
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from sqekit import device_model

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def run_python(*arguments, folder):
    done = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in text_of(page)], ids=lambda p: p.name
)
def test_a_pages_code_runs(page, tmp_path, monkeypatch):
    """A page is one script. If it defines tests, pytest imports it and runs them."""
    code = "\n".join(PYTHON_BLOCK.findall(text_of(page)))
    if "native.build" in code and not (shutil.which("g++") or shutil.which("clang++")):
        pytest.skip("no C++ compiler is installed")
    monkeypatch.setenv("SQEKIT_CACHE", str(tmp_path / "cache"))
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "test_page.py").write_text(code, encoding="utf-8")
    runner = ["-m", "pytest", "-q"] if re.search(r"^def test_", code, re.MULTILINE) else []
    run_python(*runner, "test_page.py", folder=tmp_path)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", PYTHON_BLOCK.sub("", text_of(page)), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", text_of(page), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in text_of("README.md")] == []


def test_the_readme_shows_the_real_report():
    done = subprocess.run(
        [sys.executable, "examples/missing_quiet.py"], cwd=ROOT, capture_output=True, text=True
    )
    report = done.stderr.partition("\n\n")[2]
    assert report.startswith("error: race")
    assert " ".join(report.split()) in " ".join(text_of("README.md").split())


def test_every_profile_field_is_documented():
    fields = [field.name for field in dataclasses.fields(device_model.Profile)]
    assert [name for name in fields if f"`{name}`" not in text_of("docs/machine-model.md")] == []


def test_every_kind_of_finding_is_documented():
    kinds = set(re.findall(r'(?:finding|with_values)\(\s*"([a-z-]+)"', text_of("device_model/wording.py")))
    assert len(kinds) > 10
    assert kinds == set(
        re.findall(r"^\| `([a-z-]+)` \| (?:error|warning|note)", text_of("docs/hazards.md"), re.M)
    )
