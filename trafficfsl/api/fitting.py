"""Fits a model."""

from typing import Any

from trafficfsl.models import enrolling
from trafficfsl.models.methods.registry import (
    DEFAULT_METHOD,
    new_learner,
    options_for,
    refuse_foreign_options,
)
from trafficfsl.models.model import Model
from trafficfsl.sources import Source, extraction_like_tables, training_flows
from trafficfsl.storage import PathLike
from trafficfsl.table.settings import Settings


def fit(
    flows: Any,
    method: str = DEFAULT_METHOD,
    *,
    where: str | None = None,
    label: str | None = None,
    labels: PathLike | None = None,
    **options: Any,
) -> Model:
    """Train on the labelled flows of a frame, tables or captures, and enrol their classes.

    The options are those of `trafficfsl fit`, such as seed, epochs and device.
    """
    refuse_foreign_options([method], options)
    chosen = options_for(method, options)
    columns = new_learner(method, chosen, Settings()).requirements().columns
    source = Source(flows, label=label, labels=labels, **extraction_like_tables(flows))
    frame = training_flows(source, columns, where, chosen.max_flows, chosen.seed)
    return Model(enrolling.fit(frame, method, chosen, is_detector=label is not None))
