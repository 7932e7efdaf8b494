"""Trains a method on base classes, or brings back one that was."""

from trafficfsl.models.contract import Learner
from trafficfsl.models.data.digests import digests_of
from trafficfsl.models.data.examples import Examples
from trafficfsl.models.folds import flow_folds
from trafficfsl.models.holding_out import ENOUGH_KNOWN
from trafficfsl.models.methods.registry import new_learner
from trafficfsl.models.state import Base
from trafficfsl.table.settings import Settings


def trained(method: str, learner: Learner, classes: list[str], examples: Examples) -> Base:
    """Train on all but the first fold, which then stops training and calibrates without bias."""
    is_first_fold = flow_folds(examples, digests_of(examples.flows)) == 0
    is_plenty = len(examples) >= ENOUGH_KNOWN
    weights = learner.train(examples, is_first_fold & is_plenty)
    if not weights:
        return Base(method, learner)
    learner.restore(weights)
    return Base(method, learner, weights, dict(zip(classes, examples.counts.tolist())))


def with_settings(base: Base, settings: Settings) -> Base:
    """Return the same trained method, reading flows that were made in another way."""
    options = base.learner.options.for_another_machine()  # this may be a cluster's worker
    learner = new_learner(base.method, options, settings)
    if base.weights:
        learner.restore(base.weights)
    return Base(base.method, learner, base.weights, base.trained_on)
