"""What a folder of parts holds.

Each part lists its own captures in its footer, so rows and record appear in one rename and can
never disagree. A capture that is read again goes into a new part first, and leaves the old one
afterwards: a crash in between loses nothing, and the next run tidies up.
"""

import collections
import hashlib
import json
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from trafficfsl.errors import TrafficError
from trafficfsl.extract.plan import Plan, table_metadata
from trafficfsl.extract.reading.sources import Source
from trafficfsl.extract.report import Report
from trafficfsl.storage import Location
from trafficfsl.table import columns
from trafficfsl.table.settings import Settings
from trafficfsl.table.writing import write_table

LEDGER_KEY = "trafficfsl.ledger"
FOOTER_READERS = 16


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:20]


def place_of(source: Source) -> str:
    """Stand in for a source's full path, which has no business in a table that is shared."""
    return digest(os.fsencode(source.location.path if source.location else source.name))


@dataclass
class Piece:
    """A source as it was when it was read."""

    below: str
    place: str
    size: int
    modified: int
    head: str
    head_bytes: int
    failed: bool


@dataclass
class Entry:
    """One capture's rows in one part."""

    capture: str
    origin: str  # with `capture`, what it keeps when it is read again
    version: int
    labels: list[str | None]
    pieces: list[Piece] = field(default_factory=list)
    frames: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Recipe:
    """All that must be the same throughout a folder."""

    settings: str
    labels: str
    join: bool

    @classmethod
    def of(cls, plan: Plan) -> "Recipe":
        return cls(plan.settings.to_json(), str(plan.labelling), plan.join)

    def differences(self, other: "Recipe") -> list[str]:
        found = Settings.from_json(self.settings).differences(Settings.from_json(other.settings))
        if self.labels != other.labels:
            found.append(f"labels {self.labels}, not {other.labels}")
        if self.join != other.join:
            found.append("join on, not off" if self.join else "join off, not on")
        return found


def part_metadata(recipe: Recipe, entries: Sequence[Entry]) -> dict[str, Any]:
    report = Report()
    for entry in entries:
        report.frames.update(entry.frames)
    listed = [vars(entry) | {"pieces": [vars(p) for p in entry.pieces]} for entry in entries]
    return table_metadata(report) | {LEDGER_KEY: {"recipe": vars(recipe), "entries": listed}}


def table_parts(folder: Location) -> list[str]:
    return [name for name in folder.names() if name.endswith(".parquet")]


class Ledger:
    def __init__(self, folder: Location, recipe: Recipe) -> None:
        self._folder, self._recipe = folder, recipe
        self.parts: dict[str, list[Entry]] = {}
        self.refresh()

    @property
    def entries(self) -> list[Entry]:
        return [entry for entries in self.parts.values() for entry in entries]

    def refresh(self) -> None:
        """Take in the parts that have appeared, and drop the rows that they supersede."""
        fresh = [name for name in table_parts(self._folder) if name not in self.parts]
        with ThreadPoolExecutor(FOOTER_READERS) as pool:
            self.parts.update(zip(fresh, pool.map(self._read_entries, fresh)))
        rivals = collections.defaultdict(list)
        for name, entries in self.parts.items():
            for entry in entries:
                # More frames win, so a reading that broke off never replaces a whole one.
                rank = (sum(entry.frames.values()), entry.version, name)
                rivals[entry.capture, entry.origin].append(rank)
        for name, entries in list(self.parts.items()):
            kept = [e for e in entries if max(rivals[e.capture, e.origin])[-1] == name]
            if len(kept) < len(entries):
                self._keep_only(name, kept)

    def _read_entries(self, name: str) -> list[Entry]:
        part = self._folder.child(name)
        try:
            with part.open() as file:
                ledger = json.loads(pq.read_metadata(file).metadata[LEDGER_KEY.encode()])
        except FileNotFoundError:  # another run on the same object store has just removed it
            return []
        except (pa.ArrowInvalid, KeyError, TypeError):
            raise TrafficError(
                f"{part} is damaged, or is no part that extract wrote. Move it away."
            ) from None
        if differences := Recipe(**ledger["recipe"]).differences(self._recipe):
            raise TrafficError(
                f"{self._folder} was made with other settings: {'; '.join(differences)}. "
                "Use those settings, or another folder."
            )
        return [
            Entry(**entry | {"pieces": [Piece(**piece) for piece in entry["pieces"]]})
            for entry in ledger["entries"]
        ]

    def _keep_only(self, name: str, kept: list[Entry]) -> None:
        import pyarrow.compute as pc

        part, self.parts[name] = self._folder.child(name), kept
        try:
            if not kept:
                part.filesystem.delete_file(part.path)
                return
            with part.open() as file:
                old, captures = pq.ParquetFile(file), columns.strings([e.capture for e in kept])
                batches = (b.filter(pc.is_in(b["capture"], captures)) for b in old.iter_batches())
                schema = old.schema_arrow.remove_metadata()
                write_table(part, schema, batches, lambda: part_metadata(self._recipe, kept))
        except FileNotFoundError:
            self.parts[name] = []
