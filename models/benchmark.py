"""Times training, episodes, the default method, and two fits that share the machine.

    python models/benchmark.py flows.parquet

The table needs 25 classes or more. The part `contrastive` needs the `benchmark` extra.
"""

import argparse
import functools
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import polars as pl
from recipe import by_popularity, of_classes, print_table

import trafficfsl

PARTS = ("contrastive", "episodes", "default", "together")
NETWORK_EPOCHS = 2
# Torch comes first, as in a researcher's program, so that no variable can still be set for it.
PYTHON_FIT = """
import sys, torch, trafficfsl
flows, method, epochs, output = sys.argv[1:]
trafficfsl.fit(flows, method, epochs=epochs or None).save(output)
"""


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    taken = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        taken.append(time.perf_counter() - started)
    return statistics.median(taken)


def time_episodes(base: pl.DataFrame, unseen: pl.DataFrame) -> None:
    rows = []
    for method in ("protonet", "baseline-nn", "baseline"):
        model = trafficfsl.fit(base.group_by("label").head(50), method, epochs=0)
        taken = seconds(functools.partial(trafficfsl.evaluate, unseen, model, shots=5), repeats=3)
        rows.append([f"`{method}`", f"{taken:.2f} s"])
    print_table("1,000 episodes", ["Method", "Time"], rows)


def time_default_method(flows: pl.DataFrame, base: pl.DataFrame, unseen: pl.DataFrame) -> None:
    model = trafficfsl.fit(base)
    few = unseen.group_by("label").head(5).sort("label").head(25)
    fitting = seconds(lambda: trafficfsl.fit(flows))
    replacing = seconds(lambda: model.enroll(few, replace=True), repeats=9)
    adding = seconds(lambda: model.enroll(few), repeats=9)
    rate = len(flows) / seconds(lambda: model.predict(flows), repeats=3)
    rows = [
        [f"Fit on {len(flows):,} flows", f"{fitting:.0f} s"],
        ["Enrol 5 × 5 flows in place of the old classes", f"{1000 * replacing:.0f} ms"],
        [f"Enrol 5 × 5 flows beside {len(base):,}", f"{1000 * adding:.0f} ms"],
        [f"Predict among {len(model.classes)} classes", f"{rate:,.0f} flows a second"],
    ]
    print_table("The default method", ["Work", "Time"], rows)


def fit_at_once(count: int, flows: Path, method: str, through: str) -> None:
    epochs = "" if method == "fingerprint" else str(NETWORK_EPOCHS)
    if through == "Python":
        command = [sys.executable, "-c", PYTHON_FIT, flows, method, epochs]
    else:
        schedule = ["--epochs", epochs] if epochs else []
        command = [sys.executable, "-m", "trafficfsl", "fit", flows, "--method", method]
        command += [*schedule, "-o"]
    with tempfile.TemporaryDirectory() as folder:
        outputs = [Path(folder, f"{number}.safetensors") for number in range(count)]
        streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
        running = [subprocess.Popen([*command, output], **streams) for output in outputs]
        messages = [process.communicate()[1] for process in running]
    if any(process.returncode for process in running):
        sys.exit("".join(messages))


def time_two_fits(flows: Path) -> None:
    rows = []
    for method, through in (
        ("fingerprint", "the command"),
        ("fingerprint", "Python"),
        ("cl-metaflow", "the command"),
        ("baseline-nn", "Python"),
    ):
        alone = seconds(functools.partial(fit_at_once, 1, flows, method, through))
        together = seconds(functools.partial(fit_at_once, 2, flows, method, through))
        times = f"{alone:.1f} s", f"{together:.1f} s", f"{together / alone:.2f}×"
        rows.append([f"`{method}`", through, *times])
    print_table("Two fits at once", ["Method", "Through", "One", "Two", "As long"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("flows", type=Path)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    given = parser.parse_args()
    flows = trafficfsl.read_flows(given.flows)
    base, validation, _ = (of_classes(flows, names) for names in by_popularity(flows))
    if "contrastive" in given.only:
        from benchmark_contrastive import compare_trainers  # only this part needs the extra

        compare_trainers(base, validation)
    if "episodes" in given.only:
        time_episodes(base, validation)
    if "default" in given.only:
        time_default_method(flows, base, validation)
    if "together" in given.only:
        time_two_fits(given.flows)


if __name__ == "__main__":
    main()
