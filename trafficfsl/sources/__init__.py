"""Frames, flow tables and captures as one kind of source."""

from trafficfsl.sources.frames import Frames, Stream
from trafficfsl.sources.source import Source
from trafficfsl.sources.training import (
    TrainingFlows,
    TrainingInputs,
    extraction_like_tables,
    settings_like_tables,
)

__all__ = [
    "Frames",
    "Source",
    "Stream",
    "TrainingFlows",
    "TrainingInputs",
    "extraction_like_tables",
    "settings_like_tables",
]
