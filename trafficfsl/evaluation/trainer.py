"""Trains, enrols and asks the methods. It is all that an evaluation knows of a model's inside."""

import contextlib
import dataclasses
import logging
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import polars as pl

from trafficfsl.kernels import Array
from trafficfsl.models import admission
from trafficfsl.models.capabilities import SharesEncoder
from trafficfsl.models.contract import Learner
from trafficfsl.models.data.identities import identities_of
from trafficfsl.models.data.labelled import examples_of
from trafficfsl.models.data.reader import FlowReader
from trafficfsl.models.data.requirements import InputRequirements, common_settings
from trafficfsl.models.data.support import SupportSet
from trafficfsl.models.enrolment import state_of, widened_for
from trafficfsl.models.methods.registry import new_learner
from trafficfsl.models.options import DEFAULT_FALSE_ALARMS, Options
from trafficfsl.models.scoring import judge_frame
from trafficfsl.models.state import Base, ModelState

# A saved model, or the options of a method that is to be trained.
Entrant = ModelState | Options
Entrants = Mapping[str, Entrant]


class Verdicts(NamedTuple):
    """What a model says of some flows."""

    nearest: pl.Series
    confidence: Array
    score: Array  # the open-set score
    p_value: Array


class Trainer:
    """Trains on the rows of a frame that `is_base`, and each encoder only once."""

    def __init__(self, frame: pl.DataFrame, is_base: pl.Expr | pl.Series) -> None:
        self._frame = frame
        self._is_base = frame.select(is_base).to_series()
        self._settings = common_settings(frame)
        self._trained: dict[object, Base] = {}

    @property
    def flows(self) -> pl.DataFrame:
        """A copy, which is not kept."""
        return self._frame.filter(self._is_base)

    def trained(self, method: str, options: Options) -> Base:
        learner = new_learner(method, options, self._settings)
        if not self._is_base.any() or type(learner).train is Learner.train:
            return Base(method, learner)
        key = learner.encoder_key if isinstance(learner, SharesEncoder) else None
        if earlier := self._trained.get(key):
            learner.restore(earlier.weights)
            return dataclasses.replace(earlier, method=method, learner=learner)
        base = Base.trained(method, learner, *examples_of(self.flows, learner.reader))
        if key is not None and base.weights:
            self._trained[key] = base
        return base

    def for_episodes(self, name: str, entrant: Entrant, tested: pl.DataFrame) -> Base:
        """Return the entrant as it would enrol the `tested` flows in place of its own."""
        if isinstance(entrant, Options):
            return self.trained(name, entrant)
        allowed = entrant.learner.reader.check(tested)
        return widened_for(entrant.base.with_settings(allowed), tested)

    def emptied(
        self, name: str, entrant: Entrant, tested: pl.DataFrame
    ) -> tuple[Base, SupportSet | None]:
        """Return the entrant, and the negatives that `enroll --replace` would leave it."""
        if isinstance(entrant, ModelState):
            state = entrant.restricted_to(tested)
            return state.base, state.support.retiring(state.base.trained_on)
        base = self.trained(name, entrant)
        if not base.trained_on:
            return base, None
        support = admission.first_support(self.flows, base.learner.reader)
        return base, support.retiring(base.trained_on)

    def fitted(
        self, name: str, entrant: Entrant, background: pl.DataFrame | None = None
    ) -> ModelState:
        """Return a model of the base classes, or a saved model with its own."""
        if isinstance(entrant, Options):
            return enrolled(self.trained(name, entrant), self.flows, background)
        if background is None:
            return entrant
        return enrolled(entrant.base, None, background, entrant.support)


def enrolled(
    base: Base,
    flows: pl.DataFrame | None,
    background: pl.DataFrame | None = None,
    support: SupportSet | None = None,
) -> ModelState:
    """Return the calibrated model of these flows, beside any earlier `support`."""
    reader = base.learner.reader
    if support is None:
        assert flows is not None
        support = admission.first_support(flows, reader)
    elif flows is not None:
        support = admission.with_labelled(support, flows, reader, support.next_enrolment)
    if background is not None:
        support = admission.with_background(support, background, reader, support.next_enrolment)
    return state_of(base, support, DEFAULT_FALSE_ALARMS)


@contextlib.contextmanager
def without_remarks() -> Iterator[None]:
    """What helps whoever enrols once is noise when each of many episodes says it."""
    log = logging.getLogger("trafficfsl.models")
    level = log.level
    log.setLevel(logging.WARNING)
    try:
        yield
    finally:
        log.setLevel(level)


def verdicts_of(model: ModelState, flows: pl.DataFrame) -> Verdicts:
    """All the flows have a payload."""
    judgement = judge_frame(model, flows).judgement
    nearest = pl.Series(model.classes, dtype=pl.String).gather(judgement.nearest)
    return Verdicts(nearest, judgement.confidence, judgement.open_set.scores, judgement.p_values)


def is_seen(
    flows: pl.DataFrame, tests: Iterable[Array], source: ModelState | pl.DataFrame
) -> Array:
    """Tell which tested flows are themselves, and not just their like, in a model or a frame."""
    if isinstance(source, ModelState):
        reader = source.learner.reader
        known = source.support.members.identities
    else:
        reader = FlowReader(common_settings(flows), InputRequirements({"times"}))
        known = identities_of(reader.read_beside(source), source).numbers
    seen = np.zeros(len(flows), bool)
    for mask in tests:
        tested = flows.filter(mask)
        identities = identities_of(reader.read_beside(tested), tested)
        is_told_apart = identities.is_distinctive | tested["capture"].is_not_null().to_numpy()
        seen[mask] |= np.isin(identities.numbers, known) & is_told_apart
    return seen
