"""From the `methods` that `evaluate` is given to what it trains or scores."""

import itertools
import json
import re
from collections.abc import Collection, Mapping
from typing import Any

from trafficfsl.errors import UsageError
from trafficfsl.evaluation.trainer import Entrant, Entrants
from trafficfsl.models.files import is_model_file
from trafficfsl.models.methods import registry
from trafficfsl.models.model import Model, load_model
from trafficfsl.models.options import Options
from trafficfsl.storage import shown

WITH_OPTIONS = re.compile(r"[\w.-]+(:[\w-]+=[^:]*)+")


def listed_methods(methods: Any) -> list[tuple[str, Any]]:
    """Pair each method with the name that it was given, if any."""
    if isinstance(methods, Mapping):
        listed = [(str(name), method) for name, method in methods.items()]
    else:
        listed = [("", m) for m in (methods if isinstance(methods, list | tuple) else [methods])]
    if not listed:
        raise UsageError("Name at least one method.")
    return listed


def entrants_of(listed: list[tuple[str, Any]], given: dict[str, Any], common: Options) -> Entrants:
    entrants: dict[str, Entrant] = {}
    for number, (name, method) in enumerate(listed, start=1):
        if hasattr(method, "as_method") and not isinstance(method, type):  # a FlowClassifier
            name = name or unused_name(type(method).__name__, entrants)
            method, own = method.as_method()
            if not isinstance(method, Model):
                entrants |= _with_options(name, method, given, own)
                continue
        if isinstance(method, Model):
            entrants[name or f"model {number} ({method.method})"] = method.state
        elif isinstance(method, str) and WITH_OPTIONS.fullmatch(method):
            bare, *pairs = method.split(":")
            entrants |= _with_options(name or method, bare, given, dict(map(_option, pairs)))
        elif registry.is_name_or_path(method) and is_model_file(method):
            entrants[name or shown(method)] = load_model(method, common.device).state
        else:
            named = registry.method_named(method, name)
            if named in entrants and not registry.is_name_or_path(method):  # two of one class, say
                named = registry.method_named(method, unused_name(named, entrants))
            entrants[named] = registry.options_for(named, given)
    trained = [name for name, entrant in entrants.items() if isinstance(entrant, Options)]
    registry.refuse_foreign_options(trained, given)
    return entrants


def unused_name(name: str, taken: Collection[str]) -> str:
    names = itertools.chain([name], (f"{name} {count}" for count in itertools.count(2)))
    return next(one for one in names if one not in taken)


def _with_options(name: str, method: Any, given: dict[str, Any], own: dict[str, Any]) -> Entrants:
    if "max_flows" in own:
        raise UsageError("All methods meet the same flows. Give max_flows for them all.")
    named = registry.method_named(method, name)
    registry.refuse_foreign_options([named], own)
    return {named: registry.options_for(named, given | own)}


def _option(pair: str) -> tuple[str, Any]:
    name, _, text = pair.partition("=")
    try:
        value = json.loads(text)
    except ValueError:
        value = {"true": True, "false": False}.get(text.lower(), text)
    return name.replace("-", "_"), value


def remarks_on(listed: list[tuple[str, Any]], entrants: Entrants) -> list[str]:
    names = [method.partition(":")[0] for _, method in listed if isinstance(method, str)]
    names += [e.base.method for e in entrants.values() if not isinstance(e, Options)]
    return [remark for name in dict.fromkeys(names) if (remark := registry.remark_on(name))]
