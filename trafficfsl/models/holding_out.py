"""Scores a model's own flows with heads that have not seen them.

Each fold leaves out some captures of every class, to stand for known traffic, and some whole
classes and part of the background, to stand for unknown traffic.
"""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from trafficfsl.kernels import Array
from trafficfsl.models.capabilities import FitsAlike, HasPrior
from trafficfsl.models.contract import Learner, checked_scores
from trafficfsl.models.data.digests import digests_of
from trafficfsl.models.data.examples import Examples
from trafficfsl.models.data.flows import Tensors
from trafficfsl.models.folds import FOLDS, NO_FOLD, class_folds, flow_folds
from trafficfsl.models.made_up import made_up_examples
from trafficfsl.models.verdicts.held_out import HeldOutScores, Role, logit_gaps

ENOUGH_KNOWN = 500  # flows; after that, folds leave out only what stands for the unknown
# No further fold is started once so many flows were fitted, and so many classes left out.
ENOUGH_FITTED = 60_000
ENOUGH_LEFT_OUT = 20
MOST_FITTED = 100_000
MOST_FITTED_A_CLASS = 1500
MOST_SCORED = 3000  # flows of each role in a fold


class Fold(NamedTuple):
    fitted: Examples
    held_out: dict[Role, Examples]


class Dealt(NamedTuple):
    """Flows, with the fold that leaves out each one's capture, and the one for its class."""

    examples: Examples
    by_capture: Array
    by_class: Array

    def take(self, rows: Array) -> "Dealt":
        return Dealt(self.examples.take(rows), self.by_capture[rows], self.by_class[rows])


def held_out_scores(
    learner: Learner, examples: Examples, head: Tensors, is_stranger: Array
) -> HeldOutScores:
    """`head` is the model's own. `is_stranger` marks the classes that, left out, are as unknown."""
    enrolled = _sampled(_deal_enrolled(examples, is_stranger))
    background = None if examples.background is None else _deal_background(examples.background)
    least_classes = learner.reader.requirements.least_classes
    parts: list[HeldOutScores] = []
    known_count = 0
    fitted_count = 0
    classes_wanted = min(ENOUGH_LEFT_OUT, int(np.count_nonzero(is_stranger)))
    for number in range(FOLDS):
        fold = _fold_of_enrolled(enrolled, number, known_count < ENOUGH_KNOWN, least_classes)
        if background is not None:
            fold = _with_background(fold, background, number)
        if not any(map(len, fold.held_out.values())):
            continue
        if not parts:
            fold.held_out[Role.MADE_UP] = made_up_examples(learner.reader, examples.flows)
        parts += _scored(learner, head, fold, number)
        known_count += len(fold.held_out[Role.KNOWN])
        fitted_count += len(fold.fitted)
        classes_wanted -= len(np.unique(fold.held_out[Role.OTHER_CLASS].labels))
        if fitted_count >= ENOUGH_FITTED and classes_wanted <= 0:
            break
    if background is not None and isinstance(learner, HasPrior):
        parts += _scored(learner, head, _unaided(enrolled.examples, background.examples), FOLDS)
    return HeldOutScores.join(parts)


def _deal_enrolled(examples: Examples, is_stranger: Array) -> Dealt:
    """What the model labelled itself is no truth: it is left out only with its whole class."""
    digests = digests_of(examples.flows)
    by_class = np.where(is_stranger[examples.labels], class_folds(examples, digests), NO_FOLD)
    by_capture = np.full(len(examples), NO_FOLD)
    is_users = examples.weights == 1
    users_own = examples if is_users.all() else examples.take(is_users)
    by_capture[is_users] = flow_folds(users_own, digests[is_users])
    return Dealt(examples, by_capture, by_class)


def _deal_background(background: Examples) -> Dealt:
    """A mix has the label 0, and is left out by capture. Base classes are left out whole."""
    digests = digests_of(background.flows)
    is_base = background.labels > 0
    folds = flow_folds(background, digests)
    by_capture = np.where(is_base | (folds == NO_FOLD), NO_FOLD, folds % FOLDS)
    by_class = np.where(is_base, class_folds(background, digests), NO_FOLD)
    return Dealt(background, by_capture, by_class)


def _sampled(enrolled: Dealt) -> Dealt:
    examples = enrolled.examples
    most = min(MOST_FITTED // examples.class_count + 2, MOST_FITTED_A_CLASS)
    if examples.counts.max() <= most:
        return enrolled
    return enrolled.take(examples.sample_rows(most, np.random.default_rng(0)))


def _fold_of_enrolled(enrolled: Dealt, number: int, wants_known: bool, least_classes: int) -> Fold:
    examples = enrolled.examples
    is_unknown = enrolled.by_class == number
    if len(np.unique(examples.labels[~is_unknown])) < least_classes:
        is_unknown[:] = False
    is_known = (enrolled.by_capture == number) & ~is_unknown & wants_known
    # A class whose sample lies all in this fold would be lost to the head.
    is_known &= np.isin(examples.labels, examples.labels[~is_known])
    held_out = {
        Role.KNOWN: examples.take(is_known),
        Role.OTHER_CLASS: examples.take(is_unknown & (examples.weights == 1)),
    }
    return Fold(examples.take(~is_known & ~is_unknown), held_out)


def _with_background(fold: Fold, background: Dealt, number: int) -> Fold:
    is_mixed = background.by_capture == number
    is_base = background.by_class == number
    rest = background.examples.take(~is_mixed & ~is_base)
    held_out = {
        Role.BACKGROUND: background.examples.take(is_mixed),
        Role.BASE_CLASS: background.examples.take(is_base),
    }
    fitted = dataclasses.replace(fold.fitted, background=rest if len(rest) else None)
    return Fold(fitted, fold.held_out | held_out)


def _unaided(enrolled: Examples, background: Examples) -> Fold:
    held_out = {
        Role.BACKGROUND_UNAIDED: background.take(background.labels == 0),
        Role.BASE_UNAIDED: background.take(background.labels > 0),
    }
    return Fold(dataclasses.replace(enrolled, background=None), held_out)


def _scored(learner: Learner, whole_head: Tensors, fold: Fold, number: int) -> list[HeldOutScores]:
    classes, labels = np.unique(fold.fitted.labels, return_inverse=True)
    fitted = dataclasses.replace(
        fold.fitted, labels=labels.astype(np.int32), class_count=len(classes)
    )
    if isinstance(learner, FitsAlike):
        head = learner.fit_head_like(whole_head, fitted)
    else:
        head = learner.fit_head(fitted)
    parts = []
    for role, held_out in fold.held_out.items():
        if len(held_out) == 0:
            continue
        step = math.ceil(len(held_out) / MOST_SCORED)
        asked = held_out.take(np.arange(0, len(held_out), step))
        scores = checked_scores(learner, head, asked.flows, len(classes))
        best = scores.best
        parts.append(
            HeldOutScores(
                roles=np.full(len(asked), role),
                labels=asked.labels,
                sources=_sources(asked, role, number),
                evidence=best.evidence,
                nearest=classes[best.nearest],
                best_logits=best.logits,
                gaps=logit_gaps(scores.logits),
            )
        )
    return parts


def _sources(held_out: Examples, role: Role, fold_number: int) -> Array:
    if role == Role.KNOWN:
        return held_out.captures
    if role == Role.BACKGROUND:  # one long capture is as many sources as it has runs
        return np.asarray(held_out.captures * FOLDS + fold_number)
    return held_out.labels
