"""The whole product in one go, on the bundled sample."""

from pathlib import Path
from typing import NamedTuple

import polars as pl

from trafficfsl.api.fitting import fit
from trafficfsl.api.flows import extract_flows

SAMPLE = Path(__file__).with_name("sample")
ENROLLED_LATER = ("http2", "mqtt", "quic", "sftp")
SHOTS = 5


class Outcome(NamedTuple):
    flows: int
    fitted: list[str]
    scores: pl.DataFrame


def run_demo(method: str) -> Outcome:
    flows = extract_flows(SAMPLE).filter(pl.col("sizes").list.len() > 0)
    is_new, capture = (
        pl.col("label").is_in(ENROLLED_LATER),
        pl.col("capture").rank("dense").over("label"),
    )
    base = fit(flows.filter(~is_new, capture <= 2), method)
    model = base.enroll(
        flows.filter(is_new, capture == 1).group_by("label", maintain_order=True).head(SHOTS)
    )
    predictions = model.predict(flows.filter(capture > 2))
    scores = predictions.group_by(Program="label").agg(
        pl.when(is_new.first()).then(pl.lit("enroll")).otherwise(pl.lit("fit")).alias("Learned by"),
        pl.len().alias("Flows"),
        (pl.col("prediction") == pl.col("label")).sum().alias("Named right"),
        pl.col("prediction").null_count().alias("Called unknown"),
    )
    return Outcome(
        len(flows), base.classes, scores.sort("Learned by", "Program", descending=[True, False])
    )
