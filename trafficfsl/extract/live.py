"""A meter that reports a flow soon after there is news of it, and not when a batch is full."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from trafficfsl.extract import interning
from trafficfsl.extract.flows import tracking
from trafficfsl.extract.flows.state import BATCH_FLOWS, CLOSED, EndReason
from trafficfsl.extract.layers.decode import Decoded
from trafficfsl.extract.meter import FlowRows, Meter, Promptness
from trafficfsl.extract.pacing import MINUTE, SECOND, Checkpoint, Mark, Minute, Snapshot, Tick
from trafficfsl.kernels import Array
from trafficfsl.table.settings import Settings

CLOSING = 300_000_000  # nanoseconds, which leave time for the last ACK
STANDSTILL = 400_000_000  # a series that has not grown for so long is worth judging as it is
TRICKLE = SECOND  # and so is one that has gone on growing for so long
HEARTBEATS = (5 * SECOND, 10 * MINUTE)  # between reports of a flow that only gets older
GROWING = 2 * MINUTE  # a series that has stood still for longer is not waited for
MOST_TEXTS = 100_000  # names of machines and processes, those that came last

# A slot's flow as it was last reported.
REPORTED = np.dtype(
    [(name, "i8") for name in ("serial", "series_length", "series_time", "elapsed")]
)
REVISION = np.dtype(
    [
        ("serial", "i8"),  # the same in each report of a flow
        ("is_first", "?"),
        ("has_grown", "?"),  # its series, since the last report
        ("is_over", "?"),  # closed, or finished
        ("is_last", "?"),  # finished
    ]
)


class _LiveMeter(Meter):
    def used_flows(self) -> Array:
        """Return the slots that have ever held a flow. A free one's serial is 0."""
        return self.tracker.flows[: self._counters["fresh_slot"]]

    def finish_idle(self, tick: Tick, now: int) -> Iterator[FlowRows]:
        times = sorted([now, tick.last_stamp + now - tick.time])
        is_batch_full = True
        while is_batch_full:
            tracking.finish_idle_flows(self.tracker, *times)
            is_batch_full = self._counters["finished"] >= BATCH_FLOWS
            yield from self.drain()


class PromptMeter(_LiveMeter):
    """A flow that is reported early stays in the table, so that stragglers start no new one."""

    def __init__(self, settings: Settings, promptness: Promptness) -> None:
        super().__init__(settings)
        self._promptness = promptness

    def run(self, steps: Iterable[Decoded | Mark]) -> Iterator[FlowRows]:
        flows = self.tracker.flows
        for step in steps:
            if isinstance(step, Decoded):
                yield from self.feed(step)
            elif isinstance(step, Tick):
                now = step.time + step.silence
                yield from self.finish_idle(step, now)
                used = self.used_flows()
                is_due = _has_closed(used, now) & self._promptness.closed
                is_due |= used["series_length"] >= (self._promptness.packets or np.inf)
                slots = np.flatnonzero(is_due & (used["serial"] != 0) & ~used["is_reported"])
                yield self.copy_unreported(slots.astype(np.int32))  # even if empty: time passes
                flows["is_reported"][slots] = True
        yield from self.finish()


class Revisions(NamedTuple):
    rows: FlowRows
    facts: Array  # a `REVISION` for each


class OpenFlows(NamedTuple):
    """The flows of which more may be heard, by their serials, once all news up to a tick is out."""

    tick: Tick
    serials: Array
    growing: Array  # those of them whose series may well get longer


