"""Sorts any number of frames by time: each run of them in memory, and then the runs merged."""

import pickle
import tempfile
from collections.abc import Iterable, Iterator
from typing import IO

import numpy as np

from trafficfsl.extract.ordering.merging import joined
from trafficfsl.extract.ordering.pieces import Piece, interleaved
from trafficfsl.extract.reading.frames import Chunk
from trafficfsl.kernels import Array
from trafficfsl.storage import putting_aside

RUN_BYTES = 32 << 20
PIECE_FRAMES = 512  # merging holds one piece of each run


def by_time(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    with tempfile.SpooledTemporaryFile(RUN_BYTES) as file:
        with putting_aside("a sorted copy of a capture"):
            pieces = [piece for run in _runs(chunks) for piece in _put_aside(run, file)]
        yield from interleaved(pieces)


def _runs(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    held = []
    for chunk in chunks:
        if len(chunk.frames):
            held.append(chunk)
        if sum(len(data) for data, _ in held) >= RUN_BYTES:
            yield joined(held)
            held = []
    if held:
        yield joined(held)


def _put_aside(run: Chunk, file: IO[bytes]) -> Iterator[Piece]:
    order = np.argsort(run.frames["time"], kind="stable")
    for start in range(0, len(order), PIECE_FRAMES):
        frames = run.frames.take(order[start : start + PIECE_FRAMES])
        yield Piece(int(frames["time"][0]), _taken_back(file, file.tell()))
        pickle.dump(_packed(run.data, frames), file)


def _packed(data: Array, frames: Array) -> Chunk:
    """Copy the frames' bytes, end to end, and point the frames at the copy."""
    lengths = frames["captured_bytes"]
    view = data.data
    spans = zip(frames["at"].tolist(), lengths.tolist())
    content = bytearray().join(view[at : at + length] for at, length in spans)
    frames["at"] = np.cumsum(lengths) - lengths
    return Chunk(np.frombuffer(content, np.uint8), frames)


def _taken_back(file: IO[bytes], at: int) -> Iterator[Chunk]:
    file.seek(at)
    yield pickle.load(file)
