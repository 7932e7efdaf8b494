"""The classes that are present at each client."""

import numpy as np
import polars as pl

from trafficfsl.kernels import Array
from trafficfsl.models.verdicts.flows import Judgement, class_names
from trafficfsl.models.verdicts.groups import Pool

SURE = 0.8  # a flow's confidence
LEAST_SURE_FLOWS = 2
LEAST_SURE_SHARE = 0.04  # of a client's flows, for a class to be present


class ByClient(Pool):
    """One row for each class present at a client, and one, null, for the rest of its flows."""

    key = "client_ip"

    def evidence(self, frame: pl.DataFrame, present: Array, judgement: Judgement) -> pl.DataFrame:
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

    def concluded(self, evidence: pl.DataFrame) -> pl.DataFrame:
        flows, sure = pl.col("flows"), pl.col("sure")
        total = flows.sum().over(self.key)
        # Stray mistakes are rarely confident, and rarely agree with each other.
        is_backed = (sure >= LEAST_SURE_FLOWS) & (sure >= LEAST_SURE_SHARE * total)
        is_present = pl.col("accepted") & (is_backed | (flows > total / 2))
        return (
            evidence.with_columns(nearest=class_names(self.classes, evidence["nearest"].to_numpy()))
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
