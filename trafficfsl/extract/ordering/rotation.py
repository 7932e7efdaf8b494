"""Tells the files that a rotation cut from one capture from separate recordings.

A rotation's files have one name but for its numbers, and lose no time between them: the pause at
each seam is like the pauses inside the files. Names and first packets say which files may follow
each other. Whether they do shows when the seam is read, so that no file is read twice.
"""

import collections
import dataclasses
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, NamedTuple

import numpy as np

from trafficfsl.extract.layers.tallies import Tallies
from trafficfsl.extract.ordering.window import WINDOW
from trafficfsl.extract.reading.chunks import ChunkReader
from trafficfsl.extract.reading.frames import Chunk, FrameRecords
from trafficfsl.extract.reading.sources import COMPRESSION_SUFFIX, Capture, CaptureFile, Labels
from trafficfsl.features.summary import NANOSECONDS
from trafficfsl.kernels import Array, Int64s, entry

# One task reads a rotation, and a folder of parts reads it again for each new file.
MOST_ROTATION_BYTES = 16 << 30
HEAD_BYTES = 1 << 16
REMOTE_READERS = 16
LONGEST_PAUSE = 120 * NANOSECONDS  # a longer silence is taken for the recorder's own
CERTAIN = 1 << 61  # as a `pause`

_COMPRESSION = re.compile(rf"{COMPRESSION_SUFFIX}$", re.IGNORECASE)
_CALENDAR = "Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec|Mon|Tue|Wed|Thu|Fri|Sat|Sun"
# The first group is a number that names something, as in eth0-1430.pcap.
_COUNTER = re.compile(rf"(?:{_CALENDAR})(?![a-z])|([a-z]{{2}}\d{{1,3}})(?=\D+\d)|\.?\d+")
_WIRESHARK_PIECE = re.compile(r"_(\d{5})_\d{14}(?!\d)[^/]*$")  # of dumpcap, tshark and editcap

SEAM_CLOCK = np.dtype([("planned", "i8"), ("capture", "i8"), ("time", "i8"), ("pause", "i8")])


class FileHead(NamedTuple):
    """What a look at the beginning of a capture tells."""

    first: int
    last: int  # so far
    pause: int  # the longest
    is_whole: bool


def rotation_key(source: CaptureFile, labels: Labels) -> tuple[str, Labels]:
    """Return what the files of one rotation have in common."""
    path = _COMPRESSION.sub("", source.location.path if source.location else source.name, count=1)
    folder = path[: len(path) - len(_COMPRESSION.sub("", source.below, count=1))]
    return folder + _COUNTER.sub(r"\1", path[len(folder) :]), labels


def rotations(
    captures: Sequence[Capture], known_ends: Mapping[str, int] = {}
) -> list[list[Capture]]:
    """Group captures that may follow each other, and give all but the first of each a `pause`.

    A group has at most one of the captures in `known_ends`, which were told apart before.
    """
    by_series = collections.defaultdict(list)
    for number, capture in enumerate(captures):
        if not capture.is_pipe:
            by_series[rotation_key(capture.sources[-1], capture.labels)].append(number)
    groups = {number: [capture] for number, capture in enumerate(captures)}
    for numbers in by_series.values():
        if len(numbers) == 1:
            continue
        found = heads_of([captures[number].sources[0] for number in numbers])
        heads = {number: head for number, head in zip(numbers, found) if head}
        pause = max((head.pause for head in heads.values()), default=0)
        group: list[Capture] = []
        before = None
        room = has_known = 0
        for number in sorted(heads, key=heads.__getitem__):
            capture, head = captures[number], heads[number]
            is_known = capture.name in known_ends
            seam: int | None = _seam(group[-1], before, capture, head, pause) if before else None
            if seam is None or room <= 0 or (is_known and has_known):
                group = groups[number]
                room = MOST_ROTATION_BYTES
                has_known = False
            else:
                group.append(dataclasses.replace(groups.pop(number)[0], pause=seam))
            room -= capture.size
            has_known |= is_known
            before = (
                head._replace(last=known_ends[capture.name], is_whole=True) if is_known else head
            )
    return list(groups.values())


