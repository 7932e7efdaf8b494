"""Calibrates a classifier on its own flows and background, each held out in turn."""

import dataclasses
from dataclasses import dataclass

import numpy as np
import polars as pl

from trafficfsl.kernels import Array
from trafficfsl.models.capabilities import HasFixedScale
from trafficfsl.models.contract import Learner
from trafficfsl.models.data.flows import Flows
from trafficfsl.models.data.support import USERS_BACKGROUND, Origin, SupportSet
from trafficfsl.models.expectation import Expectation
from trafficfsl.models.groups import background as groups
from trafficfsl.models.groups.coverage import Coverage, Unit
from trafficfsl.models.openset.classifier import Classifier, Measures
from trafficfsl.models.openset.cross_validation import (
    HeldOut,
    held_out_background,
    held_out_members,
)
from trafficfsl.models.openset.p_values import Judgement, flow_p_values
from trafficfsl.models.openset.score import OpenSetScores, Scorer
from trafficfsl.models.openset.temperature import fit_inverse_temperature, softmax
from trafficfsl.models.options import DEFAULT_FALSE_ALARMS


@dataclass(frozen=True)
class Calibration:
    inverse_temperature: float
    scorer: Scorer
    background_scores: Array  # of the held-out negatives, sorted
    distinctness: Array  # see `Landmarks`
    highest_coverage: Array  # see `Coverage`
    held_out_named: Array  # the share of each class's held-out flows that was named right
    expectation: Expectation

    def judge(self, classifier: Classifier, flows: Flows, scored: Array | None = None) -> Judgement:
        logits, measures = classifier.measure(flows, scored)
        found = self.scorer.scores(measures)
        p_values = self.p_values(measures, found)
        return Judgement(softmax(logits * self.inverse_temperature), measures, found, p_values)

    def p_values(self, measures: Measures, found: OpenSetScores | None = None) -> Array:
        found = found or self.scorer.scores(measures)
        return flow_p_values(found, self.background_scores, self.distinctness[measures.nearest])

    def coverage(self, classifier: Classifier) -> Coverage:
        flows = self.expectation.background_flows
        return Coverage(classifier.index.landmarks, self.highest_coverage, flows)


def calibrate(
    classifier: Classifier, support: SupportSet, false_alarms: float, holds_out: bool = True
) -> Calibration:
    learner = classifier.learner
    class_count = len(support.classes)
    known = held_out_members(classifier, support, holds_out)
    expected = learner.inverse_temperature if isinstance(learner, HasFixedScale) else None
    is_right = known.measures.nearest == known.labels
    calibration = Calibration(
        inverse_temperature=fit_inverse_temperature(known.gaps, is_right, expected),
        scorer=Scorer.of(known.measures, known.labels, class_count, expected is not None),
        background_scores=np.empty(0, np.float32),
        distinctness=classifier.index.landmarks.distinctness,
        highest_coverage=np.zeros((len(Unit), class_count)),
        held_out_named=np.zeros(class_count),
        expectation=Expectation(false_alarms, None, len(is_right), _whole_captures(known)),
    )
    # Refuting flows have no say here, or feedback on one class would move every p-value.
    if support.is_users_background.any():
        plain = dataclasses.replace(classifier, refuted=None) if classifier.refuted else classifier
        calibration = _with_background(calibration, plain, support)
    elif len(known.retired.nearest):
        retired = known.retired._replace(is_refuted=np.zeros_like(known.retired.is_refuted))
        scores = np.sort(calibration.scorer.scores(retired).scores)
        calibration = dataclasses.replace(calibration, background_scores=scores)
    return with_recall(calibration, known)


def _whole_captures(known: HeldOut) -> int:
    """Count the captures of the classes that have several."""
    captures = pl.DataFrame({"label": known.labels, "capture": known.captures}).unique()
    return len(captures.filter(pl.len().over("label") > 1))


def _with_background(
    calibration: Calibration, classifier: Classifier, support: SupportSet
) -> Calibration:
    """A flow counts with the higher of its held-out and its own score, so that none is named."""
    stored = support.background.take(support.is_users_background)
    folds, blind = held_out_background(classifier, support)
    seen = classifier.measure_many(stored.flows)
    blind_scores, seen_scores = map(calibration.scorer.scores, (blind, seen))
    scores = np.maximum(blind_scores.scores, seen_scores.scores)
    calibration = dataclasses.replace(calibration, background_scores=np.sort(scores))

    coverage = calibration.coverage(classifier)
    coverage = dataclasses.replace(coverage, background_flows=len(stored))
    blind_notes = groups.background_notes(stored, blind, blind_scores)
    seen_notes = groups.background_notes(stored, seen, seen_scores)
    highest = (groups.highest_coverage(notes, coverage) for notes in (blind_notes, seen_notes))

    level = calibration.expectation.false_alarms
    named = 0
    for fold in np.unique(folds):
        others = dataclasses.replace(calibration, background_scores=np.sort(scores[folds != fold]))
        named += int((others.p_values(blind.take(folds == fold)) <= level).sum())
    expectation = dataclasses.replace(
        calibration.expectation,
        background_flows=len(stored),
        background_named=named,
        background_activities=groups.held_out_activities(blind_notes, folds, coverage, level),
        background_days=groups.days_of(blind_notes),
    )
    return dataclasses.replace(
        calibration, highest_coverage=np.maximum(*highest), expectation=expectation
    )


def with_recall(calibration: Calibration, known: HeldOut) -> Calibration:
    counts = calibration.scorer.counts
    is_named = calibration.p_values(known.measures) <= calibration.expectation.false_alarms
    is_named &= known.measures.nearest == known.labels
    shares = np.bincount(known.labels, is_named, len(counts)) / counts.clip(min=1)
    mean = float(shares[counts > 0].mean()) if counts.any() else None
    expectation = dataclasses.replace(calibration.expectation, known_named=mean)
    return dataclasses.replace(calibration, held_out_named=shares, expectation=expectation)


def lookalikes(learner: Learner, support: SupportSet) -> pl.DataFrame:
    """Return the `row` of each background flow in an activity that the classes alone would raise.

    It comes with that activity's `run`, and its `nearest` class. A retired class is judged
    as a host is.
    """
    stored = support.background
    if len(stored) == 0:
        return pl.DataFrame(schema={"row": pl.Int64, "run": pl.Int64, "nearest": pl.Int32})
    alone = dataclasses.replace(support, background=stored.emptied())
    classifier = Classifier.fitted(learner, alone.examples, alone.refuted_examples)
    is_retired = stored.labels != USERS_BACKGROUND
    # Held-out flows have a say only in activities, and their folds take most of the time.
    calibration = calibrate(classifier, alone, DEFAULT_FALSE_ALARMS, holds_out=not is_retired.all())
    measures = classifier.measure_many(stored.flows)
    notes = groups.background_notes(stored, measures, calibration.scorer.scores(measures))
    coverage = calibration.coverage(classifier)
    mixed = notes.filter(~is_retired & ~support.came_by(Origin.ADAPT, stored))
    retired = notes.with_columns(run=stored.labels.astype(np.int64)).filter(is_retired)
    found = (
        groups.in_activities(mixed, coverage, DEFAULT_FALSE_ALARMS),
        groups.in_named_wholes(retired, "run", coverage, DEFAULT_FALSE_ALARMS),
    )
    return pl.concat(rows.select("row", "run", "nearest") for rows in found)
