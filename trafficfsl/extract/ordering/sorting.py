"""The way back from a capture that turns out to be files put end to end.

That shows only when the step back in time is reached, by when flows have been given. So the task
ends with `Unsorted`, what was made of its flows is dropped, and it runs again with sorting.
"""

import itertools
import pickle
import tempfile
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any, TypeVar

import numpy as np

from trafficfsl.extract.ordering.merging import PieceChunks, concatenated, interleaved
from trafficfsl.extract.reading.frames import Chunk
from trafficfsl.kernels import Array
from trafficfsl.storage import putting_aside

BATCHES_IN_MEMORY = 4

Item = TypeVar("Item")

RUN_BYTES = 32 << 20
PIECE_FRAMES = 512  # merging holds one piece of each run


class Unsorted(Exception):
    """The flows that were given of these captures, by name, are wrong."""


def with_sorting(attempt: Callable[[frozenset[str]], Item]) -> Item:
    """Return `attempt(captures to sort)`. One that raises must leave nothing behind."""
    to_sort: frozenset[str] = frozenset()
    while True:
        try:
            return attempt(to_sort)
        except Unsorted as unsorted:
            to_sort = to_sort.union(unsorted.args)


def held_back(items: Iterable[Item]) -> Iterator[Item]:
    """Take all the items now, and give them later, from a temporary file if they are many."""
    rest = iter(items)
    first = list(itertools.islice(rest, BATCHES_IN_MEMORY))
    if len(first) < BATCHES_IN_MEMORY:
        return iter(first)
    file = tempfile.TemporaryFile()  # noqa: SIM115
    try:
        for item in rest:
            with putting_aside("the flows of a large capture"):
                pickle.dump(item, file, pickle.HIGHEST_PROTOCOL)
                file.flush()
    except BaseException:
        file.close()
        raise
    return itertools.chain(first, _taken_back(file))


def _taken_back(file: IO[bytes]) -> Iterator[Any]:
    with file:
        end = file.tell()
        file.seek(0)
        while file.tell() < end:
            yield pickle.load(file)


def by_time(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """Sort any number of frames: each run of them in memory, and then the runs merged."""
    with tempfile.SpooledTemporaryFile(RUN_BYTES) as file:
        with putting_aside("a sorted copy of a capture"):
            pieces = [piece for run in _runs(chunks) for piece in _pieces_put_aside(run, file)]
        yield from interleaved(pieces)


def _runs(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    held = []
    for chunk in chunks:
        if len(chunk.frames):
            held.append(chunk)
        if sum(len(data) for data, _ in held) >= RUN_BYTES:
            yield concatenated(held)
            held = []
    if held:
        yield concatenated(held)


def _pieces_put_aside(run: Chunk, file: IO[bytes]) -> Iterator[PieceChunks]:
    order = np.argsort(run.frames["time"], kind="stable")
    for start in range(0, len(order), PIECE_FRAMES):
        frames = run.frames.take(order[start : start + PIECE_FRAMES])
        yield PieceChunks(int(frames["time"][0]), _piece_taken_back(file, file.tell()))
        pickle.dump(_packed(run.data, frames), file)


def _packed(data: Array, frames: Array) -> Chunk:
    """Copy the frames' bytes, end to end, and point the frames at the copy."""
    lengths = frames["captured_bytes"]
    view = data.data
    spans = zip(frames["at"].tolist(), lengths.tolist())
    content = bytearray().join(view[at : at + length] for at, length in spans)
    frames["at"] = np.cumsum(lengths) - lengths
    return Chunk(np.frombuffer(content, np.uint8), frames)


def _piece_taken_back(file: IO[bytes], at: int) -> Iterator[Chunk]:
    file.seek(at)
    yield pickle.load(file)
