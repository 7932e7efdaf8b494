"""What a reading of a capture held, in a form that tells whether another is its beginning.

Folders of parts store these digests, so a change here needs a new format version.
"""

import bisect
import contextlib
from collections.abc import Iterable, Sequence
from enum import Enum
from typing import Annotated, Any, Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np

from trafficfsl.extract.reading.chunks import ChunkReader
from trafficfsl.extract.reading.frames import FrameRecords
from trafficfsl.extract.reading.sources import CaptureFile
from trafficfsl.extract.wire import GOLDEN_RATIO, HALF, mix
from trafficfsl.kernels import Array, Bytes, Record, entry, kernel, unsigned, widen
from trafficfsl.kernels.memory import read_i64_little

Value = TypeVar("Value")
FIRST_MARK_BYTES = 8  # longer, since it alone keeps most captures apart
MARK_BYTES = 4

ALL_FRAMES = 1 << 62
DIGESTED_BYTES = 80  # of each frame: its addresses, ports, sequence numbers and checksums
WORD_BYTES = 8
MARKS_APART = 8  # the next comes after this part of the frames so far

PROGRESS = np.dtype(
    [(name, "i8") for name in ("frames", "digest", "latest", "next_mark", "skipped", "limit")]
)
MARK = np.dtype([("source", "i8"), ("digest", "i8")])
Progresses: TypeAlias = Annotated[Array, PROGRESS]
Marks: TypeAlias = Annotated[Array, MARK]


class CaptureContent(NamedTuple):
    frames: int
    digest: int = 0  # of all the frames
    latest: int = 0  # the greatest time among them
    marks: bytes = b""  # the digest so far, after the first frame and after each further eighth

    def may_begin(self, other: "CaptureContent") -> bool:
        """Tell whether `other` starts with these frames, as far as the marks reach."""
        if not self.marks or not other.marks.startswith(self.marks):
            return False
        if self.frames == other.frames:
            return self.digest == other.digest
        return self.frames < other.frames and self.latest <= other.latest


class ContentIndex(Generic[Value]):
    """Finds the contents that may begin a given one, or go on from it."""

    def __init__(self) -> None:
        self._values: dict[bytes, list[Value]] = {}
        self._by_first_mark: dict[bytes, list[bytes]] = {}  # the keys of `_values`, sorted

    def add(self, content: CaptureContent, value: Value) -> None:
        if content.marks not in self._values:
            kin = self._by_first_mark.setdefault(content.marks[:FIRST_MARK_BYTES], [])
            bisect.insort(kin, content.marks)
        self._values.setdefault(content.marks, []).append(value)

    def remove(self, content: CaptureContent, value: Value) -> None:
        self._values[content.marks].remove(value)

    def near(self, content: CaptureContent) -> list[Value]:
        marks = content.marks
        kin = self._by_first_mark.get(marks[:FIRST_MARK_BYTES])
        if not marks or not kin:
            return []
        found: list[Value] = []
        at = bisect.bisect_left(kin, marks)
        for length in range(FIRST_MARK_BYTES, len(marks), MARK_BYTES) if at else ():
            found += self._values.get(marks[:length], ())
        while at < len(kin) and kin[at].startswith(marks):
            found += self._values[kin[at]]
            at += 1
        return found


class Digester:
    """Takes each source's content from its frames, as they pass on their way to the meter."""

    def __init__(self, skipped: Sequence[int], limit: int = ALL_FRAMES) -> None:
        """`skipped` says how many of each source's first frames `watch` holds back."""
        self._progress = np.zeros(len(skipped), PROGRESS)
        self._progress["skipped"] = skipped
        self._progress["limit"] = limit
        self._marks = [np.empty(0, MARK)]

    @property
    def is_at_limit(self) -> bool:
        return bool((self._progress["frames"] == self._progress["limit"]).all())

    def watch(self, data: Array, frames: Array) -> Array:
        marks = np.empty(len(frames), MARK)
        passes = np.empty(len(frames), np.uint8)
        count = digest_frames(data, frames, self._progress, marks, passes)
        self._marks.append(marks[:count].copy())
        return frames if passes.all() else frames[passes.view(bool)]

    def contents(self) -> list[CaptureContent]:
        marks = np.concatenate(self._marks)
        digests = marks["digest"][np.argsort(marks["source"], kind="stable")].astype("<i8")
        ends = np.bincount(marks["source"], minlength=len(self._progress)).cumsum().tolist()
        shortened = digests.astype("<i4")
        contents = []
        totals = self._progress[["frames", "digest", "latest"]].tolist()
        for (frames, digest, latest), start, end in zip(totals, [0, *ends], ends):
            own = digests[start:end][:1].tobytes() + shortened[start + 1 : end].tobytes()
            contents.append(CaptureContent(frames, digest, latest, own))
        return contents


