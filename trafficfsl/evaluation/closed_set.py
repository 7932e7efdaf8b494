"""The ordinary evaluation: every class is trained on, and a fifth of the captures are held out."""

import numpy as np
import polars as pl
from scipy import sparse

from trafficfsl.errors import TrafficError, UsageError
from trafficfsl.evaluation import metrics
from trafficfsl.evaluation.few_shot import embedded_sample
from trafficfsl.evaluation.results import Detail, Evaluation, Score
from trafficfsl.evaluation.splits import ClassSplit, closed_split
from trafficfsl.evaluation.trainer import Entrants, Trainer
from trafficfsl.kernels import Array
from trafficfsl.models.data.labelled import examples_of
from trafficfsl.models.data.reader import FlowReader
from trafficfsl.models.data.requirements import common_settings
from trafficfsl.models.enrolling import enrolled_in
from trafficfsl.models.options import Options
from trafficfsl.models.scoring import judgement_of
from trafficfsl.models.verdicts.captures import capture_votes

RESAMPLES = 500


def evaluate_closed_set(
    frame: pl.DataFrame, entrants: Entrants, options: Options, result: Evaluation
) -> None:
    methods = {name: own for name, own in entrants.items() if isinstance(own, Options)}
    if len(methods) < len(entrants):
        raise UsageError(
            "A saved model may have seen the held-out captures. Name its method instead."
        )
    classes, everything = examples_of(frame, FlowReader(common_settings(frame)))
    by_capture = result.protocol.split == "capture"
    held, by_time = closed_split(everything, by_capture, options.seed)
    if len(classes) < 2 or not held.any():
        raise TrafficError("A closed set needs two classes or more, with a few flows each.")
    result.splits = [ClassSplit(classes, classes)]
    if by_time:
        names = ", ".join(classes[label] for label in by_time)
        result.notes.append(
            f"Too few captures, so the last fifth in time is held out instead: {names}."
        )
    base, tested = frame.filter(~held), frame.filter(held)
    repeats = float(tested["series"].is_in(base["series"].implode()).sum()) / len(tested)
    trainer, truth = Trainer(base, frame), everything.labels[held]
    groups = np.unique(everything.captures[held] * len(classes) + truth, return_inverse=True)[1]
    for name, own in methods.items():
        trained = trainer.trained(name, own)
        learner = trained.learner
        model = enrolled_in(trained, *examples_of(base, learner.reader, classes))
        queries = examples_of(tested, learner.reader, classes)[1]
        judgement = judgement_of(model, queries.flows)
        confusion = metrics.confusions(truth, judgement.nearest, len(classes))
        f1, recall = (float(np.nanmean(values)) for values in metrics.scores_of(confusion))
        units = groups if by_capture and not by_time else np.arange(len(truth))
        f1_margin, recall_margin = _margins(truth, judgement.nearest, units, len(classes))
        pooled = _counts(groups, judgement.nearest, len(classes), capture_votes(judgement))
        captures_right = (pooled.argmax(axis=1) == truth[np.unique(groups, True)[1]]).mean()
        figures = f1, f1_margin, recall, recall_margin, repeats, float(captures_right)
        result.scores.append(Score(name, None, *figures))
        if result.protocol.details:
            calibration = judgement.confidence, judgement.nearest == truth
            mapped = embedded_sample(learner, queries)
            result.details[name] = Detail(classes, confusion, *calibration, *mapped)
            result.tested_flows = tested


def _counts(
    rows: Array, columns: Array, width: int, weights: Array | None = None
) -> sparse.csr_array:
    weights = np.ones(len(rows)) if weights is None else weights
    return sparse.csr_array((weights, (rows, columns)), shape=(rows.max() + 1, width))


def _margins(truth: Array, predicted: Array, units: Array, classes: int) -> tuple[float, float]:
    """Resample whole captures, since the flows of one are far from independent."""
    tallies = [
        _counts(units, truth, classes, (truth == predicted).astype(float)),
        _counts(units, truth, classes),
        _counts(units, predicted, classes),
    ]
    random, count, found = np.random.default_rng(0), units.max() + 1, []
    for _ in range(RESAMPLES):
        times = np.bincount(random.integers(count, size=count), minlength=count)
        found.append(np.nanmean(metrics.class_scores(*(times @ t for t in tallies)), axis=1))
    f1, recall = np.diff(np.quantile(found, [0.025, 0.975], axis=0), axis=0)[0] / 2
    return float(f1), float(recall)
