"""The table of methods. A new method is a new file and a new row."""

import dataclasses
import importlib
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from trafficfsl.errors import UsageError, list_some, suggest
from trafficfsl.models.methods.papers import PAPER_METHODS
from trafficfsl.models.methods.row import Method
from trafficfsl.models.options import Options

if TYPE_CHECKING:  # `--help` lists the methods, and must not wait for NumPy
    from trafficfsl.models.contract import Learner
    from trafficfsl.table.settings import Settings

DEFAULT_METHOD = "fingerprint"

# fmt: off
METHODS = {
    "fingerprint": Method(
        "Weighted size tokens and a contrastive view, with a least-squares head",
        lambda n: n.Fingerprint, module="fingerprint"),
    **PAPER_METHODS,
    "random-forest": Method(
        "100 trees on the first packets",
        lambda n: n.Forest, module="forest"),
}
# fmt: on


def check_method(name: str) -> None:
    if name not in METHODS:
        raise UsageError(f"There is no method {name!r}. {suggest(name, METHODS)}")


def _maker(method: str) -> Any:
    check_method(method)
    row = METHODS[method]
    return row.maker(importlib.import_module(f"trafficfsl.models.methods.{row.module}"))


def option_names(method: str) -> list[str]:
    """Return the fields of the method's options or, where it says so, those that it reads."""
    maker = _maker(method)
    fields = [field.name for field in dataclasses.fields(maker.options_type)]
    return list(getattr(maker, "option_names", fields))


def options_for(method: str, given: Mapping[str, Any]) -> Options:
    """Return the method's options. Those of `given` that are not its own are passed over."""
    own = {name: given[name] for name in option_names(method) if given.get(name) is not None}
    options: Options = _maker(method).options_type(**own)
    return options


def refuse_foreign_options(methods: Sequence[str], given: Mapping[str, Any]) -> None:
    """Raise for an option that none of the methods takes."""
    common = [field.name for field in dataclasses.fields(Options)]
    known = {*common, *(name for method in methods for name in option_names(method))}
    for name, value in given.items():
        if value is not None and name not in known:
            owner = f"{list_some(methods)} {'has' if len(methods) == 1 else 'have'}"
            lead = f"{owner} no option" if methods else "There is no option"
            raise UsageError(f"{lead} {name!r}. {suggest(name, known)}")


def new_learner(method: str, options: Options, settings: "Settings") -> "Learner":
    learner: Learner = _maker(method)(options, settings)
    return learner
