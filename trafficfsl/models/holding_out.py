"""Scores a model's own flows with heads that have not seen them.

Each fold leaves out some captures of every class, to stand for known traffic, and some whole
classes and part of the background, to stand for unknown traffic.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from trafficfsl.kernels import Array
from trafficfsl.models.contract import Learner
from trafficfsl.models.data.examples import Examples
from trafficfsl.models.folds import FOLDS, NO_FOLD, class_folds, flow_folds, series_hashes
from trafficfsl.models.verdicts.held_out import HeldOutScores, Role, logit_gaps

ENOUGH_KNOWN = 500
MOST_SCORED = 3000  # flows of each role in a fold
MOST_FITTED = 100_000
MOST_FITTED_A_CLASS = 1500
ENOUGH_FITTED = 60_000  # over all folds; no further one is started


class Dealt(NamedTuple):
    """Flows with the fold that leaves each out by itself, and the one that leaves out its class."""

    examples: Examples
    by_flow: Array
    by_class: Array

    def take(self, rows: Array) -> "Dealt":
        return Dealt(self.examples.take(rows), self.by_flow[rows], self.by_class[rows])


def held_out_scores(
    learner: Learner, examples: Examples, is_stranger: Array
) -> list[HeldOutScores]:
    """`is_stranger` tells for each class whether, left out, it is like one never seen."""
    enrolled = _sampled(_deal_enrolled(examples, is_stranger))
    background = None if examples.background is None else _deal_background(examples.background)
    least_classes = learner.reader.requirements.least_classes
    parts: list[HeldOutScores] = []
    known_count = 0
    fitted_count = 0
    for fold in range(FOLDS):
        if fitted_count >= ENOUGH_FITTED:
            break
        labels = enrolled.examples.labels
        is_unknown = enrolled.by_class == fold
        if len(np.unique(labels[~is_unknown])) < least_classes:
            is_unknown[:] = False
        is_held = (enrolled.by_flow == fold) & ~is_unknown & (known_count < ENOUGH_KNOWN)
        is_labelled = enrolled.examples.weights == 1
        asked = [
            (Role.KNOWN, enrolled.examples, is_held & is_labelled),
            (Role.OTHER_CLASS, enrolled.examples, is_unknown & is_labelled),
        ]
        fitted = enrolled.examples.take(~is_held & ~is_unknown)
        if background is not None:
            asked.append((Role.BACKGROUND, background.examples, background.by_flow == fold))
            asked.append((Role.BASE_CLASS, background.examples, background.by_class == fold))
            rest = background.examples.take(
                (background.by_flow != fold) & (background.by_class != fold)
            )
            fitted = dataclasses.replace(fitted, background=rest if len(rest) else None)
        if not any(mask.any() for _, _, mask in asked):
            continue
        parts += _scored(learner, fitted, asked)
        known_count += np.count_nonzero(is_held & is_labelled)
        fitted_count += len(fitted)
    if background is not None and (is_base := background.by_class != NO_FOLD).any():
        unaided = dataclasses.replace(enrolled.examples, background=None)
        parts += _scored(learner, unaided, [(Role.BASE_UNAIDED, background.examples, is_base)])
    return parts


def _deal_enrolled(examples: Examples, is_stranger: Array) -> Dealt:
    hashes = series_hashes(examples.flows)
    by_class = np.where(is_stranger[examples.labels], class_folds(examples, hashes), NO_FOLD)
    return Dealt(examples, flow_folds(examples, hashes), by_class)


def _deal_background(background: Examples) -> Dealt:
    """The user's background has the label 0, and is left out by capture; base classes, whole."""
    hashes = series_hashes(background.flows)
    is_base = background.labels > 0
    by_flow = np.where(is_base, NO_FOLD, flow_folds(background, hashes) % FOLDS)
    by_class = np.where(is_base, class_folds(background, hashes), NO_FOLD)
    return Dealt(background, by_flow, by_class)


def _sampled(enrolled: Dealt) -> Dealt:
    examples = enrolled.examples
    most = min(MOST_FITTED // examples.class_count + 2, MOST_FITTED_A_CLASS)
    if examples.counts.max() <= most:
        return enrolled
    return enrolled.take(examples.sample_rows(most, np.random.default_rng(0)))


def _scored(
    learner: Learner, fitted: Examples, asked: list[tuple[Role, Examples, Array]]
) -> list[HeldOutScores]:
    classes, labels = np.unique(fitted.labels, return_inverse=True)
    renumbered = dataclasses.replace(
        fitted, labels=labels.astype(np.int32), class_count=len(classes)
    )
    head = learner.fit_head(renumbered)
    parts = []
    for role, examples, mask in asked:
        if not mask.any():
            continue
        scored = examples.take(_whole_captures(examples, np.flatnonzero(mask)))
        scores = learner.score(head, scored.flows, len(classes))
        nearest = classes[scores.logits.argmax(axis=1)]
        parts.append(
            HeldOutScores(
                roles=np.full(len(scored), role),
                labels=scored.labels,
                captures=scored.captures,
                evidence=scores.measures,
                nearest=nearest,
                gaps=logit_gaps(scores.logits),
            )
        )
    return parts


def _whole_captures(examples: Examples, rows: Array) -> Array:
    """Return at most about `MOST_SCORED` of the rows: as many of each class, in whole captures."""
    if len(rows) <= MOST_SCORED:
        return rows
    rows = rows[np.lexsort((examples.captures[rows], examples.labels[rows]))]
    labels = examples.labels[rows]
    places = np.arange(len(rows)) - np.searchsorted(labels, labels)
    return np.asarray(rows[places <= MOST_SCORED // len(np.unique(labels))])
