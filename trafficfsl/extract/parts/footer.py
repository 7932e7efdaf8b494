"""What a part's footer says of the captures in it, and how rows take their names and labels.

Rows and record thus appear in one rename.
"""

import base64
import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from trafficfsl.extract.labels import Labelling
from trafficfsl.extract.parts.content import CaptureContent
from trafficfsl.extract.plan import Plan
from trafficfsl.extract.reading.sources import Labels
from trafficfsl.extract.report import Report
from trafficfsl.kernels import Array
from trafficfsl.table import columns
from trafficfsl.table.parquet import stored_metadata
from trafficfsl.table.settings import FORMAT_VERSION, Settings

LEDGER_KEY = "trafficfsl.ledger"
PLACES_KEPT = 8  # for each piece; rotation would add one a day

NUMBER_OF_REUSED_NAME = re.compile(r"#\d+$")


def short_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:20]


def stand_in(path: str) -> str:
    """A full path has no business in a table that is shared."""
    return short_hash(os.fsencode(path))


class Sighting(NamedTuple):
    """A file as it was listed before it was read. While it stays so, it need not be read again."""

    size: int
    modified: int
    changed: int
    frames: int  # fewer than its piece's, if it is an unfinished copy
    home: str  # what it must leave to get another label: its folder or, if names count, its place
    labelled_by: str | None  # the label that it first had in that home or, under rules, the name


@dataclass(eq=False)
class StoredPiece:
    """One file's frames, wherever that file has been."""

    content: CaptureContent
    skipped: int = 0  # so many of the first frames are in another capture
    sightings: dict[str, Sighting] = field(default_factory=dict)  # by place
    migration_note: dict[str, Any] | None = None  # see `migration`

    def sighting_in(self, home: str) -> Sighting | None:
        return next((each for each in self.sightings.values() if each.home == home), None)

    def note(self, place: str, sighting: Sighting) -> bool:
        """Remember the file at a place, and tell whether that is news."""
        earlier = self.sightings.get(place)
        if at_home := self.sighting_in(sighting.home):
            sighting = sighting._replace(labelled_by=at_home.labelled_by)
        if sighting != earlier:
            others = [item for item in self.sightings.items() if item[0] != place]
            self.sightings = dict([*others, (place, sighting)])
        return sighting != earlier

    def inherit(self, shorter: "StoredPiece") -> None:
        """Take over the files of the piece that this one has grown from."""
        own = self.sightings
        self.sightings = dict(shorter.sightings)
        for place, sighting in own.items():
            self.note(place, sighting)

    def forget_old_places(self, in_use: int) -> None:
        self.sightings = dict(list(self.sightings.items())[-(in_use + PLACES_KEPT) :])


@dataclass(eq=False)
class StoredCapture:
    """The rows of one part that have one `capture` value."""

    name: str
    labels: Labels
    pieces: list[StoredPiece]  # several if they are joined, and none for a pipe
    outcomes: dict[str, int]  # frames, by what came of them

    @property
    def frames(self) -> int:
        return sum(piece.content.frames - piece.skipped for piece in self.pieces)


class FolderSettings(NamedTuple):
    """All that must be the same throughout a folder."""

    settings: str
    labels: str
    join: bool

    @classmethod
    def of(cls, plan: Plan) -> "FolderSettings":
        return cls(plan.settings.to_json(), str(plan.labelling), bool(plan.join))

    def differences(self, other: "FolderSettings") -> list[str]:
        ours = Settings.from_json(self.settings)
        theirs = Settings.from_json(other.settings)
        pairs = {
            "duplicates": (ours.duplicates, theirs.duplicates),
            "tunnel ports": [" ".join(each.tunnel_ports) or "none" for each in (ours, theirs)],
            "labels": (self.labels, other.labels),
            "join": ["on" if each.join else "off" for each in (self, other)],
        }
        found = [f"{name} {own}, not {new}" for name, (own, new) in pairs.items() if own != new]
        return ours.differences(theirs) + found


class Footer(NamedTuple):
    settings: FolderSettings
    captures: list[StoredCapture]

    def metadata(self) -> dict[str, Any]:
        report = Report()
        for capture in self.captures:
            report.frames.update(capture.outcomes)
        captures = [
            vars(capture) | {"pieces": [_piece_as_json(piece) for piece in capture.pieces]}
            for capture in self.captures
        ]
        ledger = {
            "format_version": FORMAT_VERSION,
            "recipe": self.settings._asdict(),
            "captures": captures,
        }
        return report.table_metadata() | {LEDGER_KEY: ledger}

    @classmethod
    def from_json(cls, ledger: dict[str, Any]) -> "Footer":
        captures = [
            StoredCapture(
                capture["name"],
                tuple(capture["labels"]),
                [_piece_from_json(piece) for piece in capture["pieces"]],
                capture["outcomes"],
            )
            for capture in ledger["captures"]
        ]
        return cls(FolderSettings(**ledger["recipe"]), captures)


def ledger_in(file: Any) -> dict[str, Any]:
    return dict(json.loads(stored_metadata(file)[LEDGER_KEY]))


def _piece_as_json(piece: StoredPiece) -> dict[str, Any]:
    *numbers, marks = piece.content
    return vars(piece) | {"content": [*numbers, base64.b64encode(marks).decode()]}


def _piece_from_json(piece: dict[str, Any]) -> StoredPiece:
    frames, digest, latest, marks = piece["content"]
    return StoredPiece(
        CaptureContent(frames, digest, latest, base64.b64decode(marks)),
        piece["skipped"],
        {place: Sighting(*sighting) for place, sighting in piece["sightings"].items()},
        piece["migration_note"],
    )


def as_stored(name: str) -> str:
    """Return a file's name as the `capture` column holds it, which must be valid text."""
    return name.encode(errors="backslashreplace").decode()


def restated(
    batches: Iterable[pa.RecordBatch], captures: Mapping[str, StoredCapture], labelling: Labelling
) -> Iterator[pa.RecordBatch]:
    """Keep the rows whose `capture` is a key of `captures`, and make them its value's."""
    for batch in batches:
        names, codes = capture_names(batch)
        owners = [captures.get(name) for name in names]
        if not all(owners):
            kept = np.flatnonzero(np.array([bool(owner) for owner in owners])[codes])
            batch = batch.take(columns.numbers(kept))
            codes = codes[kept]
        if not batch.num_rows:
            continue
        for number, column in enumerate(labelling.columns):
            labels = [owner.labels[number] if owner else None for owner in owners]
            batch = with_text(batch, column, labels, codes)
        own_names = [owner.name if owner else "" for owner in owners]
        if labelling.rules:
            file_names = [NUMBER_OF_REUSED_NAME.sub("", name) for name in own_names]
            batch = labelling.rules.label_batch(with_text(batch, "capture", file_names, codes))
        yield with_text(batch, "capture", own_names, codes)


def capture_names(batch: pa.RecordBatch) -> tuple[list[str], Array]:
    """Return the distinct values of `capture`, and each row's position among them."""
    encoded = batch["capture"].dictionary_encode()
    return encoded.dictionary.to_pylist(), np.from_dlpack(encoded.indices)


def with_text(
    batch: pa.RecordBatch, column: str, texts: Sequence[str | None], codes: Array
) -> pa.RecordBatch:
    values = columns.choices(columns.strings(texts), codes)
    return batch.set_column(batch.schema.get_field_index(column), column, values)
