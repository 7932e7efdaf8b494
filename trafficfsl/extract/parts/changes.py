"""Decides, from what a draft really holds, which of its rows the folder takes."""

from collections.abc import Sequence

from trafficfsl.extract.parts.catalogue import Catalogue, Holding
from trafficfsl.extract.parts.content import CaptureContent, ContentIndex
from trafficfsl.extract.parts.footer import StoredCapture, StoredPiece
from trafficfsl.extract.parts.ledger import Ledger, RowsAt
from trafficfsl.storage import Location, discard


def commit(
    ledger: Ledger, draft: Location, part: str, claims: Sequence[list[StoredCapture]]
) -> set[StoredCapture]:
    """Store the claims that bring something new, and return their captures."""
    taken: set[StoredCapture] = set()
    is_as_drafted = True
    claims = [[capture for capture in claim if capture.pieces] for claim in claims]
    # The longest of several copies goes first, so that the others are seen to add nothing.
    for claim in sorted(filter(None, claims), key=_frames, reverse=True):
        successions = _successions(ledger.catalogue, claim)
        is_as_drafted &= successions == []
        if successions is not None:
            _store(ledger, claim, successions, draft, part)
            taken.update(claim)
    if taken and is_as_drafted:
        ledger.save_as_drafted(part, draft)
    else:
        ledger.save()
        discard(draft)
    return taken


def drop_copies(ledger: Ledger) -> None:
    """Remove each capture that is wholly in others, as after two runs at once on a store."""

    def rank(capture: StoredCapture) -> tuple[int, str, str]:  # the same in both runs
        return capture.frames, ledger.part_of[capture], capture.name

    def is_held_elsewhere(piece: StoredPiece, capture: StoredCapture) -> bool:
        others = ledger.catalogue.others_holding(piece)
        return any(rank(other.capture) > rank(capture) for other in others)

    for capture in list(ledger.part_of):
        if capture.pieces and all(is_held_elsewhere(piece, capture) for piece in capture.pieces):
            ledger.remove(capture)


def _frames(captures: Sequence[StoredCapture]) -> int:
    return sum(capture.frames for capture in captures)


Succession = tuple[Holding, Holding]  # a stored piece, and the drafted one that has all its frames


def _successions(catalogue: Catalogue, claim: list[StoredCapture]) -> list[Succession] | None:
    """Return what the claim replaces, or None if it adds nothing, or doubles or loses a frame."""
    drafted = [Holding(capture, piece) for capture in claim for piece in capture.pieces]
    if len(drafted) > 1 and _has_copies(catalogue, [piece.content for _, piece in drafted]):
        return None
    successions = []
    for new in drafted:
        stored = catalogue.like(new.piece.content)
        skipped = new.piece.skipped
        if skipped and not any(old.piece.content.frames == skipped for old in stored):
            return None  # the file is no longer the one whose first frames are stored
        for old in stored:
            if old.piece.content.frames > new.piece.content.frames:
                return None
            if old.piece.content.frames > skipped:
                successions.append((old, new))
    if not successions:
        return []
    replaced = list({old.capture for old, _ in successions})
    piece_count = sum(len(capture.pieces) for capture in replaced)
    is_covered = len({old.piece for old, _ in successions}) == piece_count
    is_news = _frames(claim) > _frames(replaced) or len(claim) > 1
    return successions if is_covered and is_news else None


def _has_copies(catalogue: Catalogue, contents: Sequence[CaptureContent]) -> bool:
    index = ContentIndex[CaptureContent]()
    for content in contents:
        if catalogue.comparer.is_like_any(content, index.near(content)):
            return True
        index.add(content, content)
    return False


def _store(
    ledger: Ledger,
    claim: list[StoredCapture],
    successions: list[Succession],
    draft: Location,
    part: str,
) -> None:
    """New rows go into the part of those that they replace, which one rename then swaps."""
    rows = {capture: RowsAt(draft, capture.name) for capture in claim}
    for old, new in successions:
        new.piece.inherit(old.piece)
    if successions:
        first = successions[0][0].capture
        part = ledger.part_of[first]
        # Whether its label is to change is for `relabelling` to say.
        for heir in claim:
            if len(claim) == 1 or heir.labels == first.labels:
                heir.name = first.name
                heir.labels = first.labels
    for capture in {old.capture for old, _ in successions}:
        ledger.remove(capture)
    for capture in claim:
        ledger.add(capture, part, rows[capture])
