"""Verdicts for a capture or a client, from sums that can be added up a batch at a time."""

from abc import ABC, abstractmethod
from collections.abc import Iterable

import numpy as np
import polars as pl

from trafficfsl.errors import TrafficError
from trafficfsl.kernels import Array
from trafficfsl.models.model import Model
from trafficfsl.models.verdicts import Judgement, class_names, judge, verdict_columns

PIECES_AT_ONCE = 32
POOLED_SHARPENING = 1.5
SURE = 0.8  # a flow's confidence
LEAST_SURE_FLOWS, LEAST_SURE_SHARE = 2, 0.04  # of a client's flows, for a class to be present


class Pool(ABC):
    key: str

    def _keys(self, frame: pl.DataFrame) -> pl.Series:
        if self.key not in frame.columns or 0 < frame[self.key].null_count() == len(frame):
            raise TrafficError(f"These flows have no {self.key}, so they cannot be pooled by it.")
        return frame[self.key]

    @abstractmethod
    def evidence(
        self, frame: pl.DataFrame, present: Array, judgement: Judgement, model: Model
    ) -> pl.DataFrame:
        """Sum up a frame, given the judgement of its flows that have a payload."""

    @abstractmethod
    def added(self, evidence: pl.DataFrame) -> pl.DataFrame:
        pass

    @abstractmethod
    def concluded(self, model: Model, evidence: pl.DataFrame) -> pl.DataFrame:
        pass

    def verdicts(self, model: Model, pieces: Iterable[pl.DataFrame]) -> pl.DataFrame:
        held: list[pl.DataFrame] = []
        for piece in pieces:
            held.append(piece)
            if len(held) > PIECES_AT_ONCE and sum(map(len, held)) > 2 * len(held[0]):
                held = [self.added(pl.concat(held))]
        return self.concluded(model, self.added(pl.concat(held)))


class ByCapture(Pool):
    """One row a capture, with the class that its flows point to together."""

    key = "capture"

    def evidence(
        self, frame: pl.DataFrame, present: Array, judgement: Judgement, model: Model
    ) -> pl.DataFrame:
        sums = np.zeros((len(frame), 2 * len(model.classes)), np.float32)
        sums[present] = np.hstack(
            [judgement.scores, model.learner.pooling_weights(judgement.scores)]
        )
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

    def concluded(self, model: Model, evidence: pl.DataFrame) -> pl.DataFrame:
        flows = evidence["flows"].to_numpy().clip(min=1)[:, None]
        scores, means = np.hsplit(evidence["scores"].to_numpy() / flows, 2)
        learner, calibration = model.learner, model.calibration
        # A capture's flows are far from independent: many tell little more than a few.
        weight = np.minimum(np.sqrt(flows), POOLED_SHARPENING) * calibration.sharpness
        loosening = (calibration.thresholds - calibration.pooled_thresholds) / np.sqrt(flows)
        thresholds = calibration.pooled_thresholds + loosening
        judgement = judge(scores, learner.logits(learner.pooled(means)) * weight, thresholds)
        verdicts = verdict_columns(model.classes, judgement)
        known = pl.when(pl.col("flows") > 0).then(pl.col(verdicts.columns))
        return evidence.drop("scores").hstack(verdicts).with_columns(known)


class ByClient(Pool):
    """One row for each class present at a client, and one, null, for the rest of its flows."""

    key = "client_ip"

    def evidence(
        self, frame: pl.DataFrame, present: Array, judgement: Judgement, model: Model
    ) -> pl.DataFrame:
        flows = {
            self.key: self._keys(frame).filter(present),
            "nearest": judgement.nearest,
            "accepted": judgement.accepted,
            "flows": np.ones(len(judgement.nearest), np.int64),
            "sure": (judgement.confidence >= SURE).astype(np.int64),
            "confidence": judgement.confidence.astype(np.float64),
            "novelty": judgement.novelty.astype(np.float64),
        }
        return self.added(pl.DataFrame(flows))

    def added(self, evidence: pl.DataFrame) -> pl.DataFrame:
        return evidence.group_by(self.key, "nearest", "accepted", maintain_order=True).sum()

    def concluded(self, model: Model, evidence: pl.DataFrame) -> pl.DataFrame:
        flows, sure = pl.col("flows"), pl.col("sure")
        total = flows.sum().over(self.key)
        # Stray mistakes are rarely confident, and rarely agree with each other.
        is_backed = (sure >= LEAST_SURE_FLOWS) & (sure >= LEAST_SURE_SHARE * total)
        is_present = pl.col("accepted") & (is_backed | (flows > total / 2))
        return (
            evidence.with_columns(
                nearest=class_names(model.classes, evidence["nearest"].to_numpy())
            )
            .with_columns(prediction=pl.when(is_present).then("nearest"))
            .group_by(self.key, "prediction", maintain_order=True)
            .agg(
                flows.sum(),
                pl.col("nearest").get(flows.arg_max()),
                (pl.col("confidence", "novelty").sum() / flows.sum()).cast(pl.Float32),
            )
            .with_columns(share=flows / total)
            .sort(self.key, "flows", descending=[False, True], maintain_order=True)
            .select(self.key, "flows", "share", "prediction", "nearest", "confidence", "novelty")
        )


POOLS: dict[str, Pool] = {"capture": ByCapture(), "client": ByClient()}
