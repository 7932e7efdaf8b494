"""Flow features from packet captures, and few-shot recognition of encrypted applications.

The functions' examples run in the folder that `trafficfsl demo --save FOLDER` writes, after:

>>> import polars as pl, trafficfsl
>>> summary = trafficfsl.extract_table("examples", "flows.parquet")
>>> model = trafficfsl.fit("flows.parquet")
>>> model.save("model.safetensors")
"""

import importlib
from typing import TYPE_CHECKING, Any

from trafficfsl import forking as forking  # watches for forks from now on
from trafficfsl.errors import TrafficError, TrafficWarning, UsageError

if TYPE_CHECKING:
    from trafficfsl.api.estimator import FlowClassifier as FlowClassifier
    from trafficfsl.api.evaluating import evaluate as evaluate
    from trafficfsl.api.exporting import export_features as export_features
    from trafficfsl.api.exporting import feature_frame as feature_frame
    from trafficfsl.api.extracting import extract_table as extract_table
    from trafficfsl.api.fitting import fit as fit
    from trafficfsl.api.flows import extract_flows as extract_flows
    from trafficfsl.api.flows import iter_flows as iter_flows
    from trafficfsl.api.flows import read_flows as read_flows
    from trafficfsl.api.hosts import hosts as hosts
    from trafficfsl.api.importing import import_flows as import_flows
    from trafficfsl.api.importing import import_table as import_table
    from trafficfsl.api.inspecting import inspect as inspect
    from trafficfsl.api.predicting import iter_predictions as iter_predictions
    from trafficfsl.api.unlabelled import adapt as adapt
    from trafficfsl.api.unlabelled import describe_groups as describe_groups
    from trafficfsl.api.unlabelled import discover as discover
    from trafficfsl.api.unlabelled import drift as drift
    from trafficfsl.api.watching import watch as watch
    from trafficfsl.models.contract import Learner as Learner
    from trafficfsl.models.contract import Scores as Scores
    from trafficfsl.models.data.examples import Examples as Examples
    from trafficfsl.models.data.flows import Flows as Flows
    from trafficfsl.models.data.requirements import InputRequirements as InputRequirements
    from trafficfsl.models.methods.outside.encoder import with_encoder as with_encoder
    from trafficfsl.models.model import Model as Model
    from trafficfsl.models.model import load_model as load_model
    from trafficfsl.models.options import Options as Options

__version__ = "0.3.0"
_MODULES = {
    "Examples": "models.data.examples",
    "FlowClassifier": "api.estimator",
    "Flows": "models.data.flows",
    "InputRequirements": "models.data.requirements",
    "Learner": "models.contract",
    "Model": "models.model",
    "Options": "models.options",
    "Scores": "models.contract",
    "adapt": "api.unlabelled",
    "describe_groups": "api.unlabelled",
    "discover": "api.unlabelled",
    "drift": "api.unlabelled",
    "evaluate": "api.evaluating",
    "export_features": "api.exporting",
    "extract_flows": "api.flows",
    "extract_table": "api.extracting",
    "feature_frame": "api.exporting",
    "fit": "api.fitting",
    "hosts": "api.hosts",
    "import_flows": "api.importing",
    "import_table": "api.importing",
    "inspect": "api.inspecting",
    "iter_flows": "api.flows",
    "iter_predictions": "api.predicting",
    "load_model": "models.model",
    "read_flows": "api.flows",
    "watch": "api.watching",
    "with_encoder": "models.methods.outside.encoder",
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
