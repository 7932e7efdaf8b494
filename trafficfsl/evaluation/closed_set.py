"""The ordinary evaluation: every class is trained on, and a fifth of the captures are held out."""

import numpy as np
import polars as pl
from scipy import sparse

from trafficfsl.errors import TrafficError, UsageError
from trafficfsl.evaluation import metrics
from trafficfsl.evaluation.episode_scores import Round, answers_to
from trafficfsl.evaluation.few_shot import embedded_sample
from trafficfsl.evaluation.results import INPUT_ROW, SERIES_HASH, Detail, Evaluation, Score
from trafficfsl.evaluation.splits import ClassSplit, closed_split
from trafficfsl.evaluation.trainer import Entrants, Trainer
from trafficfsl.kernels import Array
from trafficfsl.models.data.labelled import capture_numbers, class_numbers, examples_of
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
    classes, labels = class_numbers(frame)
    all_captures = capture_numbers(frame)
    by_capture = result.protocol.split == "capture"
    held, by_time = closed_split(labels, all_captures, by_capture, options.seed)
    if len(classes) < 2 or not held.any():
        raise TrafficError("A closed set needs two classes or more, with a few flows each.")
    result.splits = [ClassSplit(classes, classes)]
    if by_time:
        names = ", ".join(classes[label] for label in by_time)
        result.notes.append(
            f"Too few captures, so the last fifth in time is held out instead: {names}."
        )
    tested = frame.filter(held)
    truth = labels[held]
    # A capture that holds several classes counts once for each.
    _, first_rows, captures = np.unique(
        all_captures[held] * len(classes) + truth, return_index=True, return_inverse=True
    )
    episode = _only_episode(classes, frame.select(INPUT_ROW, SERIES_HASH).filter(~held), tested)
    trainer = Trainer(frame, pl.lit(pl.Series(~held)))
    capture_accuracies = {}
    for name, own in methods.items():
        base = trainer.trained(name, own)
        learner = base.learner
        model = enrolled_in(base, *trainer.examples(learner.reader, classes))
        _, queries = examples_of(tested, learner.reader, classes)
        judgement = judgement_of(model, queries.flows)
        episode.answers[name] = answers_to(truth, judgement.nearest[None], len(classes))
        pooled = _counts(captures, judgement.nearest, len(classes), capture_votes(judgement))
        capture_accuracies[name] = float((pooled.argmax(axis=1) == truth[first_rows]).mean())
        if result.protocol.details:
            result.details[name] = Detail(
                classes,
                metrics.confusions(truth, judgement.nearest, len(classes)),
                judgement.confidence,
                judgement.nearest == truth,
                *embedded_sample(learner, queries),
            )
            result.tested_flows = tested
    units = captures if by_capture and not by_time else np.arange(len(truth))
    result.rounds = [episode]
    result.scores = _scores(episode, truth, units, capture_accuracies)


def _only_episode(classes: list[str], enrolled: pl.DataFrame, tested: pl.DataFrame) -> Round:
    is_repeat = tested[SERIES_HASH].is_in(enrolled[SERIES_HASH].implode())
    return Round(
        class_split=0,
        shots=None,
        class_names=classes,
        classes=np.arange(len(classes))[None],
        support_rows=enrolled[INPUT_ROW].to_numpy()[None],
        query_rows=tested[INPUT_ROW].to_numpy()[None],
        repeated_share=float(is_repeat.to_numpy().mean()),
        answers={},
    )


def _scores(
    episode: Round, truth: Array, units: Array, capture_accuracies: dict[str, float]
) -> list[Score]:
    resampled = {
        name: _resampled(truth, answers.predicted[0], units, len(episode.class_names))
        for name, answers in episode.answers.items()
    }
    best = max(episode.answers, key=lambda name: float(episode.answers[name].macro_f1[0]))
    best_f1s, _ = resampled[best]
    scores = []
    for name, answers in episode.answers.items():
        f1s, accuracies = resampled[name]
        score = Score(
            method=str(name),
            shots=None,
            macro_f1=float(answers.macro_f1[0]),
            macro_f1_margin=_margin(f1s),
            balanced_accuracy=float(answers.balanced_accuracy[0]),
            balanced_accuracy_margin=_margin(accuracies),
            repeated_share=episode.repeated_share,
            capture_accuracy=capture_accuracies[name],
            difference=float(answers.macro_f1[0] - episode.answers[best].macro_f1[0]),
            difference_margin=_margin(f1s - best_f1s),
        )
        scores.append(score)
    return scores


def _counts(
    rows: Array, columns: Array, width: int, weights: Array | None = None
) -> sparse.csr_array:
    weights = np.ones(len(rows)) if weights is None else weights
    return sparse.csr_array((weights, (rows, columns)), shape=(rows.max() + 1, width))


def _resampled(truth: Array, predicted: Array, units: Array, classes: int) -> tuple[Array, Array]:
    """Return the macro-F1 and the balanced accuracy of each resample, the same for all methods.

    Whole captures are drawn, since the flows of one are far from independent.
    """
    hits = _counts(units, truth, classes, (truth == predicted).astype(float))
    actual = _counts(units, truth, classes)
    named = _counts(units, predicted, classes)
    random = np.random.default_rng(0)
    unit_count = units.max() + 1
    found = []
    for _ in range(RESAMPLES):
        times = np.bincount(random.integers(unit_count, size=unit_count), minlength=unit_count)
        by_class = metrics.class_scores(times @ hits, times @ actual, times @ named)
        found.append(np.nanmean(by_class, axis=1))
    f1s, accuracies = np.transpose(found)
    return f1s, accuracies


def _margin(resampled: Array) -> float:
    low, high = np.quantile(resampled, [0.025, 0.975])
    return float(high - low) / 2
