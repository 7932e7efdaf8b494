"""Reads a capture again, in time order, if it turns out to be files put end to end.

That shows only when the step back is reached, so a capture's flows wait until its end. Where they
are too many for that, the capture fails, and the report names it for a second run to sort.
"""

import dataclasses
from collections.abc import Iterable, Iterator

import numpy as np

from trafficfsl.extract.batches import Batch, BatchBuilder
from trafficfsl.extract.flows.state import BATCH_FLOWS
from trafficfsl.extract.layers.decode import Decoder
from trafficfsl.extract.meter import Meter
from trafficfsl.extract.ordering.sorting import by_time
from trafficfsl.extract.ordering.steps_back import RightOrder, right_order
from trafficfsl.extract.ordering.window import Window
from trafficfsl.extract.report import Report
from trafficfsl.extract.supply import Supply
from trafficfsl.features.summary import NANOSECONDS
from trafficfsl.kernels import Array
from trafficfsl.table.settings import Settings

MOST_WAITING_FLOWS = 32_768


@dataclasses.dataclass
class Resorter:
    supply: Supply
    tallies: Array
    settings: Settings
    builder: BatchBuilder

    def __post_init__(self) -> None:
        self._orders: dict[int, RightOrder] = {}  # of the captures that step back
        self._sorted: set[int] = set()
        self._outgrown: set[int] = set()  # captures with too many flows to wait

    def corrected(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        waiting: list[Batch] = []
        for batch in batches:
            waiting.append(batch)
            if len(batch.scalars) < BATCH_FLOWS:  # the last, which need not be split
                continue
            unfinished = int(batch.scalars[-1]["capture"])
            if sum(len(held.scalars) for held in waiting) > MOST_WAITING_FLOWS:
                self._outgrown.add(unfinished)
            first_waiting = unfinished if self._waits(unfinished) else unfinished + 1
            done, waiting = _split_before(waiting, first_waiting)
            yield from self._with_replacements(done)
        yield from self._with_replacements(waiting)

    def tell_of_the_rest(self, report: Report) -> None:
        """Report the steps back that `corrected` has left, once all has been read."""
        for number in np.flatnonzero(self.tallies["step_back"]).tolist():
            capture = int(self.tallies["capture"][number])
            step = f"steps back in time by {self.tallies['step_back'][number] / NANOSECONDS:,.6g} s"
            order = self._order_of(capture)
            if order == RightOrder.UNCLEAR:
                report.warnings.append(
                    f"{self.supply.sources[number]} {step}, so its packets are out of order. "
                    "They were taken as stored, which is right if a clock was set back. If "
                    "captures were put end to end, sort the file with Wireshark's reordercap, or "
                    "give the original files with --join."
                )
            elif order == RightOrder.BY_TIME and capture not in self._sorted:
                report.unsorted.append(self.supply.captures[capture].name)
                self.supply.findings.failures[number] = (
                    f"{step}, as captures put end to end do, so its flows are wrong. Extract it "
                    "to a table first, which sorts it, or use Wireshark's reordercap"
                )

    def _waits(self, capture: int) -> bool:
        return not self.supply.captures[capture].is_pipe and capture not in self._outgrown

    def _with_replacements(self, batches: list[Batch]) -> Iterator[Batch]:
        """`batches` hold all the flows of those of their captures that wait."""
        if not batches:
            return
        first = self.supply.numbers_of(int(batches[0].scalars[0]["capture"])).start
        end = self.supply.numbers_of(int(batches[-1].scalars[-1]["capture"])).stop
        tallies = self.tallies[first:end]
        for capture in sorted(set(tallies["capture"][tallies["step_back"] > 0].tolist())):
            if self._waits(capture) and self._order_of(capture).allows_sorting:
                before, rest = _split_before(batches, capture)
                batches = _split_before(rest, capture + 1)[1]
                yield from before
                yield from self._measure_again(capture)
        yield from batches

    def _order_of(self, capture: int) -> RightOrder:
        if self.supply.captures[capture].is_pipe:
            return RightOrder.UNCLEAR
        if capture not in self._orders:
            scratch = self.supply.new_tallies()
            chunks = Window(scratch).sort(self.supply.chunks_again(capture, self.tallies))
            decoder = Decoder(dataclasses.replace(self.settings, duplicates="keep"), scratch)
            self._orders[capture] = right_order(each.packets for each in decoder.decode_all(chunks))
        return self._orders[capture]

    def _measure_again(self, capture: int) -> Iterator[Batch]:
        self._sorted.add(capture)
        chunks = by_time(self.supply.chunks_again(capture, self.tallies))
        self.tallies["frames"][self.supply.numbers_of(capture)] = 0
        decoder = Decoder(self.settings, self.tallies)
        return map(self.builder.build, Meter(self.settings).measure(decoder.decode_all(chunks)))


def _split_before(batches: list[Batch], capture: int) -> tuple[list[Batch], list[Batch]]:
    """Return the flows of earlier captures, and the rest."""
    before = []
    rest = []
    for batch in batches:
        at = int(batch.scalars["capture"].searchsorted(capture))
        if at > 0:
            before.append(batch.between(0, at))
        if at < len(batch.scalars):
            rest.append(batch.between(at, len(batch.scalars)))
    return before, rest
