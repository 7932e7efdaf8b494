"""Times whole commands beside the flow meters that are installed, and beside another checkout.

python extract/benchmark.py [CAPTURES] [--only large.pcap predict] [--tools checkout ndpi]
"""

import argparse
import compileall
import contextlib
import csv
import importlib.util
import json
import os
import random
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import psutil
import pyarrow.compute as pc
import pyarrow.parquet as pq
from workloads import Workloads

import trafficfsl
from trafficfsl.table.schema import FRAME_COUNTS_KEY

PYTHON = shlex.quote(sys.executable)
TRAFFICFSL = f"{PYTHON} -P -m trafficfsl"  # -P, or the current folder's package would win
PEERS = shlex.quote(str(Path(__file__).with_name("peers.py")))
PROGRAMS = {"ndpi": "ndpiReader", "nfpcapd": "nfpcapd", "gzip": "gzip", "zstd": "zstd"}
NFDUMP_PACKETS_COLUMN = 11
SLOW_SECONDS = 20  # a tool that takes longer is run once


class Comparison(NamedTuple):
    workload: str
    others: tuple[str, ...] = ()
    ours: str = "trafficfsl"


COMPARISONS = {
    "large.pcap": Comparison("large.pcap", ("checkout", "nfpcapd", "nfstream", "python")),
    "snap96.pcap": Comparison("snap96.pcap", ("checkout", "nfpcapd")),
    "predict": Comparison("large.pcap", ("checkout-predict", "ndpi"), ours="predict"),
    "large.pcapng": Comparison("large.pcapng", ("checkout",)),
    "large.pcap.gz": Comparison("large.pcap.gz", ("checkout", "gzip")),
    "large.pcap.zst": Comparison("large.pcap.zst", ("checkout", "zstd")),
    "scan-500k.pcap": Comparison("scan-500k.pcap", ("checkout", "nfpcapd", "nfstream")),
    "scan-5m.pcap": Comparison("scan-5m.pcap", ("checkout",)),
    "dhcp.pcap": Comparison("dhcp.pcap", ("checkout",)),
    "many.pcap": Comparison("many.pcap", ("checkout",)),
    "many": Comparison("many", ("checkout", "parts", "rerun")),
    "small.pcap": Comparison("small.pcap", ("checkout", "nfpcapd", "nfstream", "dpkt", "python")),
    "quic.pcap": Comparison("quic.pcap", ("checkout", "nfpcapd", "nfstream")),
}
OTHER_TOOLS = sorted({tool for comparison in COMPARISONS.values() for tool in comparison.others})


class Tools(NamedTuple):
    checkout: Path | None
    model: Path | None
    checkout_model: Path | None

    def has(self, tool: str) -> bool:
        if tool in PROGRAMS:
            return shutil.which(PROGRAMS[tool]) is not None
        if tool in ("nfstream", "dpkt"):
            return importlib.util.find_spec(tool) is not None
        needs = {
            "checkout": self.checkout,
            "predict": self.model,
            "checkout-predict": self.checkout and self.checkout_model,
        }
        return needs.get(tool, True) is not None

    def command(self, tool: str, capture: Path, folder: Path) -> str:
        source = shlex.quote(str(capture))
        out = shlex.quote(str(folder))
        extract = f"{TRAFFICFSL} extract {source} {out}/flows.parquet"
        into_parts = f"{TRAFFICFSL} extract {source} {out}/parts/"
        checkout, model, checkout_model = (shlex.quote(str(path)) for path in self)
        predict = f"{TRAFFICFSL} predict -o {out}/verdicts.csv"
        peer = f"{PYTHON} {PEERS} {tool} {source} {out}/flows.csv"
        return {
            "trafficfsl": extract,
            "checkout": f"PYTHONPATH={checkout} {extract}",
            "parts": into_parts,
            "rerun": into_parts,
            "predict": f"{predict} {model} {source}",
            "checkout-predict": f"PYTHONPATH={checkout} {predict} {checkout_model} {source}",
            "python": peer,
            "nfstream": f"{peer} > {out}/packets",
            "dpkt": f"{peer} > {out}/packets",
            "ndpi": f"ndpiReader -i {source} -C {out}/verdicts.csv",
            "nfpcapd": (
                f"mkdir {out}/nf && nfpcapd -r {source} -w {out}/nf -s 65535 -e 1800,120 "
                f"&& nfdump -R {out}/nf -q -o csv > {out}/nfdump.csv"
            ),
            "gzip": f"gzip -dc {source} > /dev/null",
            "zstd": f"zstd -dc {source} > /dev/null",
        }[tool]


def count_packets(folder: Path) -> int | None:
    """Count those in a run's flows, and the duplicates that it dropped, as no peer does."""
    if (folder / "packets").exists():
        return int((folder / "packets").read_text())
    if (folder / "nfdump.csv").exists():
        with (folder / "nfdump.csv").open() as file:
            rows = (row for row in csv.reader(file) if len(row) > NFDUMP_PACKETS_COLUMN)
            return sum(int(row[NFDUMP_PACKETS_COLUMN]) for row in rows)
    return sum(map(_packets_in_table, folder.rglob("*.parquet"))) or None


