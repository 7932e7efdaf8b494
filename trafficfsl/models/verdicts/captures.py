"""The verdict for a whole capture."""

import numpy as np
import polars as pl

from trafficfsl.kernels import Array
from trafficfsl.models.verdicts.flows import Judgement, novelty_of, verdict_frame
from trafficfsl.models.verdicts.groups import Pool

LEAST_DOUBT = 1e-3  # of one flow, so that none outvotes all the others
MOST_INDEPENDENT_FLOWS = 3.0  # a capture's flows are so alike that many tell no more
SUPPORT_VOTES = 5.0


class ByCapture(Pool):
    """One row a capture, with the class that its flows point to together.

    Each flow votes for its nearest class, so there are sums only for the classes that got a vote.
    """

    key = "capture"

    def evidence(self, frame: pl.DataFrame, present: Array, judgement: Judgement) -> pl.DataFrame:
        def spread(values: Array) -> Array:
            everywhere = np.zeros(len(frame), values.dtype)
            everywhere[present] = values
            return everywhere

        no_label = pl.repeat(None, len(frame), dtype=pl.String, eager=True)
        rows = {
            self.key: self._keys(frame),
            "label": frame.get_column("label", default=no_label),
            "nearest": spread(judgement.nearest),
            "flows": present.astype(np.int64),
            "sureness": spread(_sureness(judgement)),
            "support": spread(judgement.support),
        }
        return self.added(pl.DataFrame(rows))

    def added(self, evidence: pl.DataFrame) -> pl.DataFrame:
        return evidence.group_by(self.key, "label", "nearest", maintain_order=True).sum()

    def concluded(self, evidence: pl.DataFrame) -> pl.DataFrame:
        label = pl.col("label")
        one_label = pl.when(label.n_unique() == 1).then(label.first())
        captures = evidence.group_by(self.key, maintain_order=True).agg(
            one_label, pl.col("flows").sum()
        )
        best = captures.join(
            self._best_classes(evidence), on=self.key, nulls_equal=True, maintain_order="left"
        )
        chance = self.calibration.group_chance(best["support"].to_numpy(), best["flows"].to_numpy())
        confidence = best["confidence"].to_numpy()
        verdicts = verdict_frame(
            self.classes,
            best["nearest"].to_numpy(),
            confidence if len(self.classes) > 1 else np.full(len(best), np.nan),
            novelty_of(chance, self.false_alarms),
        )
        if_any_payload = pl.when(pl.col("flows") > 0).then(pl.col(verdicts.columns))
        return captures.hstack(verdicts).with_columns(if_any_payload)

    def _best_classes(self, evidence: pl.DataFrame) -> pl.DataFrame:
        by_class = evidence.drop("label").group_by(self.key, "nearest").sum().sort("nearest")
        flows = pl.col("flows").sum().clip(lower_bound=1)
        independent = flows.sqrt().clip(upper_bound=MOST_INDEPENDENT_FLOWS)
        # For a capture of one flow, these are the odds of that flow's own confidence.
        odds = (pl.col("sureness") * independent / flows).exp() - 1
        best = (pl.col("sureness") + SUPPORT_VOTES * pl.col("support")).arg_max()
        return by_class.group_by(self.key).agg(
            pl.col("nearest", "support").get(best),
            confidence=odds.get(best) / (odds.sum() + 1),
        )


def _sureness(judgement: Judgement) -> Array:
    doubt = 1 - np.nan_to_num(judgement.confidence).astype(np.float64)
    return np.asarray(-np.log(doubt.clip(min=LEAST_DOUBT)))


def capture_votes(judgement: Judgement) -> Array:
    """Return what each flow adds to its nearest class when a capture's class is chosen."""
    return _sureness(judgement) + SUPPORT_VOTES * judgement.support
