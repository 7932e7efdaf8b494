"""The public face of a model. Wherever it takes flows, they may be a frame or any input."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from trafficfsl.kernels import Array
from trafficfsl.models import enrolling, files, predicting
from trafficfsl.models.data.reader import has_payload
from trafficfsl.models.state import ModelState
from trafficfsl.sources import Source, training_flows
from trafficfsl.storage import PathLike


@dataclass(frozen=True, repr=False, eq=False)
class Model:
    """A trained method, and the classes that are enrolled in it. No call changes a model."""

    state: ModelState

    def __repr__(self) -> str:
        flows = len(self.state.enrolled)
        return f"Model({self.method!r}, {len(self.classes)} classes, {flows} flows)"

    @property
    def method(self) -> str:
        return self.state.base.method

    @property
    def classes(self) -> list[str]:
        return list(self.state.classes)

    @property
    def extraction_options(self) -> dict[str, Any]:
        """The options under which `extract_flows` makes flows that this model accepts."""
        return self.state.settings.extraction_options()

    def enroll(
        self,
        flows: Any,
        replace: bool = False,
        label: str | None = None,
        *,
        labels: PathLike | None = None,
        where: str | None = None,
    ) -> "Model":
        """Return a model that also knows the labelled `flows`; with `replace`, only those."""
        learner = self.state.learner
        source = Source(flows, label=label, labels=labels, **self.extraction_options)
        options = learner.options
        frame = training_flows(
            source, learner.reader.columns, where, options.max_flows, options.seed
        )
        return Model(enrolling.enroll(self.state, frame, replace))

    def predict(
        self, flows: Any, by: str | None = None, explain: bool = False, **choices: Any
    ) -> pl.DataFrame:
        """Return one row a flow, in order, or the verdicts `by` "capture" or "client"."""
        request = predicting.Request(by, explain, **choices)
        source = Source(flows, **self.extraction_options)
        predictions = predicting.predictions_of(self.state, source, request).telling()
        return pl.concat(predictions, how="diagonal_relaxed")

    def embed(self, flows: Any) -> Array:
        """Return a float32 vector for each flow; zeros for one with no payload."""
        source = Source(flows, **self.extraction_options)
        parts = []
        for frame in source.read(self.state.learner.reader.columns).telling():
            learner = enrolling.restricted_to(self.state, frame).learner
            vectors = learner.embed(learner.reader.read(frame))
            parts.append(vectors * has_payload(frame)[:, None])
        return np.concatenate(parts).astype(np.float32, copy=False)

    def save(self, path: PathLike) -> None:
        files.save_state(self.state, path)


def load_model(path: PathLike, device: str = "auto") -> Model:
    """Open a model that `Model.save` or the command line wrote."""
    return Model(files.load_state(path, device))
