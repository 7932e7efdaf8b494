"""Flows' verdicts in the light of their neighbours, for a stream of any length and order."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from trafficfsl.kernels import Array
from trafficfsl.models.groups import foreground
from trafficfsl.models.groups.activities import LONGEST_PAUSE
from trafficfsl.models.groups.background import in_activities
from trafficfsl.models.groups.coverage import Coverage
from trafficfsl.models.groups.notes import by_machine
from trafficfsl.models.openset.p_values import Naming
from trafficfsl.table.expressions import MICROSECONDS
from trafficfsl.table.spool import Spool, in_blocks
from trafficfsl.threads import chain_ahead, usable_cores

PROBABILITIES_AT_ONCE = 1 << 19  # so that the chains work within the processor's cache
MOST_PROBABILITIES = 1 << 23  # in all threads together
MARGIN = 4 * foreground.NEIGHBOURS  # flows further away have no say
MARGINS_A_BLOCK = (2, 8)  # at least, and where memory allows
LIKELIEST_CLASSES = 64  # of a flow, whose probabilities are kept; the others share the rest evenly
ROWS_AT_ONCE = 65_536
# The last two settle the order of simultaneous flows, whatever the order of the input.
CLIENT_ORDER = ("machine", "start", "p_value", "confidence")
SERVER = ("server_ip", "server_port", "protocol")
NOTED = ("client", *CLIENT_ORDER[1:], *SERVER, "end", "nearest", "credit", "belief", "landmarks")
MOMENT = 3 * MICROSECONDS  # before and after a flow's start


def likeliest(probabilities: Array) -> pl.DataFrame:
    """Return what a note keeps of a flow's class probabilities."""
    probabilities = probabilities.astype(np.float32, copy=False)
    if probabilities.shape[1] <= LIKELIEST_CLASSES:
        return pl.DataFrame({"probabilities": probabilities})
    classes = np.empty((len(probabilities), LIKELIEST_CLASSES), np.uint16)
    step = PROBABILITIES_AT_ONCE // probabilities.shape[1] + 1  # their order takes much memory
    for at in range(0, len(classes), step):
        order = np.argpartition(probabilities[at : at + step], -LIKELIEST_CLASSES)
        classes[at : at + step] = order[:, -LIKELIEST_CLASSES:]
    kept = np.take_along_axis(probabilities, classes, axis=1)
    return pl.DataFrame({"probabilities": kept, "likeliest": classes})


def _probabilities_in(notes: pl.DataFrame, class_count: int) -> Array:
    kept = notes["probabilities"].to_numpy()
    if class_count <= LIKELIEST_CLASSES:
        return kept
    rest = (1 - kept.sum(axis=1, keepdims=True)).clip(min=0) / (class_count - LIKELIEST_CLASSES)
    probabilities: Array = rest.repeat(class_count, axis=1)
    np.put_along_axis(probabilities, notes["likeliest"].to_numpy(), kept, axis=1)
    return probabilities


def rejudged(notes: pl.DataFrame, coverage: Coverage, naming: Naming) -> pl.DataFrame:
    """Return the `row` and new verdict of notes in `CLIENT_ORDER` that have `likeliest`."""
    clients = notes["machine"].to_numpy()
    seconds = notes["start"].to_numpy() / MICROSECONDS
    alone = _probabilities_in(notes, len(naming.classes))
    probabilities = foreground.in_context(alone, clients, seconds)
    nearest = probabilities.argmax(axis=1)
    p_values = notes["p_value"].to_numpy() / prior_odds(notes, coverage, naming.false_alarms)
    return notes.select("row").with_columns(
        nearest=nearest.astype(np.int32),
        confidence=probabilities[np.arange(len(nearest)), nearest],
        # A flow's p-value was for the class that it had alone.
        p_value=np.where(nearest == notes["nearest"].to_numpy(), p_values, 1.0),
    )


