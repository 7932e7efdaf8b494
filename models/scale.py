"""Times the models' commands on a table of flows, and on ten altered copies of it as more classes.

python models/scale.py android40.parquet [--only small large] [--checkout ANOTHER_RELEASE]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import polars as pl
from recipe import by_popularity, print_table

COPIES = 10
SHIFT_A_COPY = 7  # bytes, added to every packet that is not a full segment
FULL_SEGMENT = 1100
MANY_CLASSES = 3000
CONTEXT_FLOWS = 100_000
SHOTS = 5
KILOBYTES_A_GIGABYTE = 1e6
# A program of its own, so that any release can run it.
ENROLLING = """
import sys, timeit, trafficfsl
base, shots, flows = map(trafficfsl.read_flows, sys.argv[1:])
model = trafficfsl.fit(base)
flows = flows.tail(39_000)
print(min(timeit.repeat(lambda: model.enroll(shots, replace=True), number=1, repeat=7)))
print(min(timeit.repeat(lambda: model.enroll(shots), number=1, repeat=1)))
print(min(timeit.repeat(lambda: model.predict(flows), number=1, repeat=7)))
"""
ENROLLING_ROWS = (
    "enrol 25 flows in place of the base classes",
    "enrol them beside the base classes",
    "predict 39,000 flows among the base classes",
)


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    gigabytes: float


Rows = Iterator[tuple[str, tuple[float, ...]]]


def run(*commands: list[object]) -> Cost:
    """Run trafficfsl commands side by side. Return the time of all, and the most memory of one."""
    started = time.monotonic()
    processes = [
        subprocess.Popen(
            [sys.executable, "-P", "-m", "trafficfsl", *map(str, command)],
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


def altered(flows: pl.LazyFrame, copies: range) -> pl.LazyFrame:
    size = pl.element()
    return pl.concat(
        flows.with_columns(
            pl.col("sizes").list.eval(size + (size < FULL_SEGMENT) * SHIFT_A_COPY * copy),
            pl.col("label", "capture").cast(pl.String) + f"#{copy}",
        )
        for copy in copies
    )


def write_sequences(source: Path, name: str, path: Path) -> None:
    columns = ["label", "capture", "start_time", "protocol", "sizes", "directions", "gaps"]
    flows = pl.scan_parquet(source).select(columns)
    base, validation, _ = by_popularity(flows.select("label").collect())
    shots = flows.group_by("label", maintain_order=True).head(SHOTS).collect()
    first_capture = flows.filter(pl.col("capture") == pl.col("capture").first())
    tables = {
        "small": altered(flows, range(1)),
        "large": altered(flows, range(COPIES)),
        "capture": altered(first_capture, range(COPIES, COPIES + 1)),
        "base": flows.filter(pl.col("label").is_in(base)),
        "shots": shots.lazy().filter(pl.col("label").is_in(validation[:5])),
        "classes": altered(shots.lazy(), range(MANY_CLASSES // shots["label"].n_unique())),
        "client": flows.head(CONTEXT_FLOWS).with_columns(client_ip=pl.lit("192.0.2.1")),
    }
    tables[name].sink_parquet(path)


class Workloads(NamedTuple):
    source: Path
    folder: Path

    def table(self, name: str) -> Path:
        path = self.folder / f"{name}.parquet"
        if not path.exists():
            sequences = self.folder / "sequences.parquet"
            # In a process of its own: on Linux, a child's peak memory starts at its parent's.
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                pool.submit(write_sequences, self.source, name, sequences).result()
            run(["import", "sequences", sequences, path])
            sequences.unlink()
        return path

    def model(self, name: str) -> Path:
        return self.folder / f"{name}.safetensors"


def time_first_fit(work: Workloads) -> Rows:
    fit = ["fit", work.table("shots"), "-o", work.model("shots")]
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, NUMBA_CACHE_DIR=cache):
        yield "`fit` on 25 flows, with its compiling", run(fit)
        yield "the same again", run(fit)


def time_enrolling(work: Workloads) -> Rows:
    command = [sys.executable, "-P", "-c", ENROLLING, *map(work.table, ("base", "shots", "small"))]
    printed = subprocess.check_output(command, text=True)
    for name, seconds in zip(ENROLLING_ROWS, printed.split(), strict=True):
        yield f"in Python, {name}", (float(seconds),)


def time_table(work: Workloads, size: str) -> Rows:
    table = work.table(size)
    model = work.model(size)
    other = ["-o", work.model("other")]
    verdicts = ["-o", work.folder / "verdicts.parquet"]
    label = pl.scan_parquet(table).select("label").head(1).collect().item()
    yield f"`fit`, {size}", run(["fit", table, "-o", model])
    yield f"`enroll` one capture, {size}", run(["enroll", model, work.table("capture"), *other])
    yield f"`forget` one class, {size}", run(["forget", model, label, *other])
    yield f"`predict`, {size}", run(["predict", model, table, *verdicts])
    if size == "small":
        yield "with `--explain`", run(["predict", model, table, "--explain", *verdicts])
        yield "two of those fits at once", run(["fit", table, "-o", model], ["fit", table, *other])


def time_others(work: Workloads) -> Rows:
    for size in ("small", "large"):
        table = work.table(size)
        network = ["--method", "cl-metaflow", "-o", work.model("network")]
        yield f"`inspect`, {size}", run(["inspect", table])
        yield f"`export`, {size}", run(["export", table, work.folder / "features.parquet"])
        yield f"`evaluate --episodes 200`, {size}", run(["evaluate", table, "--episodes", 200])
        yield f"`fit --method cl-metaflow`, {size}", run(["fit", table, *network])


def time_context(work: Workloads) -> Rows:
    model = work.model("classes")
    predict = ["predict", model, work.table("client"), "-o", work.folder / "verdicts.parquet"]
    yield f"`fit` of {MANY_CLASSES:,} classes", run(["fit", work.table("classes"), "-o", model])
    yield f"`predict --context` on {CONTEXT_FLOWS:,} flows", run([*predict, "--context"])


PARTS = {
    "first": time_first_fit,
    "enrol": time_enrolling,
    "small": lambda work: time_table(work, "small"),
    "large": lambda work: time_table(work, "large"),
    "context": time_context,
    "others": time_others,
}


def measured(work: Workloads, parts: list[str]) -> Iterator[list[str]]:
    # So that no other part waits for the compiler.
    run(["fit", work.table("shots"), "-o", work.model("shots")])
    run(["predict", work.model("shots"), work.table("shots"), "--explain"])
    for part in parts:
        for name, cost in PARTS[part](work):
            yield [name, *(f"{value:.2f}" for value in cost)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "table", type=Path, help="labelled flows or sequences of 25 classes or more"
    )
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--checkout", type=Path, help="the source of the release to time")
    parser.add_argument("--folder", type=Path, help="keep that release's tables and models here")
    given = parser.parse_args()
    if given.checkout:
        os.environ["PYTHONPATH"] = str(given.checkout.resolve())
    with tempfile.TemporaryDirectory() as temporary:
        work = Workloads(given.table, given.folder or Path(temporary))
        work.folder.mkdir(exist_ok=True)
        columns = ["Work", "Seconds", "CPU seconds", "Peak GB"]
        print_table("Whole commands", columns, measured(work, given.only))


if __name__ == "__main__":
    main()
