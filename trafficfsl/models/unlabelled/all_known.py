"""Labels traffic that is nearly all of enrolled classes.

Each group gets the classes that the model sees in it and whose labelled flows recur in it. Flows
then vote on each other, so that a group that mixed two classes comes apart again.
"""

import numpy as np

from trafficfsl.kernels import Array
from trafficfsl.models.groups.foreground import in_context
from trafficfsl.models.unlabelled import voting
from trafficfsl.models.unlabelled.survey import Survey
from trafficfsl.models.unlabelled.voting import Assignment

LANDING_FLOOR = 0.04  # of a class with one flow, in a group where that flow does not recur
BALANCING = 0.5  # the power of a class's frequency by which its votes are divided
HEAD_SAY = 0.4  # the power of the head's probability, beside the votes
ROUNDS = 6


def label_all(survey: Survey) -> Assignment:
    """Return a class for each flow."""
    probabilities = survey.judgement.probabilities
    # A head of few flows leans to some classes on every flow.
    by_head = _normalised(probabilities / probabilities.mean(axis=0).clip(min=1e-9) ** BALANCING)
    counts = survey.labelled.counts
    recurring = survey.landings / counts + LANDING_FLOOR / np.sqrt(counts)
    classes_of_groups = _normalised((survey.members.T @ by_head) * recurring)

    beliefs = voting.with_doubt(survey.members @ classes_of_groups)
    ballots = voting.ballots(survey.neighbours, len(beliefs))
    head_say = by_head**HEAD_SAY
    for _ in range(ROUNDS):
        voters = _normalised(beliefs**2)
        votes = ballots @ voters
        balanced = votes / (voters.sum(axis=0) + voting.SMALL_GROUP) ** BALANCING
        shares = voting.with_doubt(_normalised(balanced) * votes.sum(axis=1, keepdims=True))
        beliefs = in_context(_normalised(shares * head_say), *survey.timeline)
    return Assignment(beliefs.argmax(axis=1), beliefs.max(axis=1))


def _normalised(rows: Array) -> Array:
    return np.asarray(rows / rows.sum(axis=1, keepdims=True).clip(min=1e-30), np.float32)
