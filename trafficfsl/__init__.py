"""Flow features from packet captures, and few-shot recognition of encrypted applications."""

import importlib
from typing import TYPE_CHECKING, Any

from trafficfsl import forking as forking  # watches for forks from now on
from trafficfsl.errors import TrafficError, TrafficWarning, UsageError

if TYPE_CHECKING:
    from trafficfsl.api.evaluating import evaluate as evaluate
    from trafficfsl.api.fitting import fit as fit
    from trafficfsl.api.flows import extract_flows as extract_flows
    from trafficfsl.api.flows import iter_flows as iter_flows
    from trafficfsl.api.flows import read_flows as read_flows
    from trafficfsl.api.inspecting import inspect as inspect
    from trafficfsl.api.predicting import iter_predictions as iter_predictions
    from trafficfsl.models.model import Model as Model
    from trafficfsl.models.model import load_model as load_model

__version__ = "0.1.0"
_MODULES = {
    "Model": "models.model",
    "evaluate": "api.evaluating",
    "extract_flows": "api.flows",
    "fit": "api.fitting",
    "inspect": "api.inspecting",
    "iter_flows": "api.flows",
    "iter_predictions": "api.predicting",
    "load_model": "models.model",
    "read_flows": "api.flows",
}
__all__ = ["TrafficError", "TrafficWarning", "UsageError"]
__all__ += _MODULES


def __getattr__(name: str) -> Any:
    """Import on first use, so that the command starts at once."""
    if name not in _MODULES:
        raise AttributeError(f"module 'trafficfsl' has no attribute {name!r}")
    return getattr(importlib.import_module(f"trafficfsl.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
