"""Runs an evaluation: few-shot episodes on unseen classes, or a closed set."""

from collections.abc import Mapping

import polars as pl

from trafficfsl.evaluation.closed_set import evaluate_closed_set
from trafficfsl.evaluation.few_shot import evaluate_few_shot
from trafficfsl.evaluation.protocol import Protocol
from trafficfsl.evaluation.results import Evaluation
from trafficfsl.models.examples import labelled_flows
from trafficfsl.models.model import Model
from trafficfsl.models.options import Options


def run_evaluation(
    flows: pl.DataFrame, entrants: Mapping[str, Model | None], protocol: Protocol, options: Options
) -> Evaluation:
    """`entrants` are saved models, and with None, methods to train."""
    frame = labelled_flows(flows, options)
    if "start_time" in frame.columns:
        frame = frame.sort("start_time", maintain_order=True)
    frame = frame.with_columns(series=pl.struct("sizes", "directions").hash())
    result = Evaluation(protocol)
    run = evaluate_closed_set if protocol.closed_set else evaluate_few_shot
    run(frame, entrants, options, result)
    return result
