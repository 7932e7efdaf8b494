"""Tells which kind of method an object is."""

import sys
from typing import Any

from trafficfsl.errors import UsageError
from trafficfsl.models.contract import Learner
from trafficfsl.models.methods.outside.classifier import ClassifierMaker
from trafficfsl.models.methods.row import UnlistedMethod


def maker_of(method: Any) -> Any:
    """Return what makes the method's learners, as a row of the table of methods does."""
    kind = method if isinstance(method, type) else type(method)
    if isinstance(method, UnlistedMethod):
        return method.maker
    if isinstance(method, Learner):
        raise UsageError(f"Give the class {kind.__name__} itself: each training makes its own.")
    if hasattr(method, "options_type"):
        if missing := sorted(getattr(method, "__abstractmethods__", ())):
            raise UsageError(f"{kind.__name__} must define {' and '.join(missing)}.")
        return method
    # Whoever has a module has imported torch, and the others need not wait for it.
    if "torch" in sys.modules and issubclass(kind, sys.modules["torch"].nn.Module):
        from trafficfsl.models.methods.outside.encoder import with_encoder

        return with_encoder(method).maker
    if all(hasattr(kind, name) for name in ("fit", "predict", "get_params")):
        return ClassifierMaker(method() if method is kind else method)
    raise UsageError(
        f"{kind.__name__} is no method. Give a method's name, a scikit-learn classifier, a torch "
        "module, or a subclass of trafficfsl.Learner."
    )


def name_of(method: Any) -> str:
    if isinstance(method, UnlistedMethod):
        return str(method)
    return str(getattr(method, "__name__", type(method).__name__))
