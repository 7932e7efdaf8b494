"""The ordinary evaluation: a model of all classes meets held-out, later or other flows."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import sparse

from trafficfsl.errors import TrafficError, list_some
from trafficfsl.evaluation import metrics
from trafficfsl.evaluation.few_shot import embedded_sample
from trafficfsl.evaluation.results import (
    HELD_OUT,
    INPUT_ROW,
    SERIES_HASH,
    ClassSplit,
    Detail,
    Evaluation,
    Round,
    Score,
    answers_to,
)
from trafficfsl.evaluation.study import Study, group_numbers, without
from trafficfsl.evaluation.trainer import Trainer, is_seen, verdicts_of
from trafficfsl.kernels import Array
from trafficfsl.models.data.examples import rows_by_class
from trafficfsl.models.data.labelled import capture_numbers, class_numbers, examples_of
from trafficfsl.models.model import Model
from trafficfsl.models.options import Options
from trafficfsl.models.state import ModelState

RESAMPLES = 500
HELD_OUT_SHARE = 0.2
# Where a capture goes. Classes may share one, and the first to meet it decides.
UNDECIDED = 0
TESTED = 1
TRAINED_ON = 2


class Experiment(NamedTuple):
    """One training, and the tests that its models meet."""

    is_trained: Array
    tests: dict[str, Array]
    mixes_groups: bool = False  # some have flows on both sides


def evaluate_closed_set(study: Study, result: Evaluation) -> None:
    experiments = [Experiment(study.is_own, study.tests)] if study.tests else []
    if result.protocol.closed_set and study.is_own.any():
        experiments.insert(0, _held_out(study, result))
    for experiment in experiments:
        _run(study, experiment, result)
    order = list(study.entrants)
    result.scores.sort(key=lambda score: order.index(score.method))


def _held_out(study: Study, result: Evaluation) -> Experiment:
    if not study.trains:
        return Experiment(np.zeros_like(study.is_own), {HELD_OUT: study.is_own})
    protocol = result.protocol
    own = study.flows.select(pl.exclude(pl.List, pl.Array)).filter(study.is_own)
    classes, labels = class_numbers(own)
    by_group = protocol.split != "flow"
    is_held = np.zeros_like(study.is_own)
    is_held[study.is_own], by_time = closed_split(
        labels, group_numbers(own), by_group, study.options.seed
    )
    if not is_held.any():
        raise TrafficError("A closed set needs two classes or more, with a few flows each.")
    if by_time:
        result.notes.append(
            f"Too few values of {protocol.unit}, so the last fifth in time is held out instead: "
            f"{', '.join(classes[label] for label in by_time)}."
        )
    return Experiment(study.is_own & ~is_held, {HELD_OUT: is_held}, bool(by_time) or not by_group)


def closed_split(
    labels: Array, captures: Array, by_capture: bool, seed: int
) -> tuple[Array, list[int]]:
    """Return a mask of a fifth of the flows, and the classes that had to be split by time.

    The flows are in order of time.
    """
    random = np.random.default_rng(seed)
    held = np.zeros(len(labels), bool)
    place = np.full(captures.max() + 1, UNDECIDED, np.int8)
    by_time = []
    for label, rows in enumerate(rows_by_class(labels)):
        last_fifth = slice(len(rows) - round(len(rows) * HELD_OUT_SHARE), None)
        if not by_capture:
            held[random.permutation(rows)[last_fifth]] = True
            continue
        own = random.permutation(np.unique(captures[rows]))
        if len(own) > 1:
            wanted = max(round(len(own) * HELD_OUT_SHARE), 1)
            lacking = wanted - (place[own] == TESTED).sum()
            undecided = own[place[own] == UNDECIDED]
            place[undecided] = np.where(np.arange(len(undecided)) < lacking, TESTED, TRAINED_ON)
            held[rows] = place[captures[rows]] == TESTED
        if held[rows].all() or not held[rows].any():
            held[rows] = False
            held[rows[last_fifth]] = True
            by_time.append(label)
    return held, by_time


def unseen_by_models(
    study: Study, tests: Mapping[str, Array], result: Evaluation
) -> dict[str, Array]:
    for name, entrant in study.entrants.items():
        if not isinstance(entrant, Options):
            tests = without(
                tests,
                is_seen(study.flows, tests.values(), entrant),
                f"are enrolled in {name}",
                result,
            )
    return dict(tests)


def _run(study: Study, experiment: Experiment, result: Evaluation) -> None:
    flows = study.flows
    trained_classes = flows["label"].filter(experiment.is_trained).unique().sort().to_list()
    if study.trains and len(trained_classes) < 2:
        raise TrafficError("A closed set needs two classes or more to train on.")
    known = [
        {*(trained_classes if isinstance(entrant, Options) else entrant.classes)}
        for entrant in study.entrants.values()
    ]
    tests = unseen_by_models(study, experiment.tests, result)
    is_tested = np.logical_or.reduce(list(tests.values()))
    if new := sorted({*flows["label"].filter(is_tested).unique()} - set.intersection(*known)):
        reason = f"are of classes that were not learned ({list_some(new)})"
        is_new = flows["label"].is_in(new).to_numpy()
        tests = without(tests, is_new, reason, result)
        is_tested &= ~is_new
    tested = flows.filter(is_tested)
    classes, truth = class_numbers(tested, sorted(set.union(*known)))
    result.splits = [ClassSplit(trained_classes, sorted(set.intersection(*known)))]
    enrolled = flows.select(INPUT_ROW, SERIES_HASH).filter(experiment.is_trained)
    masks = {test: mask[is_tested] for test, mask in tests.items()}
    rounds = {
        test: _only_episode(test if study.tests else None, classes, enrolled, tested, truth, mask)
        for test, mask in masks.items()
    }
    trainer = Trainer(flows, pl.Series(experiment.is_trained))
    by_capture = {}
    for name, entrant in study.entrants.items():
        model = trainer.fitted(name, entrant)
        verdicts = verdicts_of(model, tested)
        nearest = verdicts.nearest.cast(pl.Enum(classes)).to_physical().to_numpy().astype(np.int32)
        for test, mask in masks.items():
            rounds[test].answers[name] = answers_to(truth[mask], nearest[mask][None], len(classes))
            by_capture[name, test] = _capture_accuracy(model, tested.filter(mask))
        if result.protocol.details:
            first = next(iter(masks.values()))
            learner = model.learner
            result.tested_flows = tested.filter(first)
            _, shown = examples_of(result.tested_flows, learner.reader, classes)
            result.details[name] = Detail(
                classes,
                metrics.confusions(truth[first], nearest[first], len(classes)),
                verdicts.confidence[first],
                (nearest == truth)[first],
                *embedded_sample(learner, shown),
            )
            result.detailed_test = next(iter(rounds.values())).test
    for test, episode in rounds.items():
        units = resampled_units(tested.filter(masks[test]), experiment.mixes_groups)
        result.rounds.append(episode)
        for score in _scores(episode, units):
            score.capture_accuracy = by_capture[score.method, test]
            if not isinstance(study.entrants[score.method], Options):
                score.repeated_share = None  # a saved model has other flows enrolled
            score.age_days = study.ages.get(test)
            result.scores.append(score)


def resampled_units(tested: pl.DataFrame, mixes_groups: bool = False) -> Array:
    """Number what an interval takes as independent: each class's groups, or else its flows."""
    classes, labels = class_numbers(tested)
    units = np.unique(group_numbers(tested) * len(classes) + labels, return_inverse=True)[1]
    return np.arange(len(tested)) if mixes_groups or units.max() < len(classes) else units


