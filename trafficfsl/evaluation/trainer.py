"""Trains several methods on the same flows, and each encoder only once."""

import polars as pl

from trafficfsl.models.examples import examples_of
from trafficfsl.models.flows import Tensors
from trafficfsl.models.intake import common_settings
from trafficfsl.models.learner import Learner
from trafficfsl.models.methods import new_learner
from trafficfsl.models.model import train
from trafficfsl.models.options import Options


class Trainer:
    def __init__(self, base: pl.DataFrame, everything: pl.DataFrame, options: Options) -> None:
        self._base, self._settings, self._options = base, common_settings(everything), options
        self._encoders: dict[object, Tensors] = {}

    def untrained(self, method: str) -> Learner:
        return new_learner(method, self._options, self._settings)

    def trained(self, method: str) -> Learner:
        learner = self.untrained(method)
        if learner.encoder_key in self._encoders:
            learner.restore(self._encoders[learner.encoder_key])
        elif len(self._base):
            train(learner, examples_of(self._base, learner.intake)[1])
            if learner.encoder_key is not None:
                self._encoders[learner.encoder_key] = learner.weights()
        return learner
