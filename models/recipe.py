"""What the experiment recipes share: their options, their resumable cells and their tables."""

import argparse
import json
import re
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from trafficfsl.storage import whole_or_nothing


class Experiment:
    """Keeps each finished cell on disk, so that a second run goes on where the first stopped."""

    def __init__(self, description: str, tables: Sequence[str], parts: Sequence[str]) -> None:
        parser = argparse.ArgumentParser(description=description)
        for table in tables:
            parser.add_argument(table, type=Path, help="a flow table")
        parser.add_argument("--only", nargs="+", choices=parts, default=parts)
        parser.add_argument("--paper", action="store_true", help="the full schedule: use a GPU")
        parser.add_argument("--runs", type=Path, default=Path("runs"))
        self.given = parser.parse_args()

    def cell(self, name: str, compute: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        schedule = "paper" if self.given.paper else "short"
        path = self.given.runs / schedule / (re.sub(r"[^\w.-]+", "_", name) + ".json")
        if not path.exists():
            started = time.monotonic()
            result = compute(*arguments, **options)
            with whole_or_nothing(path) as file:
                file.write(json.dumps(result).encode())
            print(f"{name}: {time.monotonic() - started:.0f} s", file=sys.stderr, flush=True)
        return json.loads(path.read_text())


def scores(*arguments: Any, **options: Any) -> list[dict[str, Any]]:
    import trafficfsl

    return trafficfsl.evaluate(*arguments, **options).to_dict()["results"]


def by_popularity(flows: pl.DataFrame) -> tuple[list[str], list[str], list[str]]:
    """Return the base, validation and test classes: 24/8/8 of 40, or 320/80/100 of 500."""
    names = flows["label"].value_counts().sort("count", "label", descending=[True, False])["label"]
    test, validation = len(names) // 5, round(len(names) * (0.16 if len(names) > 100 else 0.2))
    base = len(names) - validation - test
    return names[:base].to_list(), names[base:-test].to_list(), names[-test:].to_list()


def of_classes(flows: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
    return flows.filter(pl.col("label").is_in(names))


def print_table(title: str, header: Sequence[object], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n{title}\n")
    for row in (header, ["---"] * len(header), *rows):
        cells = (f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row)
        print("| " + " | ".join(cells) + " |", flush=True)
