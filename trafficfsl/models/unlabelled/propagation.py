"""Label propagation: a flow gets the group of those that are like it, and near it in time."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from trafficfsl.kernels import Array
from trafficfsl.models.data.flows import offsets_of
from trafficfsl.models.groups.foreground import in_context
from trafficfsl.models.unlabelled.communities import NO_GROUP, membership
from trafficfsl.models.unlabelled.neighbours import Neighbours
from trafficfsl.models.unlabelled.timeline import Timeline

VOTE_EXPONENT = 4  # a neighbour's vote falls with this power of its similarity
HALF_TRUSTED = 0.2  # the similarity of the closest neighbour at which the votes count half
SMALL_GROUP = 20  # flows; a smaller group counts as if it had about this many
LEAST_DOUBT = 0.02
LEAST_CHOICES = 16  # a flow is never sure for want of other groups
FLOWS_AT_ONCE = 1024


class Assignment(NamedTuple):
    groups: Array
    confidence: Array

    def where_sure(self, least_confidence: float) -> Array:
        return np.where(self.confidence >= least_confidence, self.groups, NO_GROUP)


def ballots(neighbours: Neighbours, voter_count: int) -> sparse.csr_array:
    """Return (flows, voters). A row sums to almost 1 if the flow has a close neighbour."""
    closest = neighbours.similarities[:, :1].clip(min=1e-6)
    weights = (neighbours.similarities / closest) ** VOTE_EXPONENT
    trust = 1 / (1 + (HALF_TRUSTED / closest) ** VOTE_EXPONENT)
    weights *= trust / weights.sum(axis=1, keepdims=True).clip(min=1e-9)
    is_filled = neighbours.similarities > 0  # SciPy would read the row of an empty place unchecked
    offsets = offsets_of(is_filled.sum(axis=1))
    entries = (weights[is_filled], neighbours.rows[is_filled], offsets)
    return sparse.csr_array(entries, (len(weights), voter_count))


def votes_for(ballots: sparse.csr_array, voters: Assignment) -> sparse.csr_array:
    """Return (flows, groups). What a voter is unsure of is cast for no group.

    A flow's votes are shared out by how typical it is of each group, whatever the group's size.
    """
    members = sparse.diags_array(voters.confidence) @ membership(voters.groups)
    votes = ballots @ members
    typical = votes @ sparse.diags_array(1 / (members.sum(axis=0) + SMALL_GROUP))
    scale = votes.sum(axis=1) / typical.sum(axis=1).clip(min=1e-12)
    return sparse.csr_array(sparse.diags_array(scale) @ typical)


def assigned(votes: sparse.csr_array, timeline: Timeline) -> Assignment:
    """Choose among thousands of groups as fast as among the few that a stretch of time has."""
    count = votes.shape[0]
    result = Assignment(np.full(count, NO_GROUP), np.zeros(count, np.float32))
    for start in range(0, count, FLOWS_AT_ONCE):
        rows = slice(start, start + FLOWS_AT_ONCE)
        own = votes[rows]
        favourites = _favourites(own)
        if len(favourites) == 0:
            continue
        shares = np.zeros((own.shape[0], max(len(favourites), LEAST_CHOICES)), np.float32)
        shares[:, : len(favourites)] = own[:, favourites].toarray()
        probabilities = in_context(with_doubt(shares), *timeline.take(rows))
        probabilities = probabilities[:, : len(favourites)]
        result.groups[rows] = favourites[probabilities.argmax(axis=1)]
        result.confidence[rows] = probabilities.max(axis=1)
    return result


def _favourites(votes: sparse.csr_array) -> Array:
    """Return the groups that some flow votes for most. SciPy's `argmax` loops in Python."""
    lengths = np.diff(votes.indptr)
    has_votes = lengths > 0
    largest = np.maximum.reduceat(votes.data, votes.indptr[:-1][has_votes])
    return np.unique(votes.indices[votes.data == largest.repeat(lengths[has_votes])])


def with_doubt(shares: Array) -> Array:
    """Spread over all choices what the votes leave open, so that each row sums to 1."""
    cast = (1 - LEAST_DOUBT) * shares
    doubt = (1 - cast.sum(axis=1, keepdims=True)) / shares.shape[1]
    return np.asarray(cast + doubt, np.float32)
