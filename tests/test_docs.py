import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.commands import run
from trafficfsl.demo import SAMPLE
from trafficfsl.extract.flows.clients import SERVICE_PORTS
from trafficfsl.models.methods.registry import METHODS

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def output_of(command, folder):
    """Run a command in a folder that has the sample where a clone has it."""
    (folder / "trafficfsl").mkdir()
    (folder / "trafficfsl/sample").symlink_to(SAMPLE)
    path = f"{os.path.dirname(sys.executable)}{os.pathsep}{os.environ['PATH']}"
    # Otherwise Python would take that folder for the package.
    environment = os.environ | {"PATH": path, "PYTHONSAFEPATH": "1"}
    return subprocess.check_output(command, cwd=folder, env=environment, text=True)


def test_the_readmes_commands_run(tmp_path):
    commands = "".join(blocks("README.md", "sh"))
    assert '"prediction":"mqtt"' in output_of(["bash", "-e", "-c", commands], tmp_path)


@pytest.mark.parametrize("page", ["README.md", "docs/python.md", "docs/flow-table.md"])
def test_the_docs_programs_run(page, tmp_path):
    (program,) = blocks(page, "python")
    run("extract", SAMPLE, tmp_path / "flows.parquet")
    output_of([sys.executable, "-c", program], tmp_path)


@pytest.mark.parametrize("page", sorted(ROOT.glob("docs/guide-*.md")), ids=lambda page: page.name)
def test_a_guides_commands_run(page, tmp_path):
    commands = "".join(blocks(page, "sh"))
    assert "trafficfsl" in commands
    output_of(["bash", "-e", "-o", "pipefail", "-c", commands], tmp_path)


def test_the_demo_names_most_flows_and_says_what_it_is():
    shown = run("demo").stdout
    right, total = map(int, re.search(r"(\d+) of (\d+) flows", shown).groups())
    assert right > 0.9 * total and "no benchmark" in shown
    assert sum(path.stat().st_size for path in SAMPLE.glob("*/*")) < 2_000_000


def test_the_pages_keep_up_with_the_code():
    generated = subprocess.check_output(
        [sys.executable, ROOT / "docs/write_features.py"], text=True
    )
    assert generated == (ROOT / "docs/features.md").read_text()
    described = (ROOT / "docs/methods.md").read_text() + (ROOT / "docs/papers.md").read_text()
    assert [name for name in METHODS if f"`{name}`" not in described] == []
    assert all(str(port) in (ROOT / "docs/flow-table.md").read_text() for port in SERVICE_PORTS)


@pytest.mark.parametrize(
    "page",
    [*sorted(ROOT.glob("*.md")), ROOT / "data/README.md", *sorted(ROOT.glob("docs/*.md"))],
    ids=lambda page: page.name,
)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text()):
        assert (page.parent / target).exists(), target
