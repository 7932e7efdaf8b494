"""Checks a public call's arguments, so that a slip gets a UsageError.

Public functions are marked `@checked`, which goes by their annotations. Their `**options` end in a
dataclass, which calls `check_fields`, or in another checked function.
"""

import dataclasses
import functools
import inspect
import numbers
import os
import reprlib
import types
import typing
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar, cast

from trafficfsl.errors import UsageError, suggest

Function = TypeVar("Function", bound=Callable[..., Any])

NUMBER_TYPES = {int: numbers.Integral, float: numbers.Real}  # which NumPy's are too
DESCRIPTIONS = {
    "bool": "True or False",
    "int": "a whole number",
    "float": "a number",
    "str": "a string",
    "PathLike": "a path",
    "Model": "a Model, as from fit or load_model",
    "Expr": "a Polars expression",
}


def checked(function: Function) -> Function:
    signature = inspect.signature(function)
    parameters = signature.parameters
    takes_options = any(each.kind == each.VAR_KEYWORD for each in parameters.values())

    @functools.wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        for name in () if takes_options else options.keys() - parameters:
            raise UsageError(f"There is no option {name!r}. {suggest(name, parameters)}")
        for name, value in signature.bind(*arguments, **options).arguments.items():
            parameter = parameters[name]
            kind = parameter.annotation
            if value is parameter.default or kind is parameter.empty:
                continue
            if isinstance(kind, str):  # in quotes, since its class is defined or imported later
                kind = eval(kind, function.__globals__)
            for each in value if parameter.kind == parameter.VAR_POSITIONAL else [value]:
                _check(name, each, kind)
        return function(*arguments, **options)

    return cast(Function, call)


def check_fields(instance: Any) -> None:
    """Check a dataclass. Another package's annotations in quotes are taken on trust."""
    for field in dataclasses.fields(instance):
        value = getattr(instance, field.name)
        if value is not field.default:
            _check(field.name, value, field.type)


def _check(name: str, value: Any, kind: Any) -> None:
    if not _fits(value, kind):
        given = reprlib.repr(value).partition("\n")[0]
        raise UsageError(f"{name} must be {_described(kind)}, not {given}.")


def _fits(value: Any, kind: Any) -> bool:
    """Any collection will do for another, and so will a string, which may have commas."""
    origin = typing.get_origin(kind) or kind
    inner = typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        return any(_fits(value, each) for each in inner)
    if origin is Any or not isinstance(origin, type):
        return True
    if origin is bool:
        is_flag = isinstance(value, numbers.Integral) or type(value).__name__ == "bool"  # NumPy's
        return value is None or (is_flag and value in (0, 1))
    if origin in NUMBER_TYPES:
        return isinstance(value, NUMBER_TYPES[origin]) and not isinstance(value, bool)
    if inner and issubclass(origin, Mapping):
        return isinstance(value, Mapping) and all(
            _fits(key, inner[0]) and _fits(item, inner[1]) for key, item in value.items()
        )
    if inner and issubclass(origin, Iterable):
        if isinstance(value, list | tuple | set | bytes):
            return all(_fits(item, inner[0]) for item in value)
        return isinstance(value, Iterable)  # an iterator must not be used up
    return isinstance(value, origin)


def _described(kind: Any) -> str:
    origin = typing.get_origin(kind) or kind
    inner = typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        is_path = any(typing.get_origin(each) is os.PathLike for each in inner)
        unsaid = (types.NoneType, str) if is_path else (types.NoneType,)
        return " or ".join(_described(each) for each in inner if each not in unsaid)
    if inner and issubclass(origin, Mapping):
        return f"a dict, each value {_described(inner[1])}"
    if inner and issubclass(origin, Iterable):
        return "a list" if inner[0] is Any else f"a list, each item {_described(inner[0])}"
    return DESCRIPTIONS.get(origin.__name__, f"a {origin.__name__}")


def is_frame(flows: Any) -> bool:
    """Tell without importing Polars, pandas or Arrow."""
    return hasattr(type(flows), "columns")


def is_scapy_packet(item: Any) -> bool:
    return hasattr(type(item), "payload_guess")


def as_list(inputs: Any) -> list[Any]:
    """Take one input or several."""
    if isinstance(inputs, str | os.PathLike) or is_frame(inputs) or is_scapy_packet(inputs):
        return [inputs]
    is_iterable = hasattr(inputs, "__iter__") or hasattr(inputs, "__getitem__")
    if not is_iterable or isinstance(inputs, bytes | Mapping):
        raise UsageError(
            f"Expected a frame of flows, a path or a list of those, not {type(inputs).__name__}."
        )
    return list(inputs)