def _packets_in_table(path: Path) -> int:
    table = pq.read_table(path, columns=["packets_up", "packets_down"])
    frames = json.loads(pq.read_metadata(path).metadata.get(FRAME_COUNTS_KEY.encode(), "{}"))
    duplicates = frames.get("skipped", {}).get("duplicate", 0)
    return duplicates + sum(pc.sum(column).as_py() or 0 for column in table.columns)


class Run(NamedTuple):
    seconds: float
    megabytes: float
    packets: int | None


def run_once(tools: Tools, tool: str, capture: Path, watch_memory: bool = False) -> Run:
    with tempfile.TemporaryDirectory() as folder:
        command = tools.command(tool, capture, Path(folder))
        quiet = {"shell": True, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        if tool == "rerun":
            subprocess.run(command, check=True, **quiet)
        peak_bytes = [0]
        started = time.perf_counter()
        process = subprocess.Popen(command, **quiet)
        if watch_memory:
            threading.Thread(target=watch, args=(process, peak_bytes)).start()
        if process.wait():
            raise SystemExit(f"Failed: {command}")
        seconds = time.perf_counter() - started
        return Run(seconds, peak_bytes[0] / 1e6, count_packets(Path(folder)))


def watch(process: subprocess.Popen[bytes], peak_bytes: list[int]) -> None:
    """Sample the resident memory of all of a run's processes together."""
    while process.returncode is None:
        with contextlib.suppress(psutil.Error):
            root = psutil.Process(process.pid)
            family = [root, *root.children(recursive=True)]
            peak_bytes[0] = max(peak_bytes[0], sum(member.memory_info().rss for member in family))
        time.sleep(0.02)


def measure(tools: Tools, names: list[str], capture: Path, repeats: int) -> dict[str, Run]:
    """A first run warms the caches and is watched for memory. Then the tools take turns."""
    runs = {name: run_once(tools, name, capture, watch_memory=True) for name in names}
    timings: dict[str, list[float]] = {n: [] for n in names if runs[n].seconds <= SLOW_SECONDS}
    for _ in range(repeats):
        # In a virtual machine, the cost of fresh memory depends on what ran just before.
        for name in random.sample(list(timings), len(timings)):
            timings[name].append(run_once(tools, name, capture).seconds)
    for name, seconds in timings.items():
        runs[name] = runs[name]._replace(seconds=statistics.median(seconds))
    return runs


def rows_of(title: str, runs: dict[str, Run]) -> Iterator[list[str]]:
    (our_tool, ours), *others = runs.items()
    packets = "" if ours.packets is None else f"{ours.packets:,}"
    yield [title, our_tool, f"{ours.seconds:.2f}", "", f"{ours.megabytes:.0f}", packets]
    for tool, run in others:
        if run.packets is None or ours.packets is None:
            packets = ""
        elif run.packets == ours.packets:
            packets = "the same"
        else:
            packets = f"DIFFER: {run.packets / ours.packets - 1:+.2%}"
        ratio = f"{run.seconds / ours.seconds:.2f}×"
        yield ["", tool, f"{run.seconds:.2f}", ratio, f"{run.megabytes:.0f}", packets]


def parse_arguments(sample: Path) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("captures", nargs="?", type=Path, default=sample)
    parser.add_argument("--only", nargs="+", choices=COMPARISONS, default=list(COMPARISONS))
    parser.add_argument("--tools", nargs="*", choices=OTHER_TOOLS, default=OTHER_TOOLS)
    parser.add_argument("--checkout", type=Path, help="another version's repository, to time too")
    parser.add_argument("--model", type=Path, help="for predict, which is left out without one")
    parser.add_argument("--checkout-model", type=Path, help="likewise, fitted by the checkout")
    parser.add_argument("--scale", type=float, default=1.0, help="shrink the workloads")
    parser.add_argument("--repeats", type=int, default=5, help="0 only makes the workloads")
    parser.add_argument("--work", type=Path, help="keep the workloads here (16 GB at scale 1)")
    return parser.parse_args()


def main() -> None:
    sample = Path(trafficfsl.__file__).with_name("sample")
    given = parse_arguments(sample)
    work = given.work or Path("runs", f"workloads-{given.captures.name}-{given.scale:g}")
    workloads = Workloads(given.captures, work, given.scale)
    tools = Tools(given.checkout, given.model, given.checkout_model)
    chosen = [title for title in given.only if tools.has(COMPARISONS[title].ours)]
    captures = {title: workloads.path(COMPARISONS[title].workload) for title in chosen}
    for package in (sample.parent, *([given.checkout / "trafficfsl"] if given.checkout else [])):
        compileall.compile_dir(package, quiet=1)  # as pip has done for the peers
    for tool in filter(tools.has, ("trafficfsl", "checkout", "predict", "checkout-predict")):
        run_once(tools, tool, workloads.path("small.pcap"))  # compiles, if need be
    if not given.repeats:
        return
    os.sync()
    print("| Workload | Tool | Seconds | Against trafficfsl | Peak MB | Packets |")
    print("|---|---|--:|--:|--:|--:|")
    for title, capture in captures.items():
        comparison = COMPARISONS[title]
        others = [tool for tool in comparison.others if tool in given.tools and tools.has(tool)]
        runs = measure(tools, [comparison.ours, *others], capture, given.repeats)
        for cells in rows_of(title, runs):
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
