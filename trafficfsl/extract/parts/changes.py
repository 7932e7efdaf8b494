"""Compares the captures at hand with a folder's ledger, and decides which to read."""

import collections
import dataclasses
from collections.abc import Iterator, Sequence

from trafficfsl.errors import TrafficError
from trafficfsl.extract.parts.ledger import Entry, Piece, digest, place_of
from trafficfsl.extract.reading.chunks import read_head
from trafficfsl.extract.reading.sources import CAPTURE_SUFFIX, Capture, Source
from trafficfsl.extract.report import Report


@dataclasses.dataclass
class Match:
    entry: Entry
    unchanged: bool


def pending(
    captures: Sequence[Capture], entries: Sequence[Entry], report: Report
) -> Iterator[tuple[Capture, Entry]]:
    """Yield each capture that must be read, with the entry, still empty, that it will get."""
    at_hand = [source for capture in captures for source in capture.sources]
    matches = _match(at_hand, entries) if entries else {}
    taken = {entry.capture for entry in entries}
    for capture in captures:
        for sources, earlier in _regroup(capture, matches, report):
            if earlier:
                entry = Entry(earlier.capture, earlier.origin, earlier.version + 1, earlier.labels)
            else:
                name, number = sources[0].name, 1
                while name in taken:
                    number += 1
                    name = f"{sources[0].name}#{number}"
                taken.add(name)
                entry = Entry(name, place_of(sources[0]), 1, list(capture.labels))
            yield Capture(entry.capture, tuple(sources), tuple(entry.labels)), entry


def _regroup(
    capture: Capture, matches: dict[int, Match], report: Report
) -> Iterator[tuple[list[Source], Entry | None]]:
    """Split a capture's sources by the entry that they replace. Only --join gives several."""
    fresh = [source for source in capture.sources if id(source) not in matches]
    known: dict[int, list[Source]] = collections.defaultdict(list)
    for source in capture.sources:
        if match := matches.get(id(source)):
            known[id(match.entry)].append(source)
    for sources in reversed(known.values()):
        entry = matches[id(sources[0])].entry
        changed = [source for source in sources if not matches[id(source)].unchanged]
        if not changed and entry.labels != list(capture.labels):
            raise TrafficError(
                f"{sources[0]} is in the folder with the label {entry.labels[0]}, "
                f"not {capture.labels[0]}. Use that label, or another folder."
            )
        if len(sources) == len(entry.pieces) and (changed or any(s.required for s in fresh)):
            chosen = {id(source) for source in sources + fresh}
            yield [source for source in capture.sources if id(source) in chosen], entry
            fresh = []
            continue
        report.files_unchanged += len(sources) - len(changed)
        for source in changed:
            report.failures[source.name] = (
                f"{source} has changed, but pieces that it was joined with are gone, so its "
                "earlier rows stay as they are. Extract it to another folder."
            )
    if fresh:
        yield fresh, None


def _match(sources: Sequence[Source], entries: Sequence[Entry]) -> dict[int, Match]:
    """Find, by each source's id, the piece that it is or has grown from."""
    pieces = [(entry, piece) for entry in entries for piece in entry.pieces]
    untouched = {(piece.place, piece.size, piece.modified): (e, piece) for e, piece in pieces}
    matches, claimed = {}, set()
    for source in sources:
        if found := untouched.get((place_of(source), source.size, source.modified)):
            matches[id(source)] = Match(found[0], unchanged=not found[1].failed)
            claimed.add(id(found[1]))
    # Rotation renames and compresses a file, which keeps its stem or its modification time.
    kin: dict[str | int, list[tuple[Entry, Piece]]] = collections.defaultdict(list)
    for entry, piece in pieces:
        if id(piece) not in claimed:
            kin[_stem(piece.below)].append((entry, piece))
            kin[piece.modified].append((entry, piece))
    for source in sources:
        candidates = kin.get(_stem(source.below), []) + kin.get(source.modified, [])
        if candidates and id(source) not in matches:
            head = read_head(source)
            for entry, piece in candidates:
                shrank = piece.below == source.below and source.size < piece.size
                same_start = digest(head[: piece.head_bytes]) == piece.head
                if same_start and not shrank and id(piece) not in claimed:
                    matches[id(source)] = Match(entry, unchanged=False)
                    claimed.add(id(piece))
                    break
    return matches


def _stem(path: str) -> str:
    return CAPTURE_SUFFIX.sub("", path.rstrip("0123456789").removesuffix("."))
