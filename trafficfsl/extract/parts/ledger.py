"""What a folder of parts holds. Changes are made in memory, and `save` writes them part by part."""

import collections
import contextlib
import os
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import filelock
import pyarrow as pa
import pyarrow.parquet as pq

from trafficfsl.errors import TrafficError
from trafficfsl.extract.parts import migration
from trafficfsl.extract.parts.catalogue import Catalogue, InputFile
from trafficfsl.extract.parts.footer import (
    FolderSettings,
    Footer,
    StoredCapture,
    ledger_in,
    restated,
)
from trafficfsl.extract.plan import Plan
from trafficfsl.extract.reading.sources import Labels
from trafficfsl.storage import TEMPORARY_SUFFIX, Location, discard, publish, whole_or_nothing
from trafficfsl.table.parquet import open_parquet, write_parquet

FOOTER_READERS = 16

NUMBERED = re.compile(r"part-(\d+)-")
LOCK_NAME = ".lock"
ABANDONED_SECONDS = 24 * 3600  # on an object store, a younger temporary may be another run's


class RowsAt(NamedTuple):
    """Where a capture's rows are now, and under which name."""

    file: Location
    name: str


class _Overtaken(Exception):
    """Another run on the same object store has changed the part that is being written."""


class Ledger:
    def __init__(self, folder: Location, plan: Plan, files: Sequence[InputFile]) -> None:
        self.folder = folder
        self.settings = FolderSettings.of(plan)
        self.catalogue = Catalogue(files)
        self.part_of: dict[StoredCapture, str] = {}
        self.was_overtaken = False  # so that some rows could not be stored
        self._plan = plan
        self._files = files
        self._parts: dict[str, dict[StoredCapture, RowsAt]] = {}
        self._on_disk: dict[str, list[tuple[str, int]]] = {}  # see `_summary`
        self._unsaved: set[str] = set()
        self.load()
        self.new_part_names = new_part_names(self._parts)

    def load(self) -> None:
        """Take in the parts that are new to this run."""
        names = [name for name in part_names(self.folder) if name not in self._parts]
        with ThreadPoolExecutor(FOOTER_READERS) as pool:
            ledgers = pool.map(read_ledger, map(self.folder.child, names))
            found = {name: ledger for name, ledger in zip(names, ledgers) if ledger}
        footers = {name: migration.footer_of(ledger, self._plan) for name, ledger in found.items()}
        for name, footer in footers.items():
            self._check_settings(footer.settings)
            self._on_disk[name] = _summary(footer.captures)
        self._unsaved |= migration.bring_up_to_date(found, footers, self._files)
        for name, footer in footers.items():
            part = self.folder.child(name)
            self._parts[name] = {capture: RowsAt(part, capture.name) for capture in footer.captures}
            self.part_of |= dict.fromkeys(footer.captures, name)
        self.catalogue.add(capture for footer in footers.values() for capture in footer.captures)

    def add(self, capture: StoredCapture, part: str, rows: RowsAt) -> None:
        self._parts.setdefault(part, {})[capture] = rows
        self.part_of[capture] = part
        self.catalogue.add([capture])
        self.mark_changed(capture)

    def remove(self, capture: StoredCapture) -> None:
        self.mark_changed(capture)
        self.catalogue.remove(capture)
        del self._parts[self.part_of.pop(capture)][capture]

    def relabel(self, capture: StoredCapture, name: str, labels: Labels) -> None:
        self.catalogue.rename(capture, name)
        capture.labels = labels
        self.mark_changed(capture)

    def mark_changed(self, capture: StoredCapture) -> None:
        self._unsaved.add(self.part_of[capture])

    def save(self) -> None:
        """Write the parts that gain rows first, so that a kill in between loses none."""
        for name in sorted(self._unsaved, key=lambda name: (not self._gains_rows(name), name)):
            try:
                self._write(name)
            except (_Overtaken, TrafficError, OSError) as error:
                is_gone = name in self._on_disk and not self.folder.child(name).exists()
                if not (isinstance(error, _Overtaken) or is_gone):
                    raise
                self.was_overtaken |= self._gains_rows(name)
                self._unsaved.remove(name)
            else:
                self._note_saved(name)

    def save_as_drafted(self, name: str, draft: Location) -> None:
        """Spare writing a new part again, whose captures are just those of the draft."""
        publish(draft, self.folder.child(name))
        self._note_saved(name)

    def write_new(self, captures: list[StoredCapture], batches: Iterable[pa.RecordBatch]) -> None:
        """Write a part that no draft precedes."""
        self.catalogue.add(captures)
        self._write_part(self.folder.child(next(self.new_part_names)), captures, batches)

    def _check_settings(self, stored: FolderSettings) -> None:
        if stored != self.settings and (differences := stored.differences(self.settings)):
            raise TrafficError(
                f"{self.folder} was made with other settings: {'; '.join(differences)}. "
                "Use those settings, or another folder."
            )

    def _gains_rows(self, name: str) -> bool:
        path = self.folder.child(name).path
        return any(rows.file.path != path for rows in self._parts[name].values())

    def _note_saved(self, name: str) -> None:
        part = self.folder.child(name)
        self._parts[name] = {capture: RowsAt(part, capture.name) for capture in self._parts[name]}
        self._on_disk[name] = _summary(self._parts[name])
        self._unsaved.remove(name)

    def _write(self, name: str) -> None:
        part = self.folder.child(name)
        if not self.folder.is_local and name in self._on_disk:
            with open_parquet(part) as file:
                self._check_not_overtaken(name, file)
        if not self._parts[name]:
            if name not in self._on_disk:
                return
            with contextlib.suppress(OSError):  # a role that may not delete leaves an empty part
                part.delete()
                return
        self._write_part(part, list(self._parts[name]), self._rows_of(name))

    def _write_part(
        self, part: Location, captures: list[StoredCapture], batches: Iterable[pa.RecordBatch]
    ) -> None:
        with whole_or_nothing(part) as file:
            write_parquet(
                file, self._plan.schema, batches, Footer(self.settings, captures).metadata
            )

    def _rows_of(self, name: str) -> Iterator[pa.RecordBatch]:
        files: dict[str, Location] = {}
        owners: dict[str, dict[str, StoredCapture]] = collections.defaultdict(dict)
        for capture, rows in self._parts[name].items():
            files[rows.file.path] = rows.file
            owners[rows.file.path][rows.name] = capture
        for path, location in files.items():
            with open_parquet(location) as file:
                batches = migration.batches_of(file, self._plan.schema)
                yield from restated(batches, owners[path], self._plan.labelling)

    def _check_not_overtaken(self, name: str, file: pq.ParquetFile) -> None:
        footer = migration.footer_of(ledger_in(file), self._plan)
        if _summary(footer.captures) != self._on_disk[name]:
            raise _Overtaken


