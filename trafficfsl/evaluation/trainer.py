"""Trains several methods on the same flows, and each encoder only once."""

import dataclasses
from collections.abc import Mapping

import polars as pl

from trafficfsl.models.capabilities import SharesEncoder
from trafficfsl.models.contract import Learner
from trafficfsl.models.data.labelled import examples_of
from trafficfsl.models.data.requirements import common_settings
from trafficfsl.models.methods.registry import new_learner
from trafficfsl.models.options import Options
from trafficfsl.models.state import Base, ModelState
from trafficfsl.models.training import trained

# By name: a saved model, or the options of a method that is to be trained.
Entrants = Mapping[str, ModelState | Options]


class Trainer:
    def __init__(self, base_flows: pl.DataFrame, everything: pl.DataFrame) -> None:
        self._base_flows = base_flows
        self._settings = common_settings(everything)
        self._trained: dict[object, Base] = {}

    def untrained(self, method: str, options: Options) -> Learner:
        return new_learner(method, options, self._settings)

    def trained(self, method: str, options: Options) -> Base:
        learner = self.untrained(method, options)
        key = learner.encoder_key if isinstance(learner, SharesEncoder) else None
        if self._base_flows.is_empty() or type(learner).train is Learner.train:
            return Base(method, learner)
        if key is not None and (earlier := self._trained.get(key)) and earlier.weights:
            learner.restore(earlier.weights)
            return dataclasses.replace(earlier, method=method, learner=learner)
        base = trained(method, learner, *examples_of(self._base_flows, learner.reader))
        self._trained[key] = base
        return base
