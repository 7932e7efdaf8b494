import base64
import os
import re
import shutil
import subprocess
from xml.etree import ElementTree

import polars as pl
import pytest

from tests.support.commands import run

HOSTILE = "z<script>alert(1)</script>$\\oops$\x1b日本"
# Run by the test's copy of the page only: says how many of the charts the browser could draw.
PROBE = """<script>onload = () => document.title =
  `drawn ${[...document.images].filter(image => image.naturalWidth > 300).length}`</script>"""


@pytest.fixture(scope="module")
def pages(sample, model_path, tmp_path_factory):
    folder = tmp_path_factory.mktemp("reports")
    hostile = sample.with_columns(
        pl.col("label").replace("ssh", HOSTILE), server_name=pl.lit("<img src=x>")
    )
    hostile.write_parquet(table := folder / "t.parquet")
    run("inspect", table, "--report", folder / "table.html")
    run("inspect", model_path, "--report", folder / "model.html")
    run(
        "evaluate",
        table,
        "--method",
        "input-nn",
        "--episodes",
        9,
        "--queries",
        5,
        "--report",
        folder / "few.html",
    )
    run("evaluate", table, "--closed-set", "--report", folder / "closed.html")
    return {path.stem: path.read_text() for path in folder.glob("*.html")}


def test_text_stays_text_and_nothing_is_fetched(pages):
    for name, page in pages.items():
        assert not re.search("<script|<img src=x|\x1b|https?://", page)
        assert name == "model" or "&lt;script&gt;alert(1)" in page
        for image in re.findall('base64,([^"]+)', page):
            assert not [
                e
                for e in ElementTree.fromstring(base64.b64decode(image)).iter()
                if "script" in e.tag
            ]


def test_a_browser_draws_every_chart(pages, tmp_path):
    if not (browser := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    probed = (
        pages["few"].replace("default-src 'none'", "default-src 'none'; script-src 'unsafe-inline'")
        + PROBE
    )
    (tmp_path / "page.html").write_text(probed)
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += [
        "--disable-background-networking",
        "--disable-component-update",
        f"--user-data-dir={tmp_path}/profile",
    ]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)
    command = [browser, *flags, "--dump-dom", (tmp_path / "page.html").as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    assert "<title>drawn 6</title>" in shown
    assert all(
        title in shown
        for title in ("against shots", "Calibration", "Confusion", "t-SNE", "Typical size")
    )
