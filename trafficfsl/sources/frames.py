"""A stream of frames that ends with the report of what was read."""

from collections.abc import Generator, Iterator
from typing import TypeVar

import polars as pl

from trafficfsl.extract.report import Report

Item = TypeVar("Item")
Reading = Generator[Item, None, Report]


class Stream(Iterator[Item]):
    """One item for each batch of flows. There is at least one batch, though it may be empty."""

    def __init__(self, reading: Reading[Item], is_live: bool = False) -> None:
        self.is_live = is_live  # it comes from a pipe, and may not end
        self._report: Report | None = None
        self._frames = self._keeping_report(reading)

    def _keeping_report(self, reading: Reading[Item]) -> Iterator[Item]:
        self._report = yield from reading

    def __next__(self) -> Item:
        return next(self._frames)

    @property
    def report(self) -> Report:
        if self._report is None:
            raise RuntimeError("The report is known only once all frames have been read.")
        return self._report

    def telling(self, keep_going: bool = False) -> "Stream[Item]":
        """Return the same frames, followed by the report's error or warnings."""

        def reading() -> Reading[Item]:
            yield from self
            self.report.tell(keep_going)
            return self.report

        return Stream(reading(), self.is_live)


Frames = Stream[pl.DataFrame]
