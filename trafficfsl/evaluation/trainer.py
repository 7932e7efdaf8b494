"""Trains several methods on the same flows, and each encoder only once."""

import dataclasses
from collections.abc import Mapping, Sequence

import polars as pl

from trafficfsl.models.capabilities import SharesEncoder
from trafficfsl.models.contract import Learner
from trafficfsl.models.data.examples import Examples
from trafficfsl.models.data.labelled import examples_of
from trafficfsl.models.data.reader import FlowReader
from trafficfsl.models.data.requirements import common_settings
from trafficfsl.models.methods.registry import new_learner
from trafficfsl.models.options import Options
from trafficfsl.models.state import Base, ModelState
from trafficfsl.models.training import trained

# By name: a saved model, or the options of a method that is to be trained.
Entrants = Mapping[str, ModelState | Options]


class Trainer:
    """Trains on the rows of a frame that `is_base`. They are copied only while they are read."""

    def __init__(self, frame: pl.DataFrame, is_base: pl.Expr) -> None:
        self._frame = frame
        self._is_base = frame.select(is_base).to_series()
        self._settings = common_settings(frame)
        self._trained: dict[object, Base] = {}

    def examples(self, reader: FlowReader, known: Sequence[str] = ()) -> tuple[list[str], Examples]:
        return examples_of(self._frame.filter(self._is_base), reader, known)

    def trained(self, method: str, options: Options) -> Base:
        learner = new_learner(method, options, self._settings)
        if not self._is_base.any() or type(learner).train is Learner.train:
            return Base(method, learner)
        key = learner.encoder_key if isinstance(learner, SharesEncoder) else None
        if earlier := self._trained.get(key):
            learner.restore(earlier.weights)
            return dataclasses.replace(earlier, method=method, learner=learner)
        base = trained(method, learner, *self.examples(learner.reader))
        if key is not None and base.weights:
            self._trained[key] = base
        return base
