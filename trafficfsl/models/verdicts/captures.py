"""The verdict for a whole capture."""

import numpy as np
import polars as pl

from trafficfsl.kernels import Array
from trafficfsl.models.verdicts.flows import Judgement, judge, verdict_columns
from trafficfsl.models.verdicts.groups import Pool

POOLED_SHARPENING = 1.5


class ByCapture(Pool):
    """One row a capture, with the class that its flows point to together."""

    key = "capture"

    def evidence(self, frame: pl.DataFrame, present: Array, judgement: Judgement) -> pl.DataFrame:
        sums = np.zeros((len(frame), 2 * len(self.classes)), np.float32)
        sums[present] = np.hstack([judgement.scores, self.scale.pooling_weights(judgement.scores)])
        label = frame.get_column("label", default=pl.Series([None] * len(frame), dtype=pl.String))
        columns = {self.key: self._keys(frame), "label": label, "flows": present.astype(np.int64)}
        return self.added(pl.DataFrame(columns | {"scores": sums}))

    def added(self, evidence: pl.DataFrame) -> pl.DataFrame:
        one_label = pl.when(pl.col("label").n_unique() == 1).then(pl.col("label").first())
        groups = evidence.with_row_index("rows").group_by(self.key, maintain_order=True)
        totals = groups.agg(one_label, pl.col("flows").sum(), "rows")
        lengths = totals["rows"].list.len().to_numpy().astype(np.int64)
        scores = evidence["scores"].to_numpy()[totals["rows"].explode().drop_nulls().to_numpy()]
        sums = np.add.reduceat(scores, np.cumsum(lengths) - lengths, dtype=np.float64)
        return totals.drop("rows").with_columns(pl.Series("scores", sums))

    def concluded(self, evidence: pl.DataFrame) -> pl.DataFrame:
        flows = evidence["flows"].to_numpy().clip(min=1)[:, None]
        scores, means = np.hsplit(evidence["scores"].to_numpy() / flows, 2)
        calibration = self.calibration
        # A capture's flows are far from independent: many tell little more than a few.
        weight = np.minimum(np.sqrt(flows), POOLED_SHARPENING) * calibration.sharpness
        loosening = (calibration.thresholds - calibration.pooled_thresholds) / np.sqrt(flows)
        thresholds = calibration.pooled_thresholds + loosening
        judgement = judge(scores, self.scale.pooled_logits(means) * weight, thresholds)
        verdicts = verdict_columns(self.classes, judgement)
        known = pl.when(pl.col("flows") > 0).then(pl.col(verdicts.columns))
        return evidence.drop("scores").hstack(verdicts).with_columns(known)
