"""The manual's code runs, its links lead somewhere, and it names the whole API."""

import re
import runpy
import sys
from pathlib import Path

import matplotlib
import pytest

import sysident as si

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CODE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)

pytestmark = pytest.mark.filterwarnings("ignore::sysident.IdentificationWarning")


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    matplotlib.use("Agg")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    yield
    if "matplotlib.pyplot" in sys.modules:
        sys.modules["matplotlib.pyplot"].close("all")


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if CODE.search(page.read_text("utf-8"))],
    ids=lambda page: page.name,
)
def test_a_pages_code_runs(page):
    names = {"__name__": "__main__"}
    for block in CODE.findall(page.read_text("utf-8")):
        exec(compile(block, page.name, "exec"), names)


@pytest.mark.parametrize(
    "script", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.name
)
def test_an_example_runs_and_writes_its_result(script, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", [str(script), str(tmp_path)])
    runpy.run_path(str(script), run_name="__main__")
    assert [path for path in tmp_path.iterdir() if path.is_file() and path.stat().st_size > 1000]


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http|#)([^)#]+)", CODE.sub("", page.read_text("utf-8"))):
            assert (page.parent / target).exists(), (page.name, target)


def test_the_reference_lists_every_public_name():
    text = (ROOT / "docs" / "api.md").read_text("utf-8")
    for module in (si, si.recursive, si.control, si.greybox, si.plot):
        assert [name for name in module.__all__ if not re.search(rf"`[\w.]*\b{name}\b", text)] == []
