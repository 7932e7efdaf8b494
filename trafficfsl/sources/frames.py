"""A stream of frames that ends with the report of what was read."""

from collections.abc import Generator, Iterator

import polars as pl

from trafficfsl.extract.report import Report

Reading = Generator[pl.DataFrame, None, Report]


class Frames(Iterator[pl.DataFrame]):
    """There is at least one frame, though it may have no rows."""

    def __init__(self, reading: Reading, is_live: bool = False) -> None:
        self.is_live = is_live  # it comes from a pipe, and may not end
        self._report: Report | None = None
        self._frames = self._keeping_report(reading)

    def _keeping_report(self, reading: Reading) -> Iterator[pl.DataFrame]:
        self._report = yield from reading

    def __next__(self) -> pl.DataFrame:
        return next(self._frames)

    @property
    def report(self) -> Report:
        if self._report is None:
            raise RuntimeError("The report is known only once all frames have been read.")
        return self._report

    def telling(self, keep_going: bool = False) -> "Frames":
        """Return the same frames, followed by the report's error or warnings."""

        def reading() -> Reading:
            yield from self
            self.report.tell(keep_going)
            return self.report

        return Frames(reading(), self.is_live)