class RevisingMeter(_LiveMeter):
    """Reports a flow as it stands whenever there is news of it, and at last as a file gives it."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._reported = np.zeros(len(self.tracker.flows), REPORTED)
        self._counted = np.zeros(2, np.int64)  # flows before this minute, and evicted ones in it

    def restore(self, snapshot: Snapshot) -> None:
        snapshot.restore(self._tables())

    def run(
        self, steps: Iterable[Decoded | Mark]
    ) -> Iterator[Revisions | OpenFlows | Minute | Checkpoint]:
        has_ended = False  # so that no flow is left to keep
        for step in steps:
            if isinstance(step, Decoded):
                yield from self._last_reports(self.feed(step))
            elif isinstance(step, Tick):
                ending = (
                    self.finish() if step.is_last else self.finish_idle(step, step.settled_time)
                )
                yield from self._last_reports(ending)
                yield from self._news(step)
                has_ended = step.is_last
                if step.ends_hour:
                    interning.keep_latest(MOST_TEXTS)
            elif isinstance(step, Minute):
                flows_before, evicted = self._counted.tolist()
                self._counted[:] = self._counters["serial"], 0
                yield step._replace(flows=int(self._counted[0]) - flows_before, evicted=evicted)
            else:
                if not has_ended:
                    step.stages["meter"] = Snapshot.of(self._tables(only_used=True))
                yield step

    def _tables(self, only_used: bool = False) -> list[Array]:
        tables = [*self.tracker, self._reported, self._counted]
        if not only_used:
            return tables
        used = {
            len(self.tracker.blocks): self._counters["fresh_block"],
            len(self.tracker.flows): self._counters["fresh_slot"],
        }
        return [table[: used.get(len(table))] for table in tables]

    def _last_reports(self, finished: Iterable[FlowRows]) -> Iterator[Revisions]:
        for rows in finished:
            self._counted[1] += np.sum(rows.scalars["end_reason"] == EndReason.EVICTED.value)
            self._facts["is_over"] = self._facts["is_last"] = True
            yield Revisions(rows, self._facts)

    def _news(self, tick: Tick) -> Iterator[Revisions | OpenFlows]:
        now = tick.time + tick.silence
        flows = self.used_flows()
        reported = self._reported[: len(flows)]
        is_known = reported["serial"] == flows["serial"]

        def gain(name: str) -> Array:
            gained: Array = flows[name] - reported[name] * is_known
            return gained

        is_open = flows["serial"] != 0
        has_closed = _has_closed(flows, now)
        is_full = flows["series_length"] >= self._counters["series_packets"]
        # By the flow's own clock, so that no step of the recorder's clock counts.
        stillness = np.abs(now - flows["latest_time"]) + flows["elapsed"] - flows["series_time"]
        is_ripe = is_full | (stillness >= STANDSTILL) | (gain("series_time") >= TRICKLE)
        is_due = (gain("series_length") > 0) & is_ripe
        is_due |= gain("elapsed") >= np.clip(flows["elapsed"] // 4, *HEARTBEATS)
        is_due |= has_closed & (gain("elapsed") > 0)
        slots = np.flatnonzero(is_open & is_due)
        if len(slots):
            slots = slots[np.argsort(flows["serial"][slots])].astype(np.int32)
            rows = self.rows_in(slots)
            self._facts["is_over"] = has_closed[slots]
            yield Revisions(rows, self._facts)
        is_open &= ~has_closed
        is_growing = is_open & ~is_full & (stillness < GROWING)
        yield OpenFlows(tick, flows["serial"][is_open], flows["serial"][is_growing])

    def rows_in(self, slots: Array) -> FlowRows:
        """Also leave in `_facts` what is new of each."""
        flows = self.tracker.flows
        before = self._reported[slots]
        self._facts = np.zeros(len(slots), REVISION)
        self._facts["serial"] = flows["serial"][slots]
        self._facts["is_first"] = before["serial"] != self._facts["serial"]
        has_grown = before["series_length"] != flows["series_length"][slots]
        self._facts["has_grown"] = self._facts["is_first"] | has_grown
        for name in REPORTED.names or ():
            self._reported[name][slots] = flows[name][slots]
        return super().rows_in(slots)


def _has_closed(flows: Array, now: int) -> Array:
    has_closed: Array = (flows["listed_in"] == CLOSED) & (
        abs(now - flows["latest_time"]) >= CLOSING
    )
    return has_closed
