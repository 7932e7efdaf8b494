"""The labels that a model gives to unlabelled traffic, to learn from them.

Where traffic is mostly unknown, classes claim some of its groups, and the rest are background.
What the model sees in a group misleads, since a stranger may resemble one enrolled flow throughout.
The other direction does not: only a class's own groups hold most of its labelled flows.
"""

import numpy as np

from trafficfsl.kernels import Array
from trafficfsl.models.groups.foreground import in_context
from trafficfsl.models.unlabelled import propagation
from trafficfsl.models.unlabelled.communities import NO_GROUP, relabelled
from trafficfsl.models.unlabelled.propagation import Assignment
from trafficfsl.models.unlabelled.survey import Survey

# Shares of a class's labelled flows that recur in a group. One flow may be any app's ad.
CANDIDATE_SHARE = 0.15  # the group may be the class's
SUSPECT_SHARE = 0.04  # it is not safely another's
LEAST_RECURRING = 1.5
RIVAL_STRENGTH = 0.5  # of the claimant's, which no other class may have in the group
# Shares of its labelled flows that a class's candidates hold together, and half a flow more.
SEEN_SHARE = 0.25  # the class is there
CLAIMING_SHARE = 0.35  # surely enough to learn from them
SURPLUS_FLOWS = 0.5
LEAST_CONFIDENCE = 0.8
COMPANY_SECONDS = 10  # flows this near in time are likely to be of one app
LEAST_COMPANY = 2
LEAST_NAMED_NEARBY = 0.3  # the share of named flows around a claimed one, beside the class's usual
MOST_STRANGE = 0.35  # of a class's claimed flows; past that, the rest is not trusted either

# Where all traffic is known:
LANDING_FLOOR = 0.04  # of a class with one flow, in a group where that flow does not recur
BALANCING = 0.5  # the power of a class's frequency by which its votes are divided
HEAD_SAY = 0.4  # the power of the head's probability, beside the votes
ROUNDS = 6


def groups_holding(survey: Survey, share: float) -> Array:
    """Return the mask (groups, classes) of where this share of a class's labelled flows recurs."""
    least = (share * survey.labelled.counts).clip(min=LEAST_RECURRING)
    return np.asarray(survey.landings >= least)


def are_found(survey: Survey, is_counted: Array, share: float) -> Array:
    """Tell for each class whether these (groups, classes) hold that share of its labelled flows."""
    found = (survey.landings * is_counted).sum(axis=0)
    return np.asarray(found >= share * survey.labelled.counts + SURPLUS_FLOWS)


def claims(survey: Survey) -> Array:
    """Return the class of each group, or NO_GROUP."""
    counts = survey.labelled.counts
    # Neither three flows out of three nor a few out of many make a shared group a class's own.
    strengths = survey.landings / np.sqrt(counts)
    is_contender = strengths > RIVAL_STRENGTH * strengths.max(axis=1, keepdims=True)
    is_sole = is_contender & (is_contender.sum(axis=1, keepdims=True) == 1)
    is_claimed = groups_holding(survey, CANDIDATE_SHARE) & is_sole
    is_claimed &= are_found(survey, is_claimed, CLAIMING_SHARE)
    return np.where(is_claimed.any(axis=1), is_claimed.argmax(axis=1), NO_GROUP)


def claimed_flows(survey: Survey) -> Array:
    """Return the class of each flow, or NO_GROUP.

    A group may have swallowed a stranger. Its launches show, since the model names little in them.
    """
    labels = relabelled(survey.grouping.where_sure(LEAST_CONFIDENCE), claims(survey))
    is_named = survey.is_named & (survey.judgement.nearest == labels)
    for label in np.unique(labels[labels != NO_GROUP]):
        rows = np.flatnonzero(labels == label)
        moments = survey.timeline.moments[rows]
        named_nearby = _company(moments, moments[is_named[rows]]) / _company(moments, moments)
        is_strange = named_nearby <= LEAST_NAMED_NEARBY * is_named[rows].mean()
        is_mixed = is_strange.mean() > MOST_STRANGE
        labels[rows if is_mixed else rows[is_strange]] = NO_GROUP
    return labels


def unknown_flows(survey: Survey) -> Array:
    """Return the mask of the flows that are safely none of the classes."""
    groups = survey.grouping.where_sure(LEAST_CONFIDENCE)
    suspect_groups = np.flatnonzero(groups_holding(survey, SUSPECT_SHARE).any(axis=1))
    is_suspect = np.isin(groups, suspect_groups)
    moments = survey.timeline.moments
    company = _company(moments, moments[is_suspect])
    return np.asarray((groups != NO_GROUP) & ~is_suspect & (company < LEAST_COMPANY))


def _company(moments: Array, others: Array) -> Array:
    """Count the `others` that are near each moment. Both are in order."""
    first = np.searchsorted(others, moments - COMPANY_SECONDS)
    return np.asarray(np.searchsorted(others, moments + COMPANY_SECONDS) - first)


def label_all(survey: Survey) -> Assignment:
    """Return a class for each flow, where nearly all are of enrolled classes.

    Each group gets the classes that the model sees in it and whose labelled flows recur in it.
    Flows then vote on each other, so that a group that mixed two classes comes apart again.
    """
    probabilities = survey.judgement.probabilities
    # A head of few flows leans to some classes on every flow.
    by_head = _normalised(probabilities / probabilities.mean(axis=0).clip(min=1e-9) ** BALANCING)
    counts = survey.labelled.counts
    recurring = survey.landings / counts + LANDING_FLOOR / np.sqrt(counts)
    classes_of_groups = _normalised((survey.members.T @ by_head) * recurring)

    beliefs = propagation.with_doubt(survey.members @ classes_of_groups)
    ballots = propagation.ballots(survey.neighbours, len(beliefs))
    head_say = by_head**HEAD_SAY
    for _ in range(ROUNDS):
        voters = _normalised(beliefs**2)
        votes = ballots @ voters
        balanced = votes / (voters.sum(axis=0) + propagation.SMALL_GROUP) ** BALANCING
        shares = propagation.with_doubt(_normalised(balanced) * votes.sum(axis=1, keepdims=True))
        beliefs = in_context(_normalised(shares * head_say), *survey.timeline)
    return Assignment(beliefs.argmax(axis=1), beliefs.max(axis=1))


def _normalised(rows: Array) -> Array:
    return np.asarray(rows / rows.sum(axis=1, keepdims=True).clip(min=1e-30), np.float32)
