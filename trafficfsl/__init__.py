"""Flow features from packet captures, and few-shot recognition of encrypted applications."""

import importlib
from typing import TYPE_CHECKING, Any

from trafficfsl.errors import TrafficError, TrafficWarning, UsageError

if TYPE_CHECKING:
    from trafficfsl.api import (
        evaluate,
        extract_flows,
        fit,
        inspect,
        iter_flows,
        iter_predictions,
        read_flows,
    )
    from trafficfsl.models.files import load_model
    from trafficfsl.models.model import Model

__version__ = "0.1.0"
__all__ = [
    "Model",
    "TrafficError",
    "TrafficWarning",
    "UsageError",
    "evaluate",
    "extract_flows",
    "fit",
    "inspect",
    "iter_flows",
    "iter_predictions",
    "load_model",
    "read_flows",
]
_HOMES = {"Model": "models.model", "load_model": "models.files"}


def __getattr__(name: str) -> Any:
    """Import on first use, so that the command starts at once."""
    if name not in __all__:
        raise AttributeError(f"module 'trafficfsl' has no attribute {name!r}")
    return getattr(importlib.import_module(f"trafficfsl.{_HOMES.get(name, 'api')}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
