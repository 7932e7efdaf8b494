"""Measures a model's own flows with classifiers that have not seen them.

Flows are assigned to folds by their content, so the order of enrolment has no say.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from trafficfsl.kernels import Array
from trafficfsl.models.capabilities import FitsAlike
from trafficfsl.models.data.digests import digests_of
from trafficfsl.models.data.examples import Examples
from trafficfsl.models.data.flows import Flows
from trafficfsl.models.data.support import USERS_BACKGROUND, SupportSet
from trafficfsl.models.openset.classifier import SCORES_AT_ONCE, Classifier, Measures
from trafficfsl.models.openset.temperature import logit_gaps
from trafficfsl.threads import in_threads

FOLDS = 3
NO_FOLD = -1
LARGEST_SOURCE = 0.8  # its share of the flows, if they are to be assigned by source
MOST_FITTED = 100_000  # in a fold; a larger model is sampled
MOST_A_CLASS = 1500
ENOUGH_HELD_OUT = 5000  # flows, after which no further fold is fitted
MOST_SIDE_BY_SIDE = 5000  # enrolled flows, up to which the folds are fitted at once
MOST_RETIRED_FITTED = 450  # in a fold that leaves some out: they would take most of its time
STRETCH = 600_000_000  # microseconds of one client's background, which are held out together

Result = TypeVar("Result")


class HeldOut(NamedTuple):
    """Enrolled flows that the user labelled."""

    labels: Array
    captures: Array
    measures: Measures
    gaps: Array  # see `logit_gaps`
    retired: Measures  # of the flows of retired classes, if those were held out too


def assigned_folds(sources: Array, digests: Array, count: int = FOLDS) -> Array:
    """Keep copies together, and the flows of a source too, unless it has nearly all."""
    _, originals, copy_of = np.unique(digests, return_index=True, return_inverse=True)
    _, numbers, sizes = np.unique(sources, return_inverse=True, return_counts=True)
    totals = np.zeros(len(sizes), np.uint64)
    np.add.at(totals, numbers, digests)
    ranks = np.argsort(np.argsort(totals, kind="stable"))[numbers]
    lowest = np.full(len(originals), len(sizes))
    np.minimum.at(lowest, copy_of, ranks)
    is_by_source = sizes.max(initial=0) <= LARGEST_SOURCE * len(sources)
    folds = (lowest[copy_of] if is_by_source else copy_of) % count
    return np.asarray(folds if folds.min(initial=count) < folds.max(initial=0) else folds * 0 - 1)


def folds_of(examples: Examples, count: int = FOLDS) -> Array:
    """Assign each class by capture. A class that cannot be split is in no fold."""
    digests = digests_of(examples.flows)
    folds = np.full(len(examples), NO_FOLD)
    for rows in examples.rows_by_class():
        folds[rows] = assigned_folds(examples.captures[rows], digests[rows], count)
    return folds


def held_out_members(
    classifier: Classifier, support: SupportSet, holds_out: bool = True
) -> HeldOut:
    """What the model labelled itself is no truth, and is never held out.

    With no background from the user, each retired class is held out too, as an unknown one.
    """
    is_users = ~support.is_adapted & holds_out
    examples = classifier.examples
    class_count = examples.class_count
    most = min(MOST_FITTED // class_count + FOLDS, MOST_A_CLASS)
    if examples.counts.max() > most:
        rows = examples.first_by_digest(most)
        examples = examples.take(rows)
        is_users = is_users[rows]
    folds = np.full(len(examples), NO_FOLD)
    folds[is_users] = folds_of(examples.take(is_users))

    negatives = None if support.is_users_background.any() else examples.background
    retired_folds = _retired_folds(negatives) if negatives else np.empty(0)

    held: dict[int, Examples] = {}
    for fold in range(FOLDS):
        is_short = sum(map(len, held.values())) < ENOUGH_HELD_OUT
        if (is_short and fold in folds) or fold in retired_folds:
            known = examples.take(folds == fold)
            held[fold] = known.take(known.first_by_digest(ENOUGH_HELD_OUT // class_count + FOLDS))

    def measure_fold(fold: int) -> list[HeldOut]:
        fitted = examples.take(folds != fold)
        retired = examples.flows.take(slice(0))
        if negatives:
            others = _thinned(negatives.take(retired_folds != fold))
            fitted = dataclasses.replace(fitted, background=others)
            retired = negatives.flows.take(retired_folds == fold)
        return _measured(classifier.refitted(fitted), held[fold], retired)

    parts = [part for own in _each_fold(classifier, measure_fold, [*held]) for part in own]
    nothing = examples.take(np.empty(0, np.intp))
    parts = parts or _measured(classifier, nothing, nothing.flows)
    labels, captures, measures, gaps, retired = zip(*parts)
    return HeldOut(
        np.concatenate(labels),
        np.concatenate(captures),
        Measures.join(measures),
        np.concatenate(gaps),
        Measures.join(retired),
    )


def _retired_folds(negatives: Examples) -> Array:
    is_retired = negatives.labels != USERS_BACKGROUND
    digests = digests_of(negatives.flows)
    folds = np.full(len(negatives), NO_FOLD)
    folds[is_retired] = assigned_folds(negatives.labels[is_retired], digests[is_retired])
    return folds


def _thinned(negatives: Examples) -> Examples:
    """Keep an even sample of the retired classes."""
    is_kept = negatives.labels == USERS_BACKGROUND
    most = MOST_RETIRED_FITTED // max(int(np.count_nonzero(negatives.counts)), 1) + 1
    is_kept[negatives.first_by_digest(most)] = True
    return negatives.take(is_kept)


def _each_fold(
    classifier: Classifier, work: Callable[[int], Result], folds: Sequence[int]
) -> list[Result]:
    """A small head cannot use several cores itself. Not every method may be fitted in threads."""
    is_small = len(classifier.examples) <= MOST_SIDE_BY_SIDE
    if is_small and isinstance(classifier.learner, FitsAlike):
        return in_threads(work, folds)
    return [work(fold) for fold in folds]


def _measured(classifier: Classifier, known: Examples, retired: Flows) -> list[HeldOut]:
    """Return parts that are small enough to score at once."""
    flows = Flows.join([known.flows, retired])
    parts = []
    for rows in np.array_split(
        np.arange(len(flows)), len(flows) * known.class_count // SCORES_AT_ONCE + 1
    ):
        logits, measures = classifier.measure(flows.take(rows))
        is_known = rows < len(known)
        own = rows[is_known]
        gaps = logit_gaps(logits[is_known])
        held_out = measures.take(is_known), gaps, measures.take(~is_known)
        parts.append(HeldOut(known.labels[own], known.captures[own], *held_out))
    return parts


def held_out_background(classifier: Classifier, support: SupportSet) -> tuple[Array, Measures]:
    """Return the fold and the measures of each flow of the user's background."""
    is_users = support.is_users_background
    background = support.background.take(is_users)
    stretches = np.column_stack(
        [background.captures, background.clients, background.starts // STRETCH]
    )
    sources = np.unique(stretches, axis=0, return_inverse=True)[1]
    folds = assigned_folds(sources, digests_of(background.flows))
    all_folds = np.full(len(is_users), FOLDS)
    all_folds[is_users] = folds

    examples = classifier.examples
    most = MOST_FITTED // examples.class_count + FOLDS
    fitted = examples.take(examples.first_by_digest(most))

    def measure_fold(fold: int) -> Measures:
        negatives = support.negatives(all_folds != fold)
        blind = classifier.refitted(dataclasses.replace(fitted, background=negatives))
        return blind.measure_many(background.flows.take(folds == fold))

    parts = _each_fold(classifier, measure_fold, np.unique(folds).tolist())
    places = np.argsort(np.argsort(folds, kind="stable"))
    return folds, Measures.join(parts).take(places)
