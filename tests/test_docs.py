"""The pages' `sh` blocks run, and print what their `text` blocks show."""

import contextlib
import io
import operator
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import trafficfsl
from tests.support.commands import run
from trafficfsl.cli import commands
from trafficfsl.demo import OFFICE, SAMPLE
from trafficfsl.demo.mixing import mixed_capture
from trafficfsl.extract.flows.clients import SERVICE_PORTS
from trafficfsl.models.methods.registry import METHODS

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), ROOT / "data/README.md", *sorted(ROOT.glob("docs/*.md"))]
NAME = operator.attrgetter("name")


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def terminal_output(script, folder):
    """Run it as a reader would, with standard output on a terminal. The remarks come last."""
    path = f"{os.path.dirname(sys.executable)}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "COLUMNS": "160", "NO_COLOR": "1", "TERM": "xterm"}
    environment["PYTHONSAFEPATH"] = "1"  # or Python takes the sample's folder for the package
    screen, terminal = os.openpty()
    command = ["bash", "-e", "-o", "pipefail", "-c", script]
    with tempfile.TemporaryFile() as remarks:
        shell = subprocess.Popen(
            command, cwd=folder, env=environment, stdout=terminal, stderr=remarks
        )
        os.close(terminal)
        shown = b""
        with contextlib.closing(io.FileIO(screen)) as reader, contextlib.suppress(OSError):
            while chunk := reader.read(4096):  # Linux ends a terminal with an error
                shown += chunk
        shell.wait()
        remarks.seek(0)
        text = re.sub(r"\x1b\[[0-9;?]*[a-zA-Z]|\r", "", (shown + remarks.read()).decode())
    assert shell.returncode == 0, text
    return text


def words_of(text):
    """Scores differ a little between processors, and a page may wrap or pad a line."""
    return " ".join(re.sub(r"\b\d\.\d{3}\b|[\d.]+%", "#", text).split())


def with_captures(folder):
    """The README speaks of the reader's own captures, and a guide of a clone's sample."""
    (folder / "trafficfsl").mkdir()
    (folder / "trafficfsl/sample").symlink_to(SAMPLE)
    shutil.copytree(SAMPLE, folder / "pcaps", ignore=shutil.ignore_patterns("*-[34].*"))
    (folder / "new.pcap").write_bytes(mixed_capture(OFFICE[:1]))
    return folder


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "sh")], ids=NAME)
def test_a_pages_commands_run_and_print_what_it_shows(page, tmp_path):
    printed = words_of(terminal_output("".join(blocks(page, "sh")), with_captures(tmp_path)))
    shown = "".join(blocks(page, "text")).splitlines()
    assert [line for line in shown if words_of(line.strip(". ")) not in printed] == []


def test_each_guide_has_commands_that_run():
    guides = [ROOT / "README.md", ROOT / "docs/tutorial.md", *ROOT.glob("docs/guide-*.md")]
    assert [page.name for page in guides if not blocks(page, "sh")] == []


@pytest.mark.parametrize("page", ["python.md", "flow-table.md"])
def test_the_docs_programs_run(page, tmp_path):
    (program,) = blocks(ROOT / "docs" / page, "python")
    run("extract", SAMPLE, tmp_path / "flows.parquet")
    with contextlib.chdir(tmp_path):
        exec(program, {})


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


def test_the_references_name_every_command_call_and_column(model):
    def missing(names, page):
        words = re.findall(r"\w+", (ROOT / "docs" / page).read_text())
        return {*names} - {*words}

    assert missing(commands.list_commands(None), "commands.md") == set()
    calls = [name for name in (*trafficfsl.__all__, *vars(trafficfsl.Model)) if name[0].islower()]
    assert missing(calls, "python.md") == set()
    flows = trafficfsl.extract_flows(SAMPLE / "ssh")
    assert missing(flows.columns, "flow-table.md") == set()
    assert missing(trafficfsl.hosts(flows).columns, "hosts.md") == set()
    for unit in (None, "activity", "client", "capture"):
        assert missing(model.predict(flows, unit, explain=True).columns, "predict.md") == set()


@pytest.mark.parametrize("page", PAGES, ids=NAME)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall("^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
            assert anchor in anchors, f"{path}#{anchor}"


def test_the_readme_leads_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in readme] == []
