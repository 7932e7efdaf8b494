"""Runs an evaluation: few-shot episodes on unseen classes, or a closed set."""

import polars as pl

from trafficfsl.evaluation.closed_set import evaluate_closed_set
from trafficfsl.evaluation.few_shot import evaluate_few_shot
from trafficfsl.evaluation.protocol import Protocol
from trafficfsl.evaluation.results import Evaluation
from trafficfsl.evaluation.trainer import Entrants
from trafficfsl.models.data.labelled import labelled_flows
from trafficfsl.models.options import Options


def run_evaluation(
    flows: pl.DataFrame, entrants: Entrants, protocol: Protocol, options: Options
) -> Evaluation:
    frame = labelled_flows(flows, options)
    if "start_time" in frame.columns:
        frame = frame.sort("start_time", maintain_order=True)
    frame = frame.with_columns(series=pl.struct("sizes", "directions").hash())
    result = Evaluation(protocol)
    run = evaluate_closed_set if protocol.closed_set else evaluate_few_shot
    run(frame, entrants, options, result)
    return result
