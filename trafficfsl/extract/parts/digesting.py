"""Takes the content of each source from its frames, as they pass on their way to the meter.

Folders of parts store these digests, so a change here needs a new format version.
"""

import contextlib
from collections.abc import Sequence
from typing import Annotated, Any, TypeAlias

import numpy as np

from trafficfsl.extract.parts.content import CaptureContent
from trafficfsl.extract.reading.chunks import ChunkReader
from trafficfsl.extract.reading.frames import Frames
from trafficfsl.extract.reading.sources import CaptureFile
from trafficfsl.kernels import Array, Bytes, Record, entry, kernel, unsigned, widen

ALL_FRAMES = 1 << 62
DIGESTED_BYTES = 80  # of each frame: its addresses, ports, sequence numbers and checksums
WORD_BYTES = 8
MARKS_APART = 8  # the next comes after this part of the frames so far
MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
HALF_WORD_BITS = np.uint64(32)

PROGRESS = np.dtype(
    [(name, "i8") for name in ("frames", "digest", "latest", "next_mark", "skipped", "limit")]
)
MARK = np.dtype([("source", "i8"), ("digest", "i8")])
Progresses: TypeAlias = Annotated[Array, PROGRESS]
Marks: TypeAlias = Annotated[Array, MARK]


class Digester:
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
    data: Bytes, frames: Frames, progresses: Progresses, marks: Marks, passes: Bytes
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
        progress.digest = _mixed(progress.digest, _digest_of(data, frame))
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
    total = unsigned(frame.time) * MULTIPLIER + unsigned(length)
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
    word = unsigned(0)
    for byte in range(WORD_BYTES):  # the compiler makes one load of these
        word |= unsigned(data[unsigned(at) + unsigned(byte)]) << unsigned(8 * byte)
    factor = unsigned(_mixed(_mixed(position, 0x100), 0) | 1)  # random, and known when compiling
    return (word ^ word >> HALF_WORD_BITS) * factor


@kernel
def _mixed(digest: int, word: int) -> int:
    product = (unsigned(digest) ^ unsigned(word)) * MULTIPLIER
    return widen(product ^ product >> HALF_WORD_BITS)
