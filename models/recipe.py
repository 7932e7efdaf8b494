"""What the experiment recipes share: their options, their resumable cells and their tables."""

import argparse
import hashlib
import importlib.metadata
import itertools
import json
import re
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import polars as pl

import trafficfsl
from trafficfsl.evaluation.trainer import enrolled
from trafficfsl.models.state import Base
from trafficfsl.storage import whole_or_nothing

LIBRARIES = {"numba", "numpy", "polars", "scikit-learn", "scipy", "torch"}
NO_LIMIT = 2**32 - 1  # as `max_flows`
MANY_CLASSES = 100


def digest_of(paths: Iterable[Path]) -> str:
    """Hash the contents of these files, and of the files in these folders."""
    digest = hashlib.sha256()
    for path in paths:
        files = sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]
        for file in files:
            with file.open("rb") as content:
                digest.update(hashlib.file_digest(content, "sha256").digest())
    return digest.hexdigest()


def code_version() -> str:
    """Describe all that computes a figure: the package, the recipes and the main libraries."""
    folders = Path(trafficfsl.__file__).parent, Path(__file__).parent
    sources = [source for folder in folders for source in sorted(folder.rglob("*.py"))]
    installed = importlib.metadata.distributions()
    versions = {f"{found.name} {found.version}" for found in installed if found.name in LIBRARIES}
    return f"{digest_of(sources)} {sorted(versions)}"


class Experiment:
    """Keeps each finished cell on disk, so that a second run goes on where the first stopped.

    Cells lie in a folder named after the data and the code: a change in either computes them anew.
    """

    def __init__(
        self,
        description: str,
        tables: Sequence[str],
        parts: Sequence[str],
        methods: Sequence[str] = (),
        **counts: str,
    ) -> None:
        """`counts` are further options that take a number, each with its help."""
        parser = argparse.ArgumentParser(description=description)
        for table in tables:
            parser.add_argument(table, type=Path, help="a flow table")
        parser.add_argument("--only", nargs="+", choices=parts, default=parts)
        if methods:
            parser.add_argument("--methods", nargs="+", choices=methods, default=methods)
        for name, text in counts.items():
            parser.add_argument(f"--{name.replace('_', '-')}", type=int, help=text)
        parser.add_argument("--paper", action="store_true", help="the full protocol")
        parser.add_argument("--runs", type=Path, default=Path("runs"))
        self.given = parser.parse_args()
        paths = [getattr(self.given, table) for table in tables]
        for path in paths:
            if not path.exists():
                parser.error(f"{path} does not exist")
        chosen = [getattr(self.given, name) for name in counts]
        origin = hashlib.sha256(
            f"{digest_of(paths)} {code_version()} {chosen}".encode()
        ).hexdigest()
        schedule = "paper" if self.given.paper else "short"
        self.folder = self.given.runs / f"{schedule}-{origin[:16]}"

    def cell(self, name: str, compute: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        """Return what `compute` does, as JSON gives it back. `name` tells the cell from others."""
        readable = re.sub(r"[^\w.-]+", "_", name)[:100]
        path = self.folder / f"{readable}-{hashlib.sha256(name.encode()).hexdigest()[:8]}.json"
        if not path.exists():
            started = time.monotonic()
            result = compute(*arguments, **options)
            with whole_or_nothing(path) as file:
                file.write(json.dumps(result).encode())
            print(f"{name}: {time.monotonic() - started:.0f} s", file=sys.stderr, flush=True)
        return json.loads(path.read_text())


def scores(*arguments: Any, **options: Any) -> list[dict[str, Any]]:
    return trafficfsl.evaluate(*arguments, **options).to_dict()["results"]


def trained_model(base: Base, flows: pl.DataFrame) -> trafficfsl.Model:
    """Wrap a trained method for `evaluate`, whose episodes fit their own heads."""
    few = flows.unique("label", keep="first", maintain_order=True).head(2)
    return trafficfsl.Model(enrolled(base, few))


def by_popularity(flows: pl.DataFrame) -> tuple[list[str], list[str], list[str]]:
    """Return the base, validation and test classes: 24/8/8 of 40, or 320/80/100 of 500."""
    counts = flows["label"].drop_nulls().value_counts()
    names = counts.sort("count", "label", descending=[True, False])["label"].to_list()
    validation_share = 0.16 if len(names) > MANY_CLASSES else 0.2
    first_test = len(names) - len(names) // 5
    first_validation = first_test - round(len(names) * validation_share)
    return names[:first_validation], names[first_validation:first_test], names[first_test:]


def of_classes(flows: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
    return flows.filter(pl.col("label").is_in(names))


def place_in_class(seed: int = 0) -> pl.Expr:
    """Number each class's flows in a random order, to sample them or to deal them into folds."""
    return pl.int_range(pl.len()).shuffle(seed).over("label")


def print_table(title: str, header: Sequence[object], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n{title}\n")
    for row in itertools.chain([header, ["---"] * len(header)], rows):
        cells = (f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row)
        print("| " + " | ".join(cells) + " |", flush=True)
