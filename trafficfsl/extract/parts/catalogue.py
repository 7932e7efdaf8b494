"""Finds a folder's captures by their content, or by a file that has not changed."""

import collections
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from trafficfsl.extract.parts.content import CaptureContent, ContentIndex
from trafficfsl.extract.parts.footer import StoredCapture, StoredPiece
from trafficfsl.extract.parts.input_files import Comparer, InputFile, Sameness
from trafficfsl.extract.parts.rows import as_stored


class Holding(NamedTuple):
    capture: StoredCapture
    piece: StoredPiece


class Catalogue:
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
