"""The default method with one part taken out. Each variant is a context manager."""

import contextlib
import functools
from unittest import mock

import numpy as np

from trafficfsl.models.methods.fingerprint import choosing
from trafficfsl.models.methods.fingerprint.aspects import CHOSEN, DESCRIPTIONS
from trafficfsl.models.methods.fingerprint.base import BaseWeights
from trafficfsl.models.methods.fingerprint.mixing import choose_shares

NEXT_TO_NOTHING = 1e-9  # a share must be above 0


def without_aspect(aspect):
    def choose_among_others(grams, labels, captures, prior):
        prior = np.where(np.arange(len(prior)) == aspect, NEXT_TO_NOTHING, prior)
        return choose_shares(grams, labels, captures, prior / prior.sum())

    return mock.patch.object(choosing, "choose_shares", choose_among_others)


def without_choice():
    return mock.patch.object(choosing, "choose_shares", lambda *given: given[-1])


def without_merit():
    return mock.patch.object(choosing, "merit_of", lambda features, _: np.ones(features.shape[1]))


def without_base():
    return mock.patch.object(BaseWeights, "familiarity", lambda *_: 0.0)


VARIANTS = {
    "Everything": contextlib.nullcontext,
    **{
        f"No {DESCRIPTIONS[aspect]}": functools.partial(without_aspect, aspect) for aspect in CHOSEN
    },
    "The starting shares, unchanged": without_choice,
    "All statistics alike": without_merit,
    "No base weights": without_base,
}
