"""Flows' verdicts in the light of their neighbours, for a stream of any length and order."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from trafficfsl.kernels import Array
from trafficfsl.models.verdicts import context
from trafficfsl.models.verdicts.calibration import support
from trafficfsl.models.verdicts.naming import Naming
from trafficfsl.models.verdicts.notes import CLIENT_ORDER
from trafficfsl.table.expressions import MICROSECONDS
from trafficfsl.table.spool import Spool, in_blocks
from trafficfsl.threads import chain_ahead, usable_cores

PROBABILITIES_AT_ONCE = 1 << 19  # so that the chains work within the processor's cache
MARGIN = 4 * context.NEIGHBOURS  # flows further away have no say
LEAST_MARGINS_A_BLOCK = 8
ROWS_AT_ONCE = 65_536
REMEMBERED = 600 * MICROSECONDS  # on a pipe
NEAR_SECONDS = 7.0
DOUBLING_SHARE = 0.16
LEAST_BACKING = 0.9  # what flows on their own give up pays for the others' gain
MOST_BACKING = 10.0


def rejudged(notes: pl.DataFrame) -> pl.DataFrame:
    """Return the `row` and new verdict of notes in `CLIENT_ORDER` that have `probabilities`."""
    clients = notes["client"].to_numpy()
    seconds = notes["start"].to_numpy() / MICROSECONDS
    probabilities = context.in_context(notes["probabilities"].to_numpy(), clients, seconds)
    nearest = probabilities.argmax(axis=1)
    own = notes["nearest"].to_numpy()
    chance = notes["chance"].to_numpy()
    chance = chance / _backing(own, chance, clients, seconds)
    return notes.select("row").with_columns(
        nearest=nearest.astype(np.int32),
        confidence=probabilities[np.arange(len(nearest)), nearest],
        # A flow's evidence was for the class that it had alone.
        chance=np.where(nearest == own, chance, 1.0).clip(max=1),
    )


def _rejudged_on_demand(notes: pl.DataFrame, rows: slice) -> Iterator[pl.DataFrame]:
    yield rejudged(notes)[rows]


def _backing(nearest: Array, chance: Array, clients: Array, seconds: Array) -> Array:
    """Return the factor by which a flow's evidence grows with its neighbours' for that class.

    It rests on their share of all flows nearby, so that a crowd lends next to nothing.
    """
    rows = np.arange(len(nearest))
    clock = np.cumsum(context.pauses_before(clients, seconds).clip(max=2 * NEAR_SECONDS))
    first = np.searchsorted(clock, clock - NEAR_SECONDS).clip(min=rows - context.NEIGHBOURS)
    stop = np.searchsorted(clock, clock + NEAR_SECONDS).clip(max=rows + context.NEIGHBOURS)
    supports = support(chance)

    # In the order of class and row, a class's flows in a range of rows lie side by side.
    order = np.argsort(nearest, kind="stable")
    offsets = nearest[order].astype(np.int64) * (len(rows) + 1)
    bounds = (np.searchsorted(offsets + order, offsets + edge[order]) for edge in (first, stop))
    sums = np.empty(len(rows))
    sums[order] = context.window_sums(supports[order], *bounds)
    share = (sums - supports).clip(min=0) / (stop - first + 1)
    return np.asarray((LEAST_BACKING + (share / DOUBLING_SHARE) ** 2.5).clip(max=MOST_BACKING))


class InContext:
    """Takes predictions with the notes on their flows, and gives them back revised, in order."""

    def __init__(self, naming: Naming) -> None:
        self._naming = naming
        self._predictions = Spool()
        self._notes = Spool(CLIENT_ORDER)
        self._row_count = 0

    def add(self, predictions: pl.DataFrame, notes: pl.DataFrame) -> None:
        self._predictions.add(predictions)
        row = pl.col("row") + self._row_count
        self._notes.add(notes.select(*CLIENT_ORDER, row, "nearest", "probabilities"))
        self._row_count += len(predictions)

    def rows(self) -> Iterator[pl.DataFrame]:
        verdicts = Spool(["row"])
        for block in chain_ahead(self._verdicts(), usable_cores(), depth=1):
            verdicts.add(block)
        upcoming = in_blocks(verdicts, ROWS_AT_ONCE)
        waiting = next(upcoming)
        done = 0
        for predictions in in_blocks(self._predictions, ROWS_AT_ONCE):
            if len(waiting) < ROWS_AT_ONCE:
                waiting = pl.concat([waiting, next(upcoming, waiting.clear())])
            count = waiting["row"].search_sorted(done + len(predictions))
            own = waiting.head(count).with_columns(pl.col("row") - done)
            yield _revised(predictions, own, self._naming)
            waiting = waiting.slice(count)
            done += len(predictions)

    def _verdicts(self) -> Iterator[Iterator[pl.DataFrame]]:
        """Yield the work of judging each block, with a margin of neighbours on both sides."""
        size = max(
            PROBABILITIES_AT_ONCE // len(self._naming.classes), LEAST_MARGINS_A_BLOCK * MARGIN
        )
        before = None
        told = 0  # the rows of `before` that have their verdicts
        for block in in_blocks(self._notes, size):
            notes = block if before is None else pl.concat([before, block])
            stop = len(notes) - MARGIN if len(block) == size else len(notes)
            yield _rejudged_on_demand(notes, slice(told, stop))
            before = notes.tail(2 * MARGIN)
            told = MARGIN


class LiveContext:
    """On a pipe, a flow is judged at once, in the light of those that came before it."""

    def __init__(self, naming: Naming) -> None:
        self._naming = naming
        self._recent: pl.DataFrame | None = None

    def revised(self, predictions: pl.DataFrame, notes: pl.DataFrame) -> pl.DataFrame:
        recent = notes if self._recent is None else pl.concat([self._recent, notes])
        recent = recent.sort(CLIENT_ORDER)
        concerned = recent.filter(pl.col("client").is_in(notes["client"].implode()))
        verdicts = rejudged(concerned).drop_nulls("row")
        is_fresh = pl.col("start") >= pl.col("start").max() - REMEMBERED
        is_near = pl.int_range(pl.len()).reverse().over("client") < context.NEIGHBOURS
        self._recent = recent.filter(is_fresh, is_near).with_columns(row=pl.lit(None, pl.Int64))
        return _revised(predictions, verdicts, self._naming)


def _revised(predictions: pl.DataFrame, verdicts: pl.DataFrame, naming: Naming) -> pl.DataFrame:
    """Flows without a payload, a client or a time keep the verdicts that they have."""
    places = np.arange(len(predictions))
    places[verdicts["row"].to_numpy()] = len(predictions) + np.arange(len(verdicts))
    new = verdicts.select(naming.columns)
    return predictions.with_columns(pl.concat([predictions.select(new.columns), new])[places])
