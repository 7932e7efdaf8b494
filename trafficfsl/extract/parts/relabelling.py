"""Lets a stored capture's label follow its files to another class."""

import collections
import logging
from collections.abc import Iterable, Sequence

from trafficfsl.extract.parts.catalogue import Catalogue, InputFile, without_rotation
from trafficfsl.extract.parts.footer import StoredCapture, StoredPiece, as_stored
from trafficfsl.extract.parts.ledger import Ledger
from trafficfsl.extract.plan import Plan
from trafficfsl.extract.report import Report

log = logging.getLogger(__name__)
FilesByPiece = dict[StoredPiece, list[InputFile]]


def files_by_capture(
    catalogue: Catalogue, files: Iterable[InputFile]
) -> dict[StoredCapture, FilesByPiece]:
    found: dict[StoredCapture, FilesByPiece] = collections.defaultdict(dict)
    for file in files:
        for capture, piece in catalogue.holdings_of(file):
            found[capture].setdefault(piece, []).append(file)
    return found


def moved_file(
    capture: StoredCapture, piece: StoredPiece, files: Sequence[InputFile], plan: Plan
) -> InputFile | None:
    """Return the file that gives the piece another label, if there is one."""
    speaking = _speaking(files)
    if any(_is_labelled_alike(capture, file, plan) for file in speaking):
        return None
    return next((file for file in speaking if not _was_labelled_otherwise(piece, file)), None)


def follow_files(ledger: Ledger, files: Sequence[InputFile], plan: Plan, report: Report) -> None:
    """Note where each capture's files are now, and label it by that."""
    relabelled = 0
    for capture, by_piece in files_by_capture(ledger.catalogue, files).items():
        if _is_settled(capture, by_piece):
            continue
        moved = [moved_file(capture, piece, found, plan) for piece, found in by_piece.items()]
        if movers := [file for file in moved if file]:
            if len(movers) == len(moved) and len({file.labels for file in movers}) == 1:
                ledger.relabel(capture, movers[0].source.name, movers[0].labels)
                relabelled += 1
            else:
                report.failures[movers[0].source.name] = (
                    f"{movers[0].source} has moved to another class, but its rows cannot be parted "
                    "from those of the pieces that it was joined with, some of which are gone. "
                    "Move it back, or move the others too."
                )
        for piece, found in by_piece.items():
            if not movers:
                _report_other_labels(capture, piece, found, plan, report)
            _note_sightings(ledger, capture, piece, found)
    if relabelled:
        log.info(f"Captures that have moved, and are labelled anew: {relabelled:,}.")


def _is_settled(capture: StoredCapture, by_piece: FilesByPiece) -> bool:
    """Tell quickly, as for nearly every capture, that there is nothing to note or to change."""
    for piece, files in by_piece.items():
        for file in files:
            sighting = piece.sightings.get(file.place)
            if not sighting or not file.is_as(sighting) or file.labels != capture.labels:
                return False
            if file.labelled_by not in (capture.labels[0], capture.name):
                return False
    return True


def _speaking(files: Sequence[InputFile]) -> Sequence[InputFile]:
    """Of several files with one content, links and files without a label have no say."""
    direct = [file for file in files if not file.source.links_to] or files
    return [file for file in direct if file.labels[0] is not None] or direct


def _is_labelled_alike(capture: StoredCapture, file: InputFile, plan: Plan) -> bool:
    if plan.labelling.reads_file_names and not plan.join:
        if without_rotation(as_stored(file.source.name)) == without_rotation(capture.name):
            return True
        if plan.labelling.rules:
            return False
    return file.labels == capture.labels


def _was_labelled_otherwise(piece: StoredPiece, file: InputFile) -> bool:
    """A file that has not left its home, yet has another label, shows a slip in the call."""
    sighting = piece.sighting_in(file.home)
    return sighting is not None and sighting.labelled_by != file.labelled_by


def _report_other_labels(
    capture: StoredCapture,
    piece: StoredPiece,
    files: Sequence[InputFile],
    plan: Plan,
    report: Report,
) -> None:
    speaking = _speaking(files)
    for file in speaking:
        if file.labels == capture.labels or _is_labelled_alike(capture, file, plan):
            continue
        labels = f"with the label {capture.labels[0] or 'null'}, not {file.labels[0] or 'null'}"
        if _was_labelled_otherwise(piece, file):
            report.failures[file.source.name] = (
                f"{file.source} is in the folder {labels}. Use that label or, to change it, "
                "move the file to another folder."
            )
        elif len(speaking) > 1:
            report.warnings.append(
                f"{file.source} is a copy of {capture.name}, which is in the folder once, {labels}."
            )


def _note_sightings(
    ledger: Ledger, capture: StoredCapture, piece: StoredPiece, files: Sequence[InputFile]
) -> None:
    for file in files:
        if not file.is_read or file.has_failed:  # one that failed is to be tried again
            continue
        frames = ledger.catalogue.frames_in(file)
        stored = max(other.content.frames for _, other in ledger.catalogue.holdings_of(file))
        if frames <= stored and piece.note(file.place, file.sighting(frames)):
            piece.forget_old_places(len(files))
            ledger.mark_changed(capture)
