"""The files that a run was given, and the folder's captures that hold their content."""

import collections
import os
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from trafficfsl.extract.labels import Labelling
from trafficfsl.extract.parts.content import CaptureContent, Comparer, ContentIndex, Sameness
from trafficfsl.extract.parts.footer import (
    Sighting,
    StoredCapture,
    StoredPiece,
    as_stored,
    stand_in,
)
from trafficfsl.extract.reading.sources import COMPRESSION_SUFFIX, CaptureFile, Labels

# From a capture's suffix on, or else a number and a compression; and what `free_name` adds.
ROTATION = re.compile(
    rf"(?i)(\.(pcapng|pcap|cap|ntar)(?![a-z])[^/]*|(\.\d+)?{COMPRESSION_SUFFIX}(#\d+)?)$"
)


@dataclass(eq=False)
class InputFile:
    source: CaptureFile
    labels: Labels
    place: str
    home: str  # as in `Sighting`
    labelled_by: str | None  # likewise
    is_read: bool = False  # by this run
    content: CaptureContent | None = None  # once it is read, if it is a capture
    has_failed: bool = False
    is_stored: bool = False  # this run has kept rows of it

    @classmethod
    def of(cls, source: CaptureFile, labelling: Labelling) -> "InputFile":
        labels = labelling.of(source)
        path = source.location.path if source.location else source.name
        home = path if labelling.reads_file_names else os.path.dirname(path)
        labelled_by = source.name if labelling.rules else labels[0]
        return cls(source, labels, stand_in(path), stand_in(home), labelled_by)

    def sighting(self, frames: int) -> Sighting:
        return Sighting(*self._size_and_times, frames, self.home, self.labelled_by)

    @property
    def _size_and_times(self) -> tuple[int, int, int]:
        return self.source.size, self.source.modified, self.source.changed

    def is_as(self, sighting: Sighting) -> bool:
        return self._size_and_times == (sighting.size, sighting.modified, sighting.changed)


def without_rotation(name: str) -> str:
    return ROTATION.sub("", name, count=1)


class Holding(NamedTuple):
    capture: StoredCapture
    piece: StoredPiece


class Catalogue:
    """Finds a folder's captures by their content, or by a file that has not changed."""

    def __init__(self, files: Sequence[InputFile]) -> None:
        self.comparer = Comparer()
        self._files = {file.place: file for file in files}
        self._by_content = ContentIndex[Holding]()
        self._by_file: dict[InputFile, list[Holding]] = collections.defaultdict(list)
        self._names = collections.Counter[str]()

    def add(self, captures: Iterable[StoredCapture]) -> None:
        for capture in captures:
            self._names[capture.name] += 1
            for piece in capture.pieces:
                self._by_content.add(piece.content, Holding(capture, piece))
                for file in self._unchanged_files(piece):
                    self._by_file[file].append(Holding(capture, piece))
                    if piece.sightings[file.place].frames == piece.content.frames:
                        self.comparer.can_read(piece.content, file.source)

    def remove(self, capture: StoredCapture) -> None:
        self._names[capture.name] -= 1
        for piece in capture.pieces:
            self._by_content.remove(piece.content, Holding(capture, piece))
            for file in self._unchanged_files(piece):
                self._by_file[file] = [each for each in self._by_file[file] if each.piece != piece]

    def _unchanged_files(self, piece: StoredPiece) -> Iterable[InputFile]:
        for place, sighting in piece.sightings.items():
            if (file := self._files.get(place)) and file.is_as(sighting):
                yield file

    def rename(self, capture: StoredCapture, wanted: str) -> None:
        self._names[capture.name] -= 1
        capture.name = self.free_name(wanted)
        self._names[capture.name] += 1

    def free_name(self, wanted: str, taken: Collection[str] = ()) -> str:
        """Return the name or, if a capture has it, the first of name#2, name#3... that none has."""
        name = wanted = as_stored(wanted)
        number = 1
        while self._names[name] or name in taken:
            number += 1
            name = f"{wanted}#{number}"
        return name

    def holdings_of(self, file: InputFile) -> list[Holding]:
        """Return the pieces that the file is, begins with, or is the beginning of."""
        if file.is_read:
            return self.like(file.content) if file.content else []
        known = self._by_file.get(file, [])
        continued = [piece.content for _, piece in known if piece.skipped]
        return self.like(max(continued)) if continued else known

    def frames_in(self, file: InputFile) -> int:
        """Return the number of frames in a file that has holdings."""
        if file.content:
            return file.content.frames
        return self._by_file[file][0].piece.sightings[file.place].frames

    def like(self, content: CaptureContent) -> list[Holding]:
        near = self._by_content.near(content)
        if all(piece.content == content for _, piece in near):  # as for nearly every file
            return near
        found: dict[Sameness, list[Holding]] = collections.defaultdict(list)
        for holding in near:
            found[self.comparer.sameness(content, holding.piece.content)].append(holding)
        certain = found[Sameness.CERTAIN]
        presumed = found[Sameness.PRESUMED]
        if any(piece.content.frames >= content.frames for _, piece in certain):
            # The frames are accounted for, so no other is meant, unless a piece goes on from it.
            seams = {piece.skipped for _, piece in certain + presumed}
            presumed = [other for other in presumed if other.piece.content.frames in seams]
        return certain + presumed

    def others_holding(self, piece: StoredPiece) -> list[Holding]:
        """Return the other pieces that have all of this one's frames, beyond doubt."""
        return [
            other
            for other in self._by_content.near(piece.content)
            if other.piece is not piece
            and other.piece.skipped <= piece.skipped
            and other.piece.content.frames >= piece.content.frames
            and self.comparer.sameness(piece.content, other.piece.content) == Sameness.CERTAIN
        ]
