"""Times whole extractions beside the flow meters that are installed.

python extract/benchmark.py [CAPTURES] [--only large.pcap] [--scale 0.1]
"""

import argparse
import compileall
import contextlib
import csv
import importlib.util
import os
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

PEERS = Path(__file__).with_name("peers.py")
WORKLOADS = {
    "large.pcap": ("nfpcapd", "nfstream", "python"),
    "large.pcapng": (),
    "large.pcap.gz": ("gzip",),
    "large.pcap.zst": ("zstd",),
    "scan-500k.pcap": ("nfpcapd", "nfstream"),
    "scan-5m.pcap": (),
    "many.pcap": (),
    "many": ("parts", "rerun"),
    "small.pcap": ("nfpcapd", "nfstream", "dpkt", "python"),
    "quic.pcap": ("nfpcapd", "nfstream"),
}
SLOW_SECONDS = 20  # a tool that takes longer is run once


class Run(NamedTuple):
    seconds: float
    megabytes: float
    packets: int | None


def command_for(tool: str, capture: Path, out: Path) -> str | None:
    """Return the shell command, or None if the tool is not installed."""
    source, python = shlex.quote(str(capture)), shlex.quote(sys.executable)
    if tool in ("trafficfsl", "parts", "rerun"):
        target = "flows.parquet" if tool == "trafficfsl" else "parts/"
        return f"{python} -m trafficfsl extract {source} {out}/{target}"
    if tool == "python" or (tool in ("nfstream", "dpkt") and importlib.util.find_spec(tool)):
        return f"{python} {shlex.quote(str(PEERS))} {tool} {source} {out}/flows.csv > {out}/packets"
    if not shutil.which(tool):
        return None
    if tool == "nfpcapd":
        return (
            f"mkdir {out}/nf && nfpcapd -r {source} -w {out}/nf -s 65535 -e 1800,120 "
            f"&& nfdump -R {out}/nf -q -o csv > {out}/nfdump.csv"
        )
    return f"{tool} -dc {source} > /dev/null"


def count_packets(out: Path) -> int | None:
    if (out / "packets").exists():
        return int((out / "packets").read_text())
    if (out / "nfdump.csv").exists():
        with (out / "nfdump.csv").open() as file:
            return sum(int(row[11]) for row in csv.reader(file) if len(row) > 11)
    tables = [
        pq.read_table(p, columns=["packets_up", "packets_down"]) for p in out.rglob("*.parquet")
    ]
    return sum(pc.sum(column).as_py() for table in tables for column in table.columns) or None


def run_once(tool: str, capture: Path, watch_memory: bool) -> Run:
    with tempfile.TemporaryDirectory() as folder:
        command = command_for(tool, capture, Path(folder))
        quiet = {"shell": True, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        if tool == "rerun":
            subprocess.run(command, check=True, **quiet)
        started = time.perf_counter()
        process, peak = subprocess.Popen(command, **quiet), [0]
        if watch_memory:
            threading.Thread(target=watch, args=(process, peak)).start()
        if process.wait():
            raise SystemExit(f"Failed: {command}")
        return Run(time.perf_counter() - started, peak[0] / 1e6, count_packets(Path(folder)))


def watch(process: subprocess.Popen[bytes], peak: list[int]) -> None:
    """Sample the resident memory of all of a run's processes together."""
    while process.returncode is None:
        with contextlib.suppress(psutil.Error):
            root = psutil.Process(process.pid)
            family = [root, *root.children(recursive=True)]
            peak[0] = max(peak[0], sum(member.memory_info().rss for member in family))
        time.sleep(0.02)


def measure(tool: str, capture: Path, repeats: int) -> Run:
    """The first run warms the caches and is watched for memory; the others are timed."""
    first = run_once(tool, capture, watch_memory=True)
    if first.seconds > SLOW_SECONDS:
        return first
    seconds = statistics.median(run_once(tool, capture, False).seconds for _ in range(repeats))
    return first._replace(seconds=seconds)


def compare(name: str, capture: Path, repeats: int, skipped: list[str]) -> Iterator[list[str]]:
    ours = measure("trafficfsl", capture, repeats)
    figures = f"{ours.seconds:.2f}", "", f"{ours.megabytes:.0f}", f"{ours.packets:,}"
    yield [name, "trafficfsl", *figures]
    for tool in WORKLOADS[name]:
        if tool not in skipped and command_for(tool, capture, Path()):
            run = measure(tool, capture, repeats)
            off = (run.packets or ours.packets) / ours.packets - 1
            packets = "" if run.packets is None else f"DIFFER: {off:+.2%}" if off else "the same"
            ratio = f"{run.seconds / ours.seconds:.2f}×"
            yield ["", tool, f"{run.seconds:.2f}", ratio, f"{run.megabytes:.0f}", packets]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    sample = Path(trafficfsl.__file__).with_name("sample")
    parser.add_argument("captures", nargs="?", type=Path, default=sample)
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--without", nargs="+", default=[], metavar="TOOL")
    parser.add_argument("--scale", type=float, default=1.0, help="shrink the workloads")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--work", type=Path, help="keep the workloads here (14 GB at scale 1)")
    given = parser.parse_args()
    work = given.work or Path("runs", f"workloads-{given.captures.name}-{given.scale:g}")
    workloads = Workloads(given.captures, work, given.scale)
    compileall.compile_dir(sample.parent, quiet=1)  # as pip has done for the peers
    run_once("trafficfsl", workloads.path("small.pcap"), False)  # compiles, if need be
    print("| Workload | Tool | Seconds | Against trafficfsl | Peak MB | Packets |")
    print("|---|---|--:|--:|--:|--:|")
    for name in given.only:
        capture = workloads.path(name)
        os.sync()
        for cells in compare(name, capture, given.repeats, given.without):
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
