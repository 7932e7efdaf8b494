"""The table of methods. A new method is a new file and a new row."""

import dataclasses
import importlib
import os
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from trafficfsl.errors import TrafficError, UsageError, list_some, suggest
from trafficfsl.models.methods.outside import installed
from trafficfsl.models.methods.papers import PAPER_METHODS
from trafficfsl.models.methods.row import Method, UnlistedMethod
from trafficfsl.models.options import Options

if TYPE_CHECKING:  # `--help` lists the methods, and must not wait for NumPy
    from trafficfsl.models.contract import Learner
    from trafficfsl.table.settings import Settings

DEFAULT_METHOD = "fingerprint"
COMMON_OPTIONS = tuple(field.name for field in dataclasses.fields(Options))

# fmt: off
METHODS = {
    "fingerprint": Method(
        "Size tokens, timing and statistics, mixed as the enrolled flows choose",
        lambda n: n.Fingerprint, module="fingerprint"),
    "bag-of-sizes": Method(
        "Ridge regression on the set of a flow's signed sizes",
        lambda n: n.BagOfSizes, module="bag_of_sizes"),
    "statistics-forest": Method(
        "100 extra trees on the four views",
        lambda n: n.StatisticsForest, module="forest"),
    **PAPER_METHODS,
    "random-forest": Method(
        "100 trees on the first packets",
        lambda n: n.Forest, module="forest"),
}
# fmt: on


def method_summaries() -> dict[str, str]:
    """Describe the built-in methods, and then those that installed packages register."""
    summaries = {name: row.summary for name, row in METHODS.items()}
    for name, point in installed.entry_points().items():
        package = point.dist.name if point.dist else point.module
        summaries.setdefault(name, f"From the package {package}")
    return summaries


def remark_on(method: str) -> str:
    row = METHODS.get(method)
    return f"{method} {row.remark}." if row and row.remark else ""


def is_name_or_path(method: Any) -> bool:
    return isinstance(method, str | os.PathLike) and not isinstance(method, UnlistedMethod)


def method_named(method: Any, name: str = "") -> str:
    """Return what the functions here take for a name, or for an object that is a method.

    With `name`, it is shown under that name.
    """
    if is_name_or_path(method):
        listed = os.fspath(method)
        return UnlistedMethod(name).making(_maker(listed)) if name else listed
    from trafficfsl.models.methods.outside import makers  # imports NumPy

    if not name and (registered := installed.registered_name(method)):
        return registered
    return UnlistedMethod(name or makers.name_of(method)).making(makers.maker_of(method))


def check_savable(method: str, *learned: Mapping[str, Any]) -> None:
    """A file holds only a method's name and its arrays, since pickle could run any code."""
    if isinstance(method, UnlistedMethod):
        raise TrafficError(
            f"A model of {method} cannot be saved, since nothing could find its code again "
            f"without pickle. Register it under the entry points {installed.GROUP!r}, "
            "and fit it by that name."
        )
    for name, value in (item for arrays in learned for item in arrays.items()):
        if getattr(getattr(value, "dtype", None), "kind", "O") not in "biuf":
            raise TrafficError(
                f"A model of {method} cannot be saved without pickle: {name!r} is a "
                f"{type(value).__name__}. `train` and `fit_head` must return arrays of numbers."
            )


def _maker(method: str) -> Any:
    if isinstance(method, UnlistedMethod):
        return method.maker
    if row := METHODS.get(method):
        return row.maker(importlib.import_module(f"trafficfsl.models.methods.{row.module}"))
    if point := installed.entry_points().get(method):
        from trafficfsl.models.methods.outside import makers  # imports NumPy

        return makers.maker_of(installed.load(point))
    raise UsageError(
        f"There is no method {method!r}. {suggest(method, method_summaries())} "
        "If it is another package's, install that."
    )


def option_names(method: str) -> list[str]:
    """Return the fields of the method's options or, where it says so, those that it reads."""
    maker = _maker(method)
    fields = [field.name for field in dataclasses.fields(maker.options_type)]
    read = getattr(maker, "option_names", fields)
    return [name for name in fields if name in COMMON_OPTIONS or name in read]


def options_for(method: str, given: Mapping[str, Any]) -> Options:
    """Return the method's options. Those of `given` that are not its own are passed over."""
    options: Options = _maker(method).options_type(**_picked(option_names(method), given))
    return options


def common_options(given: Mapping[str, Any]) -> Options:
    return Options(**_picked(COMMON_OPTIONS, given))


def _picked(names: Collection[str], given: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in given.items() if name in names and value is not None}


def refuse_foreign_options(methods: Sequence[str], given: Mapping[str, Any]) -> None:
    """Raise for an option that none of the methods takes."""
    known = set(COMMON_OPTIONS).union(*map(option_names, methods))
    for name, value in given.items():
        if value is not None and name not in known:
            owner = f"{list_some(methods)} {'has' if len(methods) == 1 else 'have'}"
            lead = f"{owner} no option" if methods else "There is no option"
            raise UsageError(f"{lead} {name!r}. {suggest(name, known)}")


def new_learner(method: str, options: Options, settings: "Settings") -> "Learner":
    learner: Learner = _maker(method)(options, settings)
    return learner
