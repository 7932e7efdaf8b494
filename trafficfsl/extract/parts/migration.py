"""Brings the parts of older formats up to date. Nothing else knows what they looked like.

Format 1 knew a file by its path, size and time, and by a hash of its first 4 KiB. Those stay with
the piece, as its `migration_note`, until a file turns up from which its content can be taken.
"""

import collections
import contextlib
import dataclasses
import hashlib
import ipaddress
import re
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeAlias

import pyarrow as pa
import pyarrow.parquet as pq

from trafficfsl.errors import TrafficError
from trafficfsl.extract.parts.catalogue import InputFile, without_rotation
from trafficfsl.extract.parts.content import CaptureContent, content_of
from trafficfsl.extract.parts.footer import (
    FolderSettings,
    Footer,
    StoredCapture,
    StoredPiece,
    ledger_in,
    short_hash,
)
from trafficfsl.extract.plan import Plan
from trafficfsl.extract.reading.sources import COMPRESSION_SUFFIX, CaptureFile
from trafficfsl.extract.reading.streams import open_plain
from trafficfsl.table.parquet import batches_in
from trafficfsl.table.settings import FORMAT_VERSION, Settings

Json: TypeAlias = dict[str, Any]
HEAD_BYTES = 4096
HEAD_READERS = 16


def _version(ledger: Json) -> int:
    version = int(ledger.get("format_version", 1))
    if version > FORMAT_VERSION:
        raise TrafficError(
            f"The folder has format version {version}, and this trafficfsl reads up to "
            f"{FORMAT_VERSION}. Upgrade trafficfsl: a newer one wrote it."
        )
    return version


def footer_of(ledger: Json, plan: Plan) -> Footer:
    if _version(ledger) > 1:  # only the rows have changed since
        return Footer.from_json(ledger)
    settings = _settings(FolderSettings(**ledger["recipe"]), plan)
    return Footer(settings, [_capture(entry, settings) for entry in ledger["entries"]])


def batches_of(part: pq.ParquetFile, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    if _version(ledger_in(part)) == FORMAT_VERSION:
        yield from batches_in(part)
        return
    from trafficfsl.table.reading import migrated, to_frame  # only this needs Polars

    for batch in batches_in(part):
        yield from migrated(to_frame(batch)).to_arrow().cast(schema).to_batches()


def bring_up_to_date(
    ledgers: Mapping[str, Json], footers: Mapping[str, Footer], files: Sequence[InputFile]
) -> set[str]:
    """Change the footers in place, and return the names of the parts that must be written anew."""
    old = {name for name, ledger in ledgers.items() if _version(ledger) < FORMAT_VERSION}
    _drop_superseded({name: ledgers[name] for name in old if _version(ledgers[name]) == 1}, footers)
    pieces = {
        piece: name
        for name, footer in footers.items()
        for capture in footer.captures
        for piece in capture.pieces
    }
    is_joined = any(footer.settings.join for footer in footers.values())
    recognised = _recognise(list(pieces), files, is_joined)
    return old | {pieces[piece] for piece in recognised}


def _settings(old: FolderSettings, plan: Plan) -> FolderSettings:
    """What format 1 had no option for is as this run has it."""
    settings = dataclasses.replace(
        Settings.from_json(old.settings),
        duplicates=plan.settings.duplicates,
        tunnel_ports=plan.settings.tunnel_ports,
    )
    labels = old.labels
    if plan.labelling.rules and labels == _description_of(plan.labelling.rules):
        labels = str(plan.labelling)
    return FolderSettings(settings.to_json(), labels, old.join)


def _capture(entry: Json, settings: FolderSettings) -> StoredCapture:
    frames = sum(entry["frames"].values())
    notes = {"label": entry["labels"][0], "is_alone": len(entry["pieces"]) == 1}
    notes["is_labelled_by_path"] = settings.labels != "by --label"
    pieces = [
        StoredPiece(CaptureContent(frames), migration_note=old | notes) for old in entry["pieces"]
    ]
    return StoredCapture(entry["capture"], tuple(entry["labels"]), pieces, entry["frames"])


def _drop_superseded(ledgers: Mapping[str, Json], footers: Mapping[str, Footer]) -> None:
    """A killed run could leave a capture in two parts. An empty file had an entry too."""
    rivals = collections.defaultdict(list)
    for name, ledger in ledgers.items():
        for entry in ledger["entries"]:
            rank = (sum(entry["frames"].values()), entry["version"], name)
            rivals[entry["capture"], entry["origin"]].append(rank)
    for name, ledger in ledgers.items():
        captures = footers[name].captures
        captures[:] = [
            capture
            for capture, entry in zip(captures, ledger["entries"])
            if max(rivals[entry["capture"], entry["origin"]])[-1] == name
            and (capture.frames or not capture.pieces)
        ]


def _recognise(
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


def _description_of(rules: Any) -> str | None:
    """Spell the rules as format 1 did before it hashed them, if it could have."""
    from trafficfsl.table.times import MAX_NANOSECONDS  # dateutil is slow to import

    spelled = []
    for rule in rules.rules:
        asked: dict[Any, Any] = dict(rule.conditions)
        fields = dict.fromkeys(("capture", "server_name", "address", "port", "protocol"))
        fields |= {"start": None, "end": None}
        if capture := asked.pop(("capture",), None):
            fields["capture"] = "(^|/)" + _expression(capture.text)
        if server_name := asked.pop(("server_name",), None):
            fields["server_name"] = "(?i)^" + _expression(server_name.text)
        if keys := asked.pop(("client_ip", "server_ip"), None):
            ends = [ipaddress.ip_address(key[1:]) for key in (keys.low, keys.high)]
            fields["address"] = next(ipaddress.summarize_address_range(*ends))
        if ports := asked.pop(("client_port", "server_port"), None):
            fields["port"] = (ports.low, ports.high)
        if protocol := asked.pop(("protocol",), None):
            fields["protocol"] = protocol.low
        if period := asked.pop(("start_time",), None):
            fields["start"] = period.low or None
            fields["end"] = None if period.high == MAX_NANOSECONDS else period.high + 1
        if asked:
            return None
        values = ", ".join(f"{name}={value!r}" for name, value in fields.items())
        spelled.append(f"Rule(line=0, label={rule.label!r}, {values})")
    meaning = f"[{', '.join(spelled)}]"
    return f"by rules {hashlib.sha256(meaning.encode()).hexdigest()[:8]}"


def _expression(pattern: str) -> str:
    return re.escape(pattern).replace(r"\*", ".*").replace(r"\?", ".").replace(r"\ ", " ") + "$"
