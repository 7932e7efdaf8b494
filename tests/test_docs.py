import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.commands import run
from trafficfsl.demo import SAMPLE
from trafficfsl.extract.flows.tracking import SERVICE_PORTS
from trafficfsl.models.methods.registry import METHODS

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_readmes_commands_and_the_docs_programs_run(tmp_path):
    (tmp_path / "trafficfsl").symlink_to(SAMPLE.parent)
    path = f"{os.path.dirname(sys.executable)}{os.pathsep}{os.environ['PATH']}"
    options = {"cwd": tmp_path, "env": os.environ | {"PATH": path}, "text": True}
    (commands,) = blocks("README.md", "sh")
    assert '"prediction":"mqtt"' in subprocess.check_output(
        ["bash", "-e", "-c", commands], **options
    )
    for page in ("README.md", "docs/python.md", "docs/flow-table.md"):
        (program,) = blocks(page, "python")
        subprocess.check_output([sys.executable, "-c", program], **options)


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
    assert all(f"`{name}`" in (ROOT / "docs/methods.md").read_text() for name in METHODS)
    assert all(str(port) in (ROOT / "docs/flow-table.md").read_text() for port in SERVICE_PORTS)


@pytest.mark.parametrize(
    "page",
    [ROOT / "README.md", ROOT / "data/README.md", *sorted(ROOT.glob("docs/*.md"))],
    ids=lambda page: page.name,
)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text()):
        assert (page.parent / target).exists(), target
