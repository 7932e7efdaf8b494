"""Flows' verdicts in the light of their neighbours, for a stream of any length and order."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from trafficfsl.models.groups import foreground
from trafficfsl.models.groups.notes import by_machine
from trafficfsl.models.openset.p_values import Naming
from trafficfsl.table.expressions import MICROSECONDS
from trafficfsl.table.spool import Spool, in_blocks
from trafficfsl.threads import chain_ahead, usable_cores

PROBABILITIES_AT_ONCE = 1 << 19  # so that the chains work within the processor's cache
MARGIN = 4 * foreground.NEIGHBOURS  # flows further away have no say
LEAST_MARGINS_A_BLOCK = 8
ROWS_AT_ONCE = 65_536
# The last two settle the order of simultaneous flows, whatever the order of the input.
CLIENT_ORDER = ("machine", "start", "p_value", "confidence")


def rejudged(notes: pl.DataFrame) -> pl.DataFrame:
    """Return the `row` and new verdict of notes in `CLIENT_ORDER` that have `probabilities`."""
    clients = notes["machine"].to_numpy()
    seconds = notes["start"].to_numpy() / MICROSECONDS
    probabilities = foreground.in_context(notes["probabilities"].to_numpy(), clients, seconds)
    nearest = probabilities.argmax(axis=1)
    return notes.select("row").with_columns(
        nearest=nearest.astype(np.int32),
        confidence=probabilities[np.arange(len(nearest)), nearest],
        # A flow's p-value was for the class that it had alone.
        p_value=np.where(nearest == notes["nearest"].to_numpy(), notes["p_value"].to_numpy(), 1.0),
    )


def _rejudged_on_demand(notes: pl.DataFrame, rows: slice) -> Iterator[pl.DataFrame]:
    yield rejudged(notes)[rows]


class InContext:
    """Takes predictions with the notes on their flows, and gives them back revised, in order."""

    def __init__(self, naming: Naming) -> None:
        self._naming = naming
        self._predictions = Spool()
        self._notes = Spool()
        self._row_count = 0

    def add(self, predictions: pl.DataFrame, notes: pl.DataFrame) -> None:
        self._predictions.add(predictions)
        row = pl.col("row") + self._row_count
        self._notes.add(notes.select("client", *CLIENT_ORDER[1:], row, "nearest", "probabilities"))
        self._row_count += len(predictions)

    def rows(self, owners: pl.DataFrame) -> Iterator[pl.DataFrame]:
        verdicts = Spool(["row"])
        for block in chain_ahead(self._verdicts(owners), usable_cores(), depth=1):
            verdicts.add(block)
        upcoming = in_blocks(verdicts, ROWS_AT_ONCE)
        waiting = next(upcoming)
        done = 0
        for predictions in in_blocks(self._predictions, ROWS_AT_ONCE):
            if len(waiting) < ROWS_AT_ONCE:
                waiting = pl.concat([waiting, next(upcoming, waiting.clear())])
            count = waiting["row"].search_sorted(done + len(predictions))
            own = waiting.head(count).with_columns(pl.col("row") - done)
            yield revised(predictions, own, self._naming)
            waiting = waiting.slice(count)
            done += len(predictions)

    def _verdicts(self, owners: pl.DataFrame) -> Iterator[Iterator[pl.DataFrame]]:
        """Yield the work of judging each block, with a margin of neighbours on both sides."""
        size = max(
            PROBABILITIES_AT_ONCE // len(self._naming.classes), LEAST_MARGINS_A_BLOCK * MARGIN
        )
        before = None
        told = 0  # the rows of `before` that have their verdicts
        for block in in_blocks(by_machine(self._notes, owners, CLIENT_ORDER), size):
            notes = block if before is None else pl.concat([before, block])
            stop = len(notes) - MARGIN if len(block) == size else len(notes)
            yield _rejudged_on_demand(notes, slice(told, stop))
            before = notes.tail(2 * MARGIN)
            told = MARGIN


def revised(predictions: pl.DataFrame, verdicts: pl.DataFrame, naming: Naming) -> pl.DataFrame:
    """Flows without a payload, a client or a time keep the verdicts that they have."""
    places = np.arange(len(predictions))
    places[verdicts["row"].to_numpy()] = len(predictions) + np.arange(len(verdicts))
    new = verdicts.select(naming.columns)
    return predictions.with_columns(pl.concat([predictions.select(new.columns), new])[places])