def _capture_accuracy(model: ModelState, tested: pl.DataFrame) -> float:
    """A capture that holds several classes counts once for each."""
    numbers = pl.Series(capture_numbers(tested))
    named = tested.with_columns(capture=pl.format("{} {}", numbers, "label"))
    verdicts = Model(model).predict(named, by="capture")
    return len(verdicts.filter(nearest=pl.col("label"))) / len(verdicts)


def _only_episode(
    test: str | None,
    classes: list[str],
    enrolled: pl.DataFrame,
    tested: pl.DataFrame,
    truth: Array,
    mask: Array,
) -> Round:
    is_repeat = tested[SERIES_HASH].is_in(enrolled[SERIES_HASH].implode()).to_numpy()
    return Round(
        class_split=0,
        shots=None,
        test=test,
        class_names=classes,
        classes=np.arange(len(classes))[None],
        support_rows=enrolled[INPUT_ROW].to_numpy()[None],
        query_rows=tested[INPUT_ROW].to_numpy()[mask][None],
        truth=truth[mask],
        repeated_share=float(is_repeat[mask].mean()),
        answers={},
    )


def _scores(episode: Round, units: Array) -> list[Score]:
    resampled = {
        name: _resampled(episode.truth, answers.predicted[0], units, len(episode.class_names))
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
            difference=float(answers.macro_f1[0] - episode.answers[best].macro_f1[0]),
            difference_margin=_margin(f1s - best_f1s),
            test=episode.test,
            flows=len(episode.truth),
            classes=len(np.unique(episode.truth)),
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

    Whole groups are drawn, since the flows of one are far from independent.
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
