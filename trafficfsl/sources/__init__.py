"""Frames, flow tables and captures as one kind of source."""

from trafficfsl.sources.frames import Frames, Stream
from trafficfsl.sources.source import Source, as_list
from trafficfsl.sources.training import (
    TrainingFlows,
    TrainingInputs,
    extraction_like_tables,
)

__all__ = [
    "Frames",
    "Source",
    "Stream",
    "TrainingFlows",
    "TrainingInputs",
    "as_list",
    "extraction_like_tables",
]
