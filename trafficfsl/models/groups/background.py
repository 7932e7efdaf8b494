"""Runs each grouping over the background, to learn how much of a class unknown traffic covers."""

import dataclasses

import numpy as np
import polars as pl

from trafficfsl.kernels import Array
from trafficfsl.models.data.flows import lists_of
from trafficfsl.models.data.support import NOBODY, StoredFlows
from trafficfsl.models.groups.activities import credited, in_runs
from trafficfsl.models.groups.coverage import Coverage, Unit, credits_of
from trafficfsl.models.groups.hosts import attributed, best_classes, mutual_coverage, summable
from trafficfsl.models.groups.notes import variety
from trafficfsl.models.openset.classifier import Measures
from trafficfsl.models.openset.score import OpenSetScores
from trafficfsl.table.expressions import MICROSECONDS

DAY = 86_400 * MICROSECONDS


def background_notes(stored: StoredFlows, measures: Measures, found: OpenSetScores) -> pl.DataFrame:
    """Where the clients are not known, each capture is one."""
    places = pl.DataFrame(stored.columns).select(
        pl.col("clients", "servers", "starts", "ends").replace(NOBODY, None),
        "captures",
        "enrolments",
    )

    def machine(number: pl.Expr) -> pl.Expr:
        return number.cast(pl.Int64).hash() ^ pl.col("enrolments").hash(1)

    notes = places.select(
        row=pl.int_range(pl.len()),
        capture=pl.col("captures").hash() ^ pl.col("enrolments").hash(1),
        machine=machine(pl.coalesce("clients", -1 - pl.col("captures"))),
        peer=pl.when(pl.col("servers").is_not_null()).then(machine(pl.col("servers"))),
        start="starts",
        end="ends",
        flows=pl.lit(1, pl.Int64),
        confidence=pl.lit(1.0),
    )
    sizes = pl.lit(lists_of(stored.flows.offsets, stored.flows.sizes))
    notes = notes.with_columns(nearest=measures.nearest, variety=variety(sizes))
    return summable(notes.hstack(credits_of(measures, found)))


def highest_coverage(notes: pl.DataFrame, coverage: Coverage) -> Array:
    """Return (units, classes). A host may be asked about in one capture, or in all together."""
    apart = notes.with_columns(pl.col("machine", "peer") ^ pl.col("capture"))
    groups = {
        Unit.ACTIVITY: [in_runs(credited(notes), coverage)],
        Unit.HOST: [
            mutual_coverage(attributed(own, coverage), "machine", coverage)
            for own in (notes, apart)
        ],
        Unit.CAPTURE: [mutual_coverage(notes, "capture", coverage)],
    }
    return np.stack(
        [np.max([_highest(rows, coverage) for rows in groups[unit]], 0) for unit in Unit]
    )


def _highest(groups: pl.DataFrame, coverage: Coverage) -> Array:
    highest = np.zeros(coverage.highest.shape[1])
    np.maximum.at(highest, groups["nearest"].to_numpy(), groups["coverage"].to_numpy())
    return highest


def held_out_activities(
    notes: pl.DataFrame, folds: Array, coverage: Coverage, false_alarms: float
) -> int:
    """Count the activities that each fold raises when the other folds set the bar."""
    count = 0
    for fold in np.unique(folds):
        highest = coverage.highest.copy()
        others = in_runs(credited(notes.filter(folds != fold)), coverage)
        highest[Unit.ACTIVITY] = _highest(others, coverage)
        blind = dataclasses.replace(coverage, highest=highest)
        own = in_runs(credited(notes.filter(folds == fold)), blind)
        count += own.filter(pl.col("p_value") <= false_alarms)["run"].n_unique()
    return count


def days_of(notes: pl.DataFrame) -> float:
    """Return how long the captures lasted in all; 0 without times."""
    spans = notes.group_by("capture").agg(span=pl.max("end") - pl.min("start"))
    return float(spans["span"].sum()) / DAY


def in_activities(notes: pl.DataFrame, coverage: Coverage, false_alarms: float) -> pl.DataFrame:
    """Return the notes that are part of an activity."""
    runs = in_runs(credited(notes), coverage)
    return runs.filter((pl.col("p_value") <= false_alarms).any().over("run"))


def in_named_wholes(
    notes: pl.DataFrame, key: str, coverage: Coverage, false_alarms: float
) -> pl.DataFrame:
    """Return the notes of each `key` that would be named as a host, with that `nearest` class."""
    named = best_classes(notes, key, coverage, Unit.HOST).filter(pl.col("p_value") <= false_alarms)
    return notes.drop("nearest").join(named.select(key, "nearest"), on=key)
