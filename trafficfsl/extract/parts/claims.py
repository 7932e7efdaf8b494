"""Decides which files to extract, and which of them together."""

import collections
import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

from trafficfsl.extract.ordering.rotation import rotation_key, rotations
from trafficfsl.extract.parts.catalogue import Catalogue, InputFile
from trafficfsl.extract.parts.content import CaptureContent, ContentIndex
from trafficfsl.extract.parts.footer import StoredCapture, StoredPiece
from trafficfsl.extract.parts.relabelling import FilesByPiece, files_by_capture, moved_file
from trafficfsl.extract.plan import Plan, joined_capture
from trafficfsl.extract.reading.sources import Capture, Labels


class Stretch(NamedTuple):
    """A file's frames, less the first `skipped`."""

    file: InputFile
    skipped: int = 0


class PlannedCapture(NamedTuple):
    """What is to become one capture."""

    stretches: list[Stretch]
    labels: Labels
    pause: int | None = None  # as in `Capture`

    def capture(self) -> Capture:
        sources = [stretch.file.source for stretch in self.stretches]
        if len(sources) > 1:
            return dataclasses.replace(joined_capture(sources, self.labels), pause=self.pause)
        return Capture(sources[0].name, (sources[0],), self.labels, self.pause)


# Captures that are read together: those of one label may be a rotation, and those of several are a
# joined one that is split between classes, and go into the folder together or not at all.
Claim: TypeAlias = list[PlannedCapture]


def unread_files(catalogue: Catalogue, files: Sequence[InputFile]) -> list[InputFile]:
    return [file for file in files if not file.is_read and not catalogue.holdings_of(file)]


def lone_files(files: Sequence[InputFile], plan: Plan) -> list[InputFile]:
    """Return the files that are not to be joined with any of the others."""
    if not plan.finds_rotations:
        return [] if plan.join else list(files)
    series = [rotation_key(file.source, file.labels) for file in files]
    sizes = collections.Counter(series)
    return [file for file, own in zip(files, series) if sizes[own] == 1]


def each_alone(files: Sequence[InputFile]) -> list[Claim]:
    return [[PlannedCapture([Stretch(file)], file.labels)] for file in files]


def joined_claims(catalogue: Catalogue, files: Sequence[InputFile], plan: Plan) -> list[Claim]:
    """Join new pieces to a capture that can be read again, whole.

    That is the one that they follow or, with --join, the last of their label. Of a capture that
    cannot, the frames that a piece has gained go with the new pieces.
    """
    new: dict[Labels, list[Stretch]] = collections.defaultdict(list)
    for file in _distinct_new_files(catalogue, files):
        new[file.labels].append(Stretch(file))
    whole = []
    for capture, by_piece in files_by_capture(catalogue, files).items():
        by_labels: dict[Labels, list[Stretch]] = collections.defaultdict(list)
        gains: list[tuple[Labels, Stretch]] = []
        for piece, file in _longest_files(catalogue, by_piece):
            labels = (moved_file(capture, piece, by_piece[piece], plan) or capture).labels
            by_labels[labels].append(Stretch(file, piece.skipped))
            if catalogue.frames_in(file) > piece.content.frames:
                gains.append((labels, Stretch(file, piece.content.frames)))
        if sum(map(len, by_labels.values())) == len(capture.pieces):
            whole.append(_WholeCapture(capture, by_labels, has_grown=bool(gains)))
        else:
            for labels, stretch in gains:
                new[labels].append(stretch)
    if not plan.join:
        return _rotation_claims(whole, new, plan)
    claims = []
    for capture, by_labels, has_grown in sorted(whole, key=_latest_time, reverse=True):
        claim = [
            PlannedCapture(own + new.pop(labels, []), labels) for labels, own in by_labels.items()
        ]
        has_new_pieces = sum(len(each.stretches) for each in claim) > len(capture.pieces)
        if has_grown or has_new_pieces or len(claim) > 1:
            claims.append(claim)
    return claims + [[PlannedCapture(stretches, labels)] for labels, stretches in new.items()]


class _WholeCapture(NamedTuple):
    capture: StoredCapture
    by_labels: dict[Labels, list[Stretch]]  # its files, by the labels that they have now
    has_grown: bool


def _rotation_claims(
    whole: Sequence[_WholeCapture], new: dict[Labels, list[Stretch]], plan: Plan
) -> list[Claim]:
    claims = []
    planned = [PlannedCapture([each], labels) for labels, own in new.items() for each in own]
    captures = [each.capture() for each in planned]
    has_news = {capture.name for capture in captures}
    new_series = {rotation_key(capture.sources[0], capture.labels) for capture in captures}
    ends = {}
    for stored in whole:
        claim = [PlannedCapture(own, labels) for labels, own in stored.by_labels.items()]
        files = [stretch.file for stretch in claim[0].stretches]
        series = (rotation_key(file.source, claim[0].labels) for file in files)
        is_timed = _latest_time(stored) > 0  # format 1 did not record it
        if len(claim) > 1:
            claims.append(claim)
        elif stored.has_grown or (new_series and is_timed and not new_series.isdisjoint(series)):
            planned += claim
            captures.append(claim[0].capture())
            gained = [file.content.latest for file in files if file.content]
            ends[captures[-1].name] = max([_latest_time(stored), *gained])
            if stored.has_grown:
                has_news.add(captures[-1].name)
    by_name = {capture.name: each for capture, each in zip(captures, planned)}
    for group in rotations(captures, ends) if plan.finds_rotations else zip(captures):
        if any(capture.name in has_news for capture in group):
            claims.append([by_name[each.name]._replace(pause=each.pause) for each in group])
    return claims


def _latest_time(whole: _WholeCapture) -> int:
    return max(piece.content.latest for piece in whole.capture.pieces)


def _longest_files(
    catalogue: Catalogue, by_piece: FilesByPiece
) -> Iterator[tuple[StoredPiece, InputFile]]:
    """Yield each piece that can be read again, with the best file for that."""
    for piece, files in by_piece.items():
        file = max(files, key=catalogue.frames_in)
        goes_on_elsewhere = any(
            other.skipped > piece.skipped for _, other in catalogue.holdings_of(file)
        )
        if catalogue.frames_in(file) >= piece.content.frames and not goes_on_elsewhere:
            yield piece, file


def _distinct_new_files(catalogue: Catalogue, files: Sequence[InputFile]) -> list[InputFile]:
    """Return the files of which the folder has nothing, less those known to be copies."""
    new = [file for file in files if not catalogue.holdings_of(file)]
    kept = {file for file in new if not file.is_read}
    index = ContentIndex[CaptureContent]()
    contents = [(file.content, file) for file in new if file.content and file.content.frames]
    for content, file in sorted(contents, key=lambda pair: -pair[0].frames):
        if not catalogue.comparer.is_like_any(content, index.near(content)):
            index.add(content, content)
            kept.add(file)
    return [file for file in new if file in kept]
