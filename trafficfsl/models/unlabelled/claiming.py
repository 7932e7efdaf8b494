"""Labels traffic that is mostly unknown: classes claim some of its groups, and the rest are others.

What the model sees in a group misleads, since a stranger may resemble one enrolled flow throughout.
The other direction does not: only a class's own groups hold most of its labelled flows.
"""

import numpy as np

from trafficfsl.kernels import Array
from trafficfsl.models.unlabelled.communities import NO_GROUP, relabelled
from trafficfsl.models.unlabelled.survey import Survey

# Shares of a class's labelled flows that recur in a group. One flow may be any app's ad.
CANDIDATE_SHARE = 0.15  # the group may be the class's
SUSPECT_SHARE = 0.04  # it is not safely another's
LEAST_RECURRING = 1.5
RIVAL_SHARE = 0.5  # of the claimant's, which no other class may have in the group
# A class's candidates must hold this share of its labelled flows, and half a flow more.
LEAST_SHARE_IN_ALL = 0.35
SURPLUS_FLOWS = 0.5
LEAST_CONFIDENCE = 0.8
COMPANY_SECONDS = 10  # an unknown flow this near to some of a class's may be that class's too
LEAST_COMPANY = 2


def groups_holding(survey: Survey, share: float) -> Array:
    """Return the mask (groups, classes) of where this share of a class's labelled flows recurs."""
    least = (share * survey.labelled.counts).clip(min=LEAST_RECURRING)
    return np.asarray(survey.landings >= least)


def claims(survey: Survey) -> Array:
    """Return the class of each group, or NO_GROUP."""
    counts = survey.labelled.counts
    shares = survey.landings / counts
    is_contender = shares > RIVAL_SHARE * shares.max(axis=1, keepdims=True)
    is_sole = is_contender & (is_contender.sum(axis=1, keepdims=True) == 1)
    is_claimed = groups_holding(survey, CANDIDATE_SHARE) & is_sole
    found = (survey.landings * is_claimed).sum(axis=0)
    is_claimed &= found >= LEAST_SHARE_IN_ALL * counts + SURPLUS_FLOWS
    return np.where(is_claimed.any(axis=1), is_claimed.argmax(axis=1), NO_GROUP)


def claimed_flows(survey: Survey) -> Array:
    """Return the class of each flow, or NO_GROUP."""
    return relabelled(survey.grouping.where_sure(LEAST_CONFIDENCE), claims(survey))


def unknown_flows(survey: Survey) -> Array:
    """Return the mask of the flows that are safely none of the classes."""
    groups = survey.grouping.where_sure(LEAST_CONFIDENCE)
    suspect_groups = np.flatnonzero(groups_holding(survey, SUSPECT_SHARE).any(axis=1))
    is_suspect = np.isin(groups, suspect_groups)
    moments = survey.timeline.moments
    suspect_moments = moments[is_suspect]
    before = np.searchsorted(suspect_moments, moments - COMPANY_SECONDS)
    company = np.searchsorted(suspect_moments, moments + COMPANY_SECONDS) - before
    return np.asarray((groups != NO_GROUP) & ~is_suspect & (company < LEAST_COMPANY))
