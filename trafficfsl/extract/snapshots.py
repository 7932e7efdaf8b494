"""Copies of the kernels' tables, from which another process goes on where this one was."""

import time
from collections.abc import Sequence
from typing import NamedTuple

import lz4.frame
import numpy as np

from trafficfsl.extract import interning
from trafficfsl.kernels import Array


class Snapshot(NamedTuple):
    tables: list[bytes]
    texts: dict[int, str]  # that the tables refer to by number
    seconds: float  # that it took

    @classmethod
    def of(cls, tables: Sequence[Array]) -> "Snapshot":
        started = time.thread_time()
        # Most of a table is zeros, which LZ4 passes over faster than they could be copied.
        packed = [lz4.frame.compress(table.view(np.uint8)) for table in tables]
        return cls(packed, dict(interning.TEXTS), time.thread_time() - started)

    def restore(self, tables: Sequence[Array]) -> None:
        """Fill the beginning of each table."""
        interning.TEXTS.update(self.texts)
        for table, packed in zip(tables, self.tables, strict=True):
            content = np.frombuffer(lz4.frame.decompress(packed), np.uint8)
            table.view(np.uint8)[: len(content)] = content
