"""The manual: its examples run, its links lead somewhere, and its tools do their jobs."""

import re
import subprocess
from pathlib import Path

import pytest
from support import ROOT, write_communities

from docs.tools.examples import BLOCK, run_examples
from docs.tools.regenerate import with_fresh_output
from egt_dgl.settings import Settings

BRIEFLY = {
    "run": "--epochs 1 --seeds 1",
    "compare": "--epochs 1 --seeds 2 --no-expressivity",
    "train": "--epochs 1",
    "tune": "--trials 1 --max-epochs 1",
}
PAGES = {page.relative_to(ROOT).as_posix(): page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]}
TEXTS = {name: page.read_text(encoding="utf-8") for name, page in PAGES.items()}


@pytest.mark.parametrize("name", [name for name, text in TEXTS.items() if re.search("```(python|sh)", text)])
def test_examples_run(name, egt):
    """Python runs as it is, and commands with one epoch."""
    if re.search(r"^import dgl", TEXTS[name], re.MULTILINE):
        pytest.importorskip("dgl")

    def run_briefly(line):
        if line.startswith("make "):
            planned = subprocess.check_output(["make", "-n", *line.split()[1:]], cwd=ROOT, text=True)
            line = next(iter(re.findall(r"bin/(egt run .*MUTAG.*|egt run .*Cora.*)", planned)), "")
        if line.startswith("egt "):
            egt(f"{line[4:]} {BRIEFLY.get(line.split()[1], '')}")

    write_communities(".")
    for block in run_examples(TEXTS[name], run_briefly):
        assert block["code"].strip(), "A block is empty. `make docs-output` fills in the tutorials' output."


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_to_files(name):
    """The site's strict build checks anchors too, but it does not cover the README."""
    links = re.findall(r"\]\((?!http)([^)#]+)", BLOCK.sub("", TEXTS[name]))
    assert [link for link in links if not (PAGES[name].parent / link).exists()] == []


def test_pages_that_the_code_names_exist():
    sources = [*ROOT.glob("src/**/*.py"), *ROOT.glob("benchmarks/**/*.py"), *ROOT.glob("experiments/*.toml")]
    named = {(page, file) for file in sources for page in re.findall(r"docs/[\w/-]+\.md", file.read_text("utf-8"))}
    assert named and [(page, file) for page, file in named if page not in PAGES] == []


def test_the_reference_describes_every_setting():
    hooks = pytest.importorskip("docs.tools.hooks")
    assert set(re.findall(r"^\| `(\w+)` \| .+ \| \S.+ \|$", hooks.settings(), re.MULTILINE)) == set(
        Settings.model_fields
    )


def test_regenerating_replaces_the_output_and_nothing_else(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (
        '```python\n# two.py\nx = 2\n```\n```python\nprint("unseen")\n```\nProse.\n'
        '```python\nprint(6 * 7)\n```\n```text title="Output"\n{}\n```\nMore prose.\n'
    )
    assert with_fresh_output(page.format("stale")) == page.format("42")
    assert Path("two.py").read_text() == "# two.py\nx = 2\n"
