"""Times whole commands on a table of flows, and on ten altered copies of it as more classes.

python models/scale.py android40.parquet
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import polars as pl
from recipe import print_table

COPIES = 10
SHIFT_A_COPY = 7  # bytes, added to every packet that is not a full segment
FULL_SEGMENT = 1100
KILOBYTES_A_GIGABYTE = 1e6


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    gigabytes: float


def run(*commands: list[object]) -> Cost:
    """Run trafficfsl commands side by side. Return the time of all, and the most memory of one."""
    started = time.monotonic()
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "trafficfsl", *map(str, command)],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        for command in commands
    ]
    usages = []
    for process in processes:
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            raise SystemExit(f"This failed: {process.args}")
        usages.append(usage)
    return Cost(
        seconds=time.monotonic() - started,
        cpu_seconds=sum(usage.ru_utime + usage.ru_stime for usage in usages),
        gigabytes=max(usage.ru_maxrss for usage in usages) / KILOBYTES_A_GIGABYTE,
    )


def altered(flows: pl.LazyFrame, copy: int) -> pl.LazyFrame:
    size = pl.element()
    shifted = pl.when(size < FULL_SEGMENT).then(size + SHIFT_A_COPY * copy).otherwise(size)
    return flows.with_columns(
        pl.col("sizes").list.eval(shifted),
        pl.col("label", "capture").cast(pl.String) + f"#{copy}",
    )


def write_sequences(source: Path, share: float, folder: Path) -> None:
    columns = ["label", "capture", "protocol", "sizes", "directions", "gaps"]
    flows = pl.scan_parquet(source).select(columns)
    flows = flows.filter(pl.col("capture").cast(pl.String).rank("dense") % round(1 / share) == 0)
    first_capture = pl.col("capture") == pl.col("capture").first()
    altered(flows, 0).sink_parquet(folder / "few.sequences.parquet")
    altered(flows, COPIES).filter(first_capture).sink_parquet(folder / "new.sequences.parquet")
    copies = pl.concat(altered(flows, copy) for copy in range(COPIES))
    copies.sink_parquet(folder / "many.sequences.parquet")


def other_commands(table: Path, folder: Path) -> dict[str, list[object]]:
    network = folder / "network.safetensors"
    return {
        "inspect": ["inspect", table],
        "export": ["export", table, folder / "features.parquet"],
        "evaluate --episodes 200": ["evaluate", table, "--episodes", 200],
        "fit --method cl-metaflow": ["fit", table, "--method", "cl-metaflow", "-o", network],
    }


def measure(folder: Path) -> dict[str, Cost]:
    few, many, new = (folder / f"{name}.parquet" for name in ("few", "many", "new"))
    for table in (few, many, new):
        run(["import", "sequences", table.with_suffix(".sequences.parquet"), table])
    small = folder / "small.safetensors"
    large = folder / "large.safetensors"
    other = folder / "other.safetensors"
    verdicts = ["-o", folder / "verdicts.parquet"]
    run(["fit", new, "--label", "new", "-o", other])  # so that nothing below waits for a compiler
    run(["predict", other, new, "--explain", *verdicts])
    return {
        "`fit`, 1×": run(["fit", few, "-o", small]),
        "two of those at once": run(["fit", few, "-o", small], ["fit", few, "-o", other]),
        "`fit`, 10×": run(["fit", many, "-o", large]),
        "`enroll` one capture, 1×": run(["enroll", small, new, "-o", other]),
        "`enroll` one capture, 10×": run(["enroll", large, new, "-o", other]),
        "`predict`, 1×": run(["predict", small, few, *verdicts]),
        "with `--explain`": run(["predict", small, few, "--explain", *verdicts]),
        "`predict`, 10× the flows": run(["predict", small, many, *verdicts]),
        "and 10× the classes": run(["predict", large, many, *verdicts]),
        **{
            f"`{name}`, {size}": run(command)
            for size, table in (("1×", few), ("10×", many))
            for name, command in other_commands(table, folder).items()
        },
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, help="labelled flows or sequences")
    parser.add_argument("--share", type=float, default=1, help="of the captures, for a quick look")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # In a process of its own: on Linux, a child's peak memory starts at its parent's.
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            pool.submit(write_sequences, given.table, given.share, folder).result()
        costs = measure(folder)
    rows = [[name, *(f"{value:.1f}" for value in cost)] for name, cost in costs.items()]
    print_table("Whole commands", ["Command", "Seconds", "CPU seconds", "Peak GB"], rows)


if __name__ == "__main__":
    main()
