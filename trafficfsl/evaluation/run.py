"""Runs an evaluation: few-shot episodes on unseen classes, an open set, or a closed set."""

import collections
from collections.abc import Iterable, Iterator

import polars as pl
import pyarrow as pa

from trafficfsl.errors import UsageError
from trafficfsl.evaluation.closed_set import evaluate_closed_set
from trafficfsl.evaluation.few_shot import evaluate_few_shot
from trafficfsl.evaluation.open_set import evaluate_open_set
from trafficfsl.evaluation.protocol import Protocol
from trafficfsl.evaluation.results import SERIES_HASH, Evaluation
from trafficfsl.evaluation.trainer import Entrants
from trafficfsl.models.data.labelled import labelled_flows
from trafficfsl.models.data.labels import class_names
from trafficfsl.models.data.reader import has_payload
from trafficfsl.models.options import Options
from trafficfsl.table.sampling import sample_classes


def run_evaluation(
    frames: Iterable[pl.DataFrame], entrants: Entrants, protocol: Protocol, options: Options
) -> Evaluation:
    """Each flow has its `INPUT_ROW`."""
    if options.max_flows < protocol.flows_needed and not protocol.closed_set:
        raise UsageError(
            f"An episode needs {protocol.flows_needed} flows of a class, more than --max-flows."
        )
    # Counted before sampling, or the limit would decide which classes are the rare ones.
    label_sizes = collections.Counter[str]()
    frame = sample_classes(_counting(frames, label_sizes), options.max_flows, options.seed)
    frame = labelled_flows(frame, options)
    pa.default_memory_pool().release_unused()  # that of the frames as they were read
    if "start_time" in frame.columns:
        order = frame.select(pl.arg_sort_by("start_time", maintain_order=True)).to_series()
        for column in frame.columns:  # one at a time, or the flows would be held twice
            frame = frame.with_columns(frame[column].gather(order))
    frame = frame.with_columns(pl.struct("sizes", "directions").hash().alias(SERIES_HASH))
    result = Evaluation(protocol)
    for label, name in class_names(label_sizes).items():
        if name is not None:
            result.class_sizes[name] = result.class_sizes.get(name, 0) + label_sizes[label]
    if protocol.closed_set:
        evaluate_closed_set(frame, entrants, options, result)
    elif protocol.open_set:
        evaluate_open_set(frame, entrants, options, result)
    else:
        evaluate_few_shot(frame, entrants, options, result)
    return result


def _counting(
    frames: Iterable[pl.DataFrame], label_sizes: collections.Counter[str]
) -> Iterator[pl.DataFrame]:
    """Pass the frames on, and count the flows of each label that can be learned from."""
    for frame in frames:
        if "label" in frame.columns:
            labels = frame["label"].cast(pl.String).filter(has_payload(frame))
            label_sizes.update(dict(labels.drop_nulls().value_counts().iter_rows()))
        yield frame
