"""What a result came from, so that it can be cited and run again."""

import hashlib
import importlib.metadata
import json
import os
import platform
from collections.abc import Iterable, Mapping
from typing import Any

import polars as pl

import trafficfsl
from trafficfsl.arguments import as_list
from trafficfsl.errors import TrafficError
from trafficfsl.sources import Source
from trafficfsl.sources.source import Captures, InMemory, Table
from trafficfsl.storage import Location, PathLike, locate, shown
from trafficfsl.table.parquet import column_names_in, open_parquet, stored_metadata

LIBRARIES = ("numba", "numpy", "polars", "pyarrow", "scikit-learn", "scipy", "torch")
RECORD_FILE = "record.json"  # in an exported folder
RECORD_KEY = "trafficfsl.evaluation"  # in the metadata of a file of episodes
SUMMED_COLUMNS = ("label", "capture", "start_time", "sizes", "directions", "gaps")
BLOCK_BYTES = 8 << 20
SHOWN_DIGITS = 12


def software() -> dict[str, Any]:
    versions = {name: importlib.metadata.version(name) for name in LIBRARIES}
    return {
        "version": trafficfsl.__version__,
        "libraries": {"python": platform.python_version(), **versions},
        "machine": f"{platform.system()} {platform.machine()}",
    }


def file_entry(path: PathLike) -> dict[str, Any]:
    return {"paths": [shown(path)], "sha256": [_checksum([locate(path)])]}


def source_entry(inputs: Any, source: Source) -> dict[str, Any]:
    """Name the inputs, and sum each table, frame or run of captures. A pipe has no checksum."""
    checksums = []
    for part in source.parts:
        if isinstance(part, InMemory):
            checksums.append(_frame_checksum(part.frame))
        elif isinstance(part, Table):
            checksums.append(_checksum(part.files))
        elif isinstance(part, Captures):
            files = [one for one in part.plan.sources if not (one.is_pipe or one.unreadable)]
            places = [one.location for one in files if one.location]
            checksums.append(_checksum(places) if places else "")
    paths = [shown(one) if isinstance(one, str | os.PathLike) else None for one in as_list(inputs)]
    return {"paths": paths, "sha256": checksums}


def _checksum(files: Iterable[Location]) -> str:
    """Return a file's SHA-256. Of several, return that of their checksums, one a line."""
    checksums = []
    for location in files:
        digest = hashlib.sha256()
        with location.open() as file:
            while (block := file.read_buffer(BLOCK_BYTES)).size:
                digest.update(block)
        checksums.append(digest.hexdigest())
    lines = "".join(f"{checksum}\n" for checksum in checksums)
    return checksums[0] if len(checksums) == 1 else hashlib.sha256(lines.encode()).hexdigest()


def _frame_checksum(frame: pl.DataFrame) -> str:
    """It holds for one version of Polars, whose hashes it sums."""
    columns = frame.select(name for name in SUMMED_COLUMNS if name in frame.columns)
    plain = columns.cast({pl.selectors.categorical(): pl.String})
    return hashlib.sha256(plain.hash_rows().to_numpy().tobytes()).hexdigest()


def citation(record: Mapping[str, Any]) -> str:
    """Return the line that goes under a table."""
    inputs = [
        f"{', '.join(path or 'a frame' for path in entry['paths'])} "
        f"({', '.join(checksum[:SHOWN_DIGITS] or 'no checksum' for checksum in entry['sha256'])})"
        for entries in record["inputs"].values()
        for entry in entries
    ]
    return f"trafficfsl {record['version']}, seed {record['seed']}. SHA-256: {'; '.join(inputs)}."


def read_result(path: PathLike | Location) -> dict[str, Any]:
    """Read what `--json`, `--export` or `--episodes-out` wrote."""
    place = locate(path)
    if place.is_folder():
        place = place.child(RECORD_FILE)
    if not place.exists():
        raise TrafficError(f"{place} does not exist.")
    if column_names_in(place) is None:
        text: str | bytes = place.read()
    else:
        with open_parquet(place) as file:
            text = stored_metadata(file).get(RECORD_KEY, "")
    try:
        result: dict[str, Any] = json.loads(text)
        citation(record := result["record"])
        if result["results"] and record["methods"] and isinstance(record["arguments"], dict):
            return result
    except (ValueError, KeyError, TypeError, AttributeError):
        pass
    raise TrafficError(
        f"{place} holds no record of an evaluation. Give what --json, --export or --episodes-out "
        "wrote."
    )
