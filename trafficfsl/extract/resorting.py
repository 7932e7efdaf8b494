"""Reads a capture again, in time order, if it turns out to be files put end to end.

That shows only when the step back is reached, so a capture's flows wait until its end, as long
as it is small enough to be sorted in memory.
"""

import dataclasses
from collections.abc import Iterable, Iterator

import numpy as np

from trafficfsl.extract.batches import Batch, BatchBuilder
from trafficfsl.extract.flows.state import BATCH_FLOWS
from trafficfsl.extract.layers.decode import Decoder
from trafficfsl.extract.meter import Meter
from trafficfsl.extract.ordering.merging import joined
from trafficfsl.extract.ordering.steps_back import RightOrder, right_order
from trafficfsl.extract.ordering.window import Window
from trafficfsl.extract.reading.containers import Chunk
from trafficfsl.extract.supply import Supply
from trafficfsl.features.summary import NANOSECONDS
from trafficfsl.kernels import Array
from trafficfsl.table.settings import Settings

MOST_SORTED_BYTES = 256 << 20
MOST_SORTED_FRAMES = 2_000_000
MOST_WAITING_FLOWS = 32_768


@dataclasses.dataclass
class Resorter:
    supply: Supply
    tallies: Array
    settings: Settings
    builder: BatchBuilder

    def __post_init__(self) -> None:
        self._settled: set[int] = set()  # captures that step back, and whose right order is known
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
            first_waiting = unfinished if self._may_be_sorted(unfinished) else unfinished + 1
            done, waiting = _split_before(waiting, first_waiting)
            yield from self._with_replacements(done)
        yield from self._with_replacements(waiting)

    def warnings(self) -> Iterator[str]:
        for number in np.flatnonzero(self.tallies["step_back"]).tolist():
            tally = self.tallies[number]
            if tally["capture"] not in self._settled:
                yield (
                    f"{self.supply.sources[number]} steps back in time by "
                    f"{tally['step_back'] / NANOSECONDS:,.6g} s, so its packets are out of order. "
                    "They were taken as stored, which is right if a clock was set back. If "
                    "captures were put end to end, sort the file with Wireshark's reordercap, or "
                    "give the original files with --join."
                )

    def _may_be_sorted(self, capture: int) -> bool:
        pieces = self.supply.captures[capture]
        has_pipe = any(source.is_pipe for source in pieces.sources)
        return not has_pipe and pieces.size <= MOST_SORTED_BYTES and capture not in self._outgrown

    def _with_replacements(self, batches: list[Batch]) -> Iterator[Batch]:
        """`batches` hold all the flows of those of their captures that can be sorted."""
        if not batches:
            return
        first = self.supply.numbers_of(int(batches[0].scalars[0]["capture"])).start
        end = self.supply.numbers_of(int(batches[-1].scalars[-1]["capture"])).stop
        tallies = self.tallies[first:end]
        for capture in sorted(set(tallies["capture"][tallies["step_back"] > 0].tolist())):
            if self._may_be_sorted(capture) and (chunk := self._sorted_if_right(capture)):
                before, rest = _split_before(batches, capture)
                batches = _split_before(rest, capture + 1)[1]
                yield from before
                yield from self._measure_again(capture, chunk)
        yield from batches

    def _sorted_if_right(self, capture: int) -> Chunk | None:
        frame_count = self.tallies["frames"][self.supply.numbers_of(capture)].sum()
        if frame_count > MOST_SORTED_FRAMES:
            return None
        scratch_tallies = self.supply.new_tallies()
        chunks = []
        plain_bytes = 0
        for chunk in Window(scratch_tallies).sort(self.supply.chunks_again(capture, self.tallies)):
            chunks.append(chunk)
            plain_bytes += int(chunk.frames["captured_bytes"].sum())
            if plain_bytes > MOST_SORTED_BYTES:
                return None
        if sum(len(chunk.frames) for chunk in chunks) != frame_count:
            return None  # the file has been replaced meanwhile
        whole = joined(chunks)
        del chunks
        settings = dataclasses.replace(self.settings, duplicates="keep")
        order = right_order(Decoder(settings, scratch_tallies).decode(whole).packets)
        if order != RightOrder.UNCLEAR:
            self._settled.add(capture)
        if order != RightOrder.BY_TIME:
            return None
        return Chunk(whole.data, whole.frames[np.argsort(whole.frames["time"], kind="stable")])

    def _measure_again(self, capture: int, whole: Chunk) -> Iterator[Batch]:
        self.tallies["frames"][self.supply.numbers_of(capture)] = 0
        decoder = Decoder(self.settings, self.tallies)
        return map(self.builder.build, Meter(self.settings).measure(decoder.decode_all([whole])))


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
