"""Frames put aside in bounded memory. What does not fit goes to a nameless temporary file.

Polars' `merge_sorted` could merge the runs, but took 1,350 MB for 800 MB of rows, and this 370.
"""

import io
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any, NamedTuple

import polars as pl

from trafficfsl.storage import putting_aside

BYTES_IN_MEMORY = 64 << 20
BLOCKS_A_RUN = 128  # merging holds one block of each run


class Block(NamedTuple):
    first_key: tuple[Any, ...]
    offset: int
    length: int


class Spool:
    """Gives its rows back as they came or, with `sort_by`, in the order of those columns."""

    def __init__(self, sort_by: Sequence[str] = ()) -> None:
        self._sort_by = list(sort_by)
        self._held: list[pl.DataFrame] = []
        self._held_bytes = 0.0
        self._blocks: list[Block] = []
        self._file: IO[bytes] | None = None

    def add(self, frame: pl.DataFrame) -> None:
        if self._held_bytes > BYTES_IN_MEMORY:
            self._write_run()
        self._held.append(frame)
        self._held_bytes += frame.estimated_size()

    def __iter__(self) -> Iterator[pl.DataFrame]:
        if not self._held:
            return
        if self._file is None:
            yield self._take_held()
            return
        self._write_run()
        yield from self._merged() if self._sort_by else map(self._read, self._blocks)

    def _take_held(self) -> pl.DataFrame:
        frame = pl.concat(self._held, how="diagonal_relaxed")
        self._held = []
        self._held_bytes = 0
        return frame.sort(self._sort_by) if self._sort_by else frame

    def _write_run(self) -> None:
        run = self._take_held()
        block_count = BLOCKS_A_RUN if self._sort_by else 1
        with putting_aside("flows"):
            if self._file is None:
                self._file = tempfile.TemporaryFile()  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            for rows in run.iter_slices(len(run) // block_count + 1):
                content = rows.write_ipc(None).getbuffer()
                first_key = tuple(rows[name][0] for name in self._sort_by)
                self._blocks.append(Block(first_key, self._file.tell(), len(content)))
                self._file.write(content)
            self._file.flush()

    def _read(self, block: Block) -> pl.DataFrame:
        assert self._file is not None
        self._file.seek(block.offset)
        return pl.read_ipc(io.BytesIO(self._file.read(block.length)))

    def _merged(self) -> Iterator[pl.DataFrame]:
        """Read blocks by their first keys. What lies before the next one's key is complete."""
        waiting: list[pl.DataFrame] = []
        new_bytes = 0
        for block in sorted(self._blocks):
            if new_bytes > BYTES_IN_MEMORY // 2:
                rows = pl.concat(waiting).sort(self._sort_by)
                complete = int(rows.select(self._is_before(block.first_key).sum()).item())
                yield rows.head(complete)
                waiting = [rows.slice(complete)]
                new_bytes = 0
            waiting.append(self._read(block))
            new_bytes += block.length
        yield pl.concat(waiting).sort(self._sort_by)

    def _is_before(self, key: tuple[Any, ...]) -> pl.Expr:
        is_before = pl.lit(False)
        for name, value in reversed(list(zip(self._sort_by, key))):
            is_before = (pl.col(name) < value) | ((pl.col(name) == value) & is_before)
        return is_before


def in_blocks(frames: Iterable[pl.DataFrame], rows: int) -> Iterator[pl.DataFrame]:
    """Yield the same rows, `rows` at a time. The last frame is shorter, and may be empty."""
    rest = None
    for frame in frames:
        rest = frame if rest is None else pl.concat([rest, frame], how="diagonal_relaxed")
        while len(rest) >= rows:
            yield rest.head(rows)
            rest = rest.slice(rows)
    if rest is not None:
        yield rest