def prior_odds(notes: pl.DataFrame, coverage: Coverage, false_alarms: float) -> Array:
    """Return the weight of each flow's p-value, from 1: its neighbours' odds of being of its class.

    Only flows in an activity of the class speak for it, and all others against. So a crowd gives
    no weight, nor does a resolver or a proxy; and nor does the background, which has no activity.
    """
    notes = notes.select(*NOTED, "machine").with_row_index("place")
    places = in_activities(notes, coverage, false_alarms)["place"]
    if places.is_empty():
        return np.ones(len(notes))
    notes = notes.with_columns(is_active=pl.col("place").is_in(places.implode()))
    of_moment = _odds(notes, ("machine",), MOMENT)
    of_server = _odds(notes, ("machine", *SERVER), LONGEST_PAUSE)
    # Behind a NAT, several applications use one server. That shows in the moment's odds.
    of_server[(of_moment == 1) | notes["server_ip"].is_null().to_numpy()] = 1
    # Company cannot name a flow that matches nothing, or that an analyst has called wrong.
    return np.where(notes["credit"].to_numpy() > 0, of_moment * of_server, 1)


def _odds(notes: pl.DataFrame, key: tuple[str, ...], radius: int) -> Array:
    everyone = _count_near(notes, key, radius, pl.lit(True)) - 1
    active = _count_near(notes, (*key, "nearest"), radius, pl.col("is_active"))
    active -= notes["is_active"].to_numpy()
    return np.asarray((1 + active) / (1 + everyone - active)).clip(min=1)


def _count_near(notes: pl.DataFrame, key: tuple[str, ...], radius: int, counts: pl.Expr) -> Array:
    """Count for each note those of its `key` that start within `radius` of it, itself too."""
    ordered = notes.sort(*key, "start").with_columns(counts=counts)
    is_first = pl.any_horizontal(pl.col(key).ne_missing(pl.col(key).shift()))
    # One axis for all keys, on which each begins beyond the radius of the one before.
    pauses = pl.when(~is_first).then(pl.col("start").diff()).fill_null(radius + 1)
    times = ordered.select(pauses.clip(upper_bound=radius + 1).cum_sum()).to_series().to_numpy()
    first = np.searchsorted(times, times - radius, "left")
    stop = np.searchsorted(times, times + radius, "right")
    found = np.empty(len(notes))
    found[ordered["place"].to_numpy()] = foreground.window_sums(
        ordered["counts"].to_numpy(), first, stop
    )
    return found


class InContext:
    """Takes predictions with the notes on their flows, and gives them back revised, in order."""

    def __init__(self, coverage: Coverage, naming: Naming) -> None:
        self._coverage = coverage
        self._naming = naming
        class_count = len(naming.classes)
        least, usual = MARGINS_A_BLOCK
        margins = np.clip(MOST_PROBABILITIES // (class_count * MARGIN) - 2, least, usual)
        self._block_size = max(PROBABILITIES_AT_ONCE // class_count, int(margins) * MARGIN)
        at_once = MOST_PROBABILITIES // (class_count * (self._block_size + 2 * MARGIN))
        self._threads = int(np.clip(at_once, 1, usable_cores()))
        self._predictions = Spool()
        self._notes = Spool()
        self._row_count = 0

    def add(self, predictions: pl.DataFrame, notes: pl.DataFrame) -> None:
        self._predictions.add(predictions)
        row = pl.col("row") + self._row_count
        self._notes.add(notes.select(*NOTED, row, "^(probabilities|likeliest)$"))
        self._row_count += len(predictions)

    def rows(self, owners: pl.DataFrame) -> Iterator[pl.DataFrame]:
        verdicts = Spool(["row"])
        for block in chain_ahead(self._verdicts(owners), self._threads, depth=1):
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
        size = self._block_size
        before = None
        told = 0  # the rows of `before` that have their verdicts
        for block in in_blocks(by_machine(self._notes, owners, CLIENT_ORDER), size):
            notes = block if before is None else pl.concat([before, block])
            stop = len(notes) - MARGIN if len(block) == size else len(notes)
            yield self._rejudged_on_demand(notes, slice(told, stop))
            before = notes.tail(2 * MARGIN)
            told = MARGIN

    def _rejudged_on_demand(self, notes: pl.DataFrame, rows: slice) -> Iterator[pl.DataFrame]:
        yield rejudged(notes, self._coverage, self._naming)[rows]


def revised(predictions: pl.DataFrame, verdicts: pl.DataFrame, naming: Naming) -> pl.DataFrame:
    """Flows without a payload, a client or a time keep the verdicts that they have."""
    places = np.arange(len(predictions))
    places[verdicts["row"].to_numpy()] = len(predictions) + np.arange(len(verdicts))
    new = verdicts.select(naming.columns)
    return predictions.with_columns(pl.concat([predictions.select(new.columns), new])[places])