def content_of(source: CaptureFile, limit: int = ALL_FRAMES) -> CaptureContent:
    """Read up to `limit` frames, without making flows of them."""
    digester = Digester([0], limit)
    with contextlib.closing(iter(ChunkReader([source]))) as chunks:  # type: ignore[type-var]
        for chunk in chunks:
            digester.watch(chunk.data, chunk.frames)
            if digester.is_at_limit:
                break
    return digester.contents()[0]


@entry
def digest_frames(
    data: Bytes, frames: FrameRecords, progresses: Progresses, marks: Marks, passes: Bytes
) -> int:
    """Add the frames to their sources' digests, and return the number of marks that they reach."""
    count = 0
    for number in range(len(frames)):
        frame = frames[number]
        progress = progresses[frame.source]
        passes[number] = progress.frames >= progress.skipped
        # Space that a download has yet to fill reads as empty frames.
        if frame.captured_bytes == 0 or progress.frames == progress.limit:
            continue
        progress.digest = mix(progress.digest, _digest_of(data, frame))
        progress.latest = max(progress.latest, frame.time)
        progress.frames += 1
        if progress.frames >= progress.next_mark:
            progress.next_mark = progress.frames + 1 + progress.frames // MARKS_APART
            marks[count].source = frame.source
            marks[count].digest = progress.digest
            count += 1
    return count


@kernel
def _digest_of(data: Bytes, frame: Record) -> int:
    start = widen(frame.at)
    length = widen(frame.captured_bytes)
    total = unsigned(frame.time) * GOLDEN_RATIO + unsigned(length)
    if length >= DIGESTED_BYTES:  # a loop of fixed length is unrolled
        for word in range(DIGESTED_BYTES // WORD_BYTES):
            total += _term(data, start + word * WORD_BYTES, word)
    else:
        for word in range(length // WORD_BYTES):
            total += _term(data, start + word * WORD_BYTES, word)
    if length >= WORD_BYTES:
        total += _term(data, start + length - WORD_BYTES, -1)
    return widen(total)


@kernel
def _term(data: Bytes, at: int, position: int) -> Any:
    """No term waits for another, unlike the links of a chain of digests."""
    word = unsigned(read_i64_little(data, at))
    factor = unsigned(mix(mix(position, 0x100), 0) | 1)  # random, and known when compiling
    return (word ^ word >> HALF) * factor


class Sameness(Enum):
    DIFFERENT = 0
    PRESUMED = 1  # the marks agree, and there is no file in which to check the frames after them
    CERTAIN = 2


class Comparer:
    """Tells whether the shorter of two contents is the beginning of the longer."""

    def __init__(self) -> None:
        self._sources: dict[CaptureContent, CaptureFile] = {}
        self._beginnings: dict[tuple[CaptureContent, int], CaptureContent] = {}

    def can_read(self, content: CaptureContent, source: CaptureFile) -> None:
        self._sources[content] = source

    def sameness(self, one: CaptureContent, other: CaptureContent) -> Sameness:
        shorter, longer = sorted((one, other))
        if not shorter.may_begin(longer):
            return Sameness.DIFFERENT
        if shorter == longer:
            return Sameness.CERTAIN
        if longer not in self._sources:
            return Sameness.PRESUMED
        key = (longer, shorter.frames)
        if key not in self._beginnings:
            self._beginnings[key] = content_of(self._sources[longer], shorter.frames)
        beginning = self._beginnings[key]
        if (beginning.frames, beginning.marks) != (shorter.frames, shorter.marks):
            return Sameness.PRESUMED  # the file has been overwritten since
        return Sameness.CERTAIN if beginning == shorter else Sameness.DIFFERENT

    def is_like_any(self, content: CaptureContent, others: Iterable[CaptureContent]) -> bool:
        return any(self.sameness(content, other) != Sameness.DIFFERENT for other in others)