def _summary(captures: Iterable[StoredCapture]) -> list[tuple[str, int]]:
    """Return what changes whenever a part's rows do."""
    return sorted((capture.name, sum(capture.outcomes.values())) for capture in captures)


def part_names(folder: Location) -> list[str]:
    visible = (name for name in folder.names() if not name.startswith((".", "_")))
    return [name for name in visible if name.endswith(".parquet")]


def new_part_names(existing: Iterable[str]) -> Iterator[str]:
    """Yield names that sort after the others, and that no other run will choose."""
    number = max((int(match[1]) for name in existing if (match := NUMBERED.match(name))), default=0)
    while True:
        number += 1
        yield f"part-{number:07}-{os.urandom(4).hex()}.parquet"


def read_ledger(part: Location) -> dict[str, Any] | None:
    """Return the footer's JSON, or None if another run on the same store has removed the part."""
    try:
        with open_parquet(part) as file:
            return ledger_in(file)
    except (TrafficError, FileNotFoundError, KeyError, ValueError):
        if not part.exists():
            return None
        raise TrafficError(
            f"{part} is damaged, or is no part that extract wrote. Move it away."
        ) from None


@contextlib.contextmanager
def exclusive(folder: Location) -> Iterator[None]:
    """Keep other runs out of a local folder, and leave no temporary file behind.

    The lock ends with the process, however that ends.
    """
    if not folder.is_local:
        yield
        _remove_temporaries(folder)
        return
    os.makedirs(folder.path, exist_ok=True)
    try:
        lock = filelock.FileLock(folder.child(LOCK_NAME).path).acquire(blocking=False)
    except filelock.Timeout:
        raise TrafficError(f"Another run is writing to {folder}. Wait for it to end.") from None
    with lock:
        _remove_temporaries(folder)
        yield


def _remove_temporaries(folder: Location) -> None:
    for name in folder.names():
        if name.startswith(".part-") and name.endswith(TEMPORARY_SUFFIX):
            temporary = folder.child(name)
            age = time.time() - (temporary.info().mtime_ns or 0) / 1e9
            if folder.is_local or age > ABANDONED_SECONDS:
                discard(temporary)
