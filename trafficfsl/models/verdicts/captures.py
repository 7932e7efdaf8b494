"""The verdict for a whole capture, from sums that can be added up a batch at a time."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import polars as pl

from trafficfsl.errors import TrafficError
from trafficfsl.kernels import Array
from trafficfsl.models.verdicts.calibration import Calibration
from trafficfsl.models.verdicts.flows import Judgement, novelty_of, verdict_frame
from trafficfsl.table.totals import Totals

KEYS = ("capture", "label", "nearest")
SUMS = pl.col("flows", "sureness", "votes", "support").sum()
LEAST_DOUBT = 1e-3  # of one flow, so that none outvotes all the others
SUPPORT_VOTES = 5.0  # a flow with evidence outweighs several that only lean to a class
MOST_INDEPENDENT_FLOWS = 3.0  # a capture's flows are so alike that many tell no more


@dataclass(frozen=True)
class ByCapture:
    """Each flow votes for its nearest class, so only the classes that got a vote take memory."""

    classes: list[str]
    calibration: Calibration
    false_alarms: float

    def evidence(self, frame: pl.DataFrame, present: Array, judgement: Judgement) -> pl.DataFrame:
        """Sum up a frame, given the judgement of its flows that have a payload."""
        if "capture" not in frame.columns or 0 < frame["capture"].null_count() == len(frame):
            raise TrafficError("These flows have no capture, so they cannot be pooled by it.")

        def for_all_rows(values: Array) -> Array:
            filled = np.zeros(len(frame), values.dtype)
            filled[present] = values
            return filled

        no_label = pl.repeat(None, len(frame), dtype=pl.String, eager=True)
        rows = {
            "capture": frame["capture"],
            "label": frame.get_column("label", default=no_label),
            "nearest": for_all_rows(judgement.nearest),
            "flows": present.astype(np.int64),
            "sureness": for_all_rows(_sureness(judgement)),
            "votes": for_all_rows(capture_votes(judgement)),
            "support": for_all_rows(judgement.support),
        }
        return pl.DataFrame(rows).group_by(KEYS, maintain_order=True).agg(SUMS)

    def verdicts(self, pieces: Iterable[pl.DataFrame]) -> pl.DataFrame:
        """Return a row for each capture, in the order in which they came."""
        totals = Totals(KEYS, SUMS, pl.col("place").min())
        row_count = 0
        for piece in pieces:
            totals.add(piece.with_columns(place=pl.int_range(pl.len()) + row_count))
            row_count += len(piece)
        best = _best_classes(totals.whole())
        chance = self.calibration.group_chance(best["support"].to_numpy(), best["flows"].to_numpy())
        confidence = best["confidence"].to_numpy()
        verdicts = verdict_frame(
            self.classes,
            best["nearest"].to_numpy(),
            confidence if len(self.classes) > 1 else np.full(len(best), np.nan),
            novelty_of(chance, self.false_alarms),
        )
        if_any_payload = pl.when(pl.col("flows") > 0).then(pl.col(verdicts.columns))
        return (
            best.select("capture", "label", "flows").hstack(verdicts).with_columns(if_any_payload)
        )


def capture_votes(judgement: Judgement) -> Array:
    """Return what each flow adds to its nearest class when a capture's class is chosen."""
    return np.asarray(_sureness(judgement) + SUPPORT_VOTES * judgement.support)


def _sureness(judgement: Judgement) -> Array:
    doubt = 1 - np.nan_to_num(judgement.confidence).astype(np.float64)
    return np.asarray(-np.log(doubt.clip(min=LEAST_DOUBT)))


def _best_classes(totals: pl.DataFrame) -> pl.DataFrame:
    label = pl.col("label")
    labelled = totals.with_columns(pl.when(label.n_unique().over("capture") == 1).then(label))
    by_class = labelled.group_by(KEYS).agg(SUMS, pl.col("place").min()).sort("nearest")
    flows = pl.col("flows").sum().over("capture").clip(lower_bound=1)
    independent_flows = flows.sqrt().clip(upper_bound=MOST_INDEPENDENT_FLOWS)
    # For a capture of one flow, these are the odds of that flow's own confidence.
    odds = (pl.col("sureness") * independent_flows / flows).exp() - 1
    best = pl.col("votes").arg_max()
    return (
        by_class.with_columns(odds=odds)
        .group_by("capture", "label")
        .agg(
            pl.col("flows").sum(),
            pl.col("place").min(),
            pl.col("nearest", "support").get(best),
            confidence=pl.col("odds").get(best) / (pl.col("odds").sum() + 1),
        )
        .sort("place")
    )