def _seam(
    earlier: Capture, before: FileHead, later: Capture, after: FileHead, pause: int
) -> int | None:
    """Return the `pause` of the later capture, or None if it cannot follow the earlier."""
    if after.first <= before.first or after.first < before.last - WINDOW:
        return None
    numbers = [_WIRESHARK_PIECE.search(each.sources[-1].name) for each in (earlier, later)]
    if numbers[0] and numbers[1] and int(numbers[0][1]) < int(numbers[1][1]):
        return CERTAIN
    return None if before.is_whole and after.first - before.last > LONGEST_PAUSE else pause


def heads_of(sources: Sequence[CaptureFile]) -> list[FileHead | None]:
    """Return None for a file without frames."""
    if any(source.location and not source.location.is_local for source in sources):
        with ThreadPoolExecutor(REMOTE_READERS) as pool:
            return list(pool.map(_head_of, sources))
    small = _whole_heads([source for source in sources if source.size <= HEAD_BYTES])
    return [next(small) if source.size <= HEAD_BYTES else _head_of(source) for source in sources]


def first_chunk(source: CaptureFile) -> tuple[Chunk | None, str | None]:
    """Return a file's first frames, and what is wrong with it if it shows so early."""
    short = dataclasses.replace(source, size=HEAD_BYTES)  # or a store would send much more
    reader = ChunkReader([short], HEAD_BYTES)
    return next(iter(reader), None), reader.problems.failures.get(0)


def _head_of(source: CaptureFile) -> FileHead | None:
    chunk, _ = first_chunk(source)
    return chunk and _heads_in(chunk.frames, is_whole=False)[0]


def _whole_heads(sources: Sequence[CaptureFile]) -> Iterator[FileHead | None]:
    """Small files share a reader, since there may be very many."""
    heads: dict[int, FileHead] = {}
    for chunk in ChunkReader(sources):
        for number, head in _heads_in(chunk.frames, is_whole=True).items():
            start = heads.get(number, head)
            heads[number] = head._replace(first=start.first, pause=max(start.pause, head.pause))
    return map(heads.get, range(len(sources)))


def _heads_in(frames: Array, is_whole: bool) -> dict[int, FileHead]:
    numbers, starts, counts = np.unique(frames["source"], return_index=True, return_counts=True)
    times = frames["time"]
    pauses = np.diff(times, prepend=0)
    pauses[starts] = 0
    pauses[pauses > LONGEST_PAUSE] = 0
    columns = (times[starts], times[starts + counts - 1], np.maximum.reduceat(pauses, starts))
    rows = zip(*(column.tolist() for column in columns))
    return dict(zip(numbers.tolist(), (FileHead._make((*row, is_whole)) for row in rows)))


def with_seams_closed(
    chunks: Iterable[Chunk], captures: Sequence[Capture], tallies: Array
) -> Iterator[Chunk]:
    """Pass on the chunks. In `tallies`, give a file that follows another that one's capture."""
    pauses = np.array([-1 if each.pause is None else each.pause for each in captures], np.int64)
    planned = tallies["capture"].copy()
    clock = np.zeros(1, SEAM_CLOCK)
    for chunk in chunks:
        if pauses.max() >= 0:
            _close_seams(chunk.frames, planned, pauses, clock, tallies)
        yield chunk


@entry
def _close_seams(
    frames: FrameRecords,
    planned: Int64s,
    pauses: Int64s,
    clocks: Annotated[Array, SEAM_CLOCK],
    tallies: Tallies,
) -> int:
    clock = clocks[0]
    for index in range(len(frames)):
        frame = frames[index]
        number = planned[frame.source]
        gap = frame.time - clock.time
        if number + 1 != clock.planned:
            pause = max(pauses[number], clock.pause)
            # A file of few packets shows few pauses, so a little longer one passes too.
            is_closed = -WINDOW <= gap <= pause + min(pause, WINDOW)
            if not (is_closed and pauses[number] >= 0 and number == clock.planned > 0):
                clock.capture = number
                clock.pause = 0
            clock.planned = number + 1
        elif gap <= LONGEST_PAUSE:
            clock.pause = max(clock.pause, gap)
        clock.time = frame.time
        tallies[frame.source].capture = clock.capture
    return 0
