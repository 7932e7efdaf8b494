"""Frames, flow tables and captures as one kind of source."""

from trafficfsl.sources.source import Frames, Source, repeatable
from trafficfsl.sources.training import (
    TrainingFlows,
    TrainingInputs,
    extraction_like_tables,
    settings_like_tables,
)

__all__ = [
    "Frames",
    "Source",
    "TrainingFlows",
    "TrainingInputs",
    "extraction_like_tables",
    "repeatable",
    "settings_like_tables",
]
