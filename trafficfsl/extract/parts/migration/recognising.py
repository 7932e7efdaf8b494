"""Finds the files of the pieces that format 1 recorded.

It knew a file by its path, size and time, and by a hash of its first 4 KiB. Those stay with the
piece, as its `migration_note`, until a file turns up from which its content can be taken.
"""

import collections
import contextlib
import re
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeAlias

from trafficfsl.extract.parts.content import CaptureContent
from trafficfsl.extract.parts.digesting import content_of
from trafficfsl.extract.parts.footer import StoredPiece, short_hash
from trafficfsl.extract.parts.input_files import InputFile, without_rotation
from trafficfsl.extract.reading.sources import COMPRESSION_SUFFIX, CaptureFile
from trafficfsl.extract.reading.streams import open_plain

Json: TypeAlias = dict[str, Any]
HEAD_BYTES = 4096
HEAD_READERS = 16


def recognise(
    pieces: list[StoredPiece], files: Sequence[InputFile], is_joined: bool
) -> set[StoredPiece]:
    """Find the files of the pieces that have no content yet, and return those that changed."""
    notes = {piece: piece.migration_note for piece in pieces if piece.migration_note}
    if not notes:
        return set()
    changed = set()
    by_place = {file.place: file for file in files}
    untouched: dict[StoredPiece, InputFile] = {}
    for piece, note in notes.items():
        file = by_place.get(note["place"])
        if file and not note["failed"] and _is_untouched(file.source, note):
            untouched[piece] = file
            if file.place not in piece.sightings and _note(piece, file, piece.content.frames):
                changed.add(piece)
    known = {
        place
        for piece in pieces
        for place, sighting in piece.sightings.items()
        if place in by_place and by_place[place].is_as(sighting)
    }
    alike = _by_head(notes, [file for file in files if file.place not in known])
    for piece in notes:
        # A file that is left alone need not be read, unless it may have to be joined anew.
        if piece in untouched and (is_joined or piece in alike):
            _take_content(piece, [untouched[piece]])
        elif piece in alike:
            _take_content(piece, alike[piece])
        else:
            continue
        changed.add(piece)
    return changed


def _is_untouched(source: CaptureFile, note: Json) -> bool:
    return bool((source.size, source.modified) == (note["size"], note["modified"]))


def _note(piece: StoredPiece, file: InputFile, frames: int) -> bool:
    """In format 1 a capture kept its label when it moved, so that may not be its place's."""
    note = piece.migration_note or {}
    sighting = file.sighting(frames)
    has_same_root = note["is_labelled_by_path"] and note["below"] == file.source.below
    if note["place"] == file.place and not has_same_root:
        sighting = sighting._replace(labelled_by=note["label"])
    return piece.note(file.place, sighting)


def _by_head(
    notes: Mapping[StoredPiece, Json], files: list[InputFile]
) -> dict[StoredPiece, list[InputFile]]:
    pieces_by_head = collections.defaultdict(list)
    for piece, note in notes.items():
        pieces_by_head[note["head"]].append(piece)
    lengths = {note["head_bytes"] for note in notes.values()}
    found = collections.defaultdict(list)
    with ThreadPoolExecutor(HEAD_READERS) as pool:
        heads = pool.map(lambda file: _first_bytes(file.source, HEAD_BYTES), files)
        for file, head in zip(files, heads):
            for start in {head[:length] for length in lengths}:
                for piece in pieces_by_head.get(short_hash(start), ()):
                    if _holds_a_frame(start) or _is_kin(file.source, notes[piece]):
                        found[piece].append(file)
    return found


def _holds_a_frame(head: bytes) -> bool:
    """A header alone is the same in all the captures of one recorder."""
    return content_of(CaptureFile("", "", content=head)).frames > 0


def _is_kin(source: CaptureFile, note: Json) -> bool:
    has_same_stem = without_rotation(source.below) == without_rotation(note["below"])
    return has_same_stem or source.modified == note["modified"]


def _take_content(piece: StoredPiece, files: list[InputFile]) -> None:
    for file in files:
        content = _as_far_as_stored(file.source, piece)
        if content:
            piece.content = content
            piece.sightings = {
                place: sighting._replace(frames=content.frames) if sighting.frames else sighting
                for place, sighting in piece.sightings.items()
            }
            piece.migration_note = None
            return
        _note(piece, file, frames=0)  # an unfinished copy


def _as_far_as_stored(source: CaptureFile, piece: StoredPiece) -> CaptureContent | None:
    """Return the content of those frames of the file that the piece has, if it has them all."""
    note = piece.migration_note or {}
    if note["is_alone"] and not _is_untouched(source, note):
        content = content_of(source, piece.content.frames)
        return content if content.frames == piece.content.frames else None
    was_compressed = re.search(f"(?i){COMPRESSION_SUFFIX}$", note["below"])
    if _is_untouched(source, note) or (was_compressed and was_compressed[0]):
        return content_of(source)
    # Joined pieces had one count of frames between them, so the size must tell.
    start = _first_bytes(source, note["size"])
    return content_of(CaptureFile("", "", content=start)) if len(start) == note["size"] else None


def _first_bytes(source: CaptureFile, count: int) -> bytes:
    room = memoryview(bytearray(count))
    filled = 0
    with contextlib.suppress(Exception), open_plain(source, lambda count: None) as read_into:
        while filled < count and (read := read_into(room[filled:])):
            filled += read
    return bytes(room[:filled])
