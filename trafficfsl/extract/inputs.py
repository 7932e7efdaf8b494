"""Tells one input of a Python call from several, without importing Polars, pandas or Scapy."""

import os
from typing import Any

from trafficfsl.errors import UsageError


def is_frame(flows: Any) -> bool:
    return hasattr(type(flows), "columns")


def is_scapy_packet(item: Any) -> bool:
    return hasattr(type(item), "payload_guess")


def as_list(inputs: Any) -> list[Any]:
    if isinstance(inputs, str | os.PathLike) or is_frame(inputs) or is_scapy_packet(inputs):
        return [inputs]
    if not hasattr(inputs, "__iter__") and not hasattr(inputs, "__getitem__"):
        raise UsageError(
            f"Expected a frame of flows, a path or a list of those, not {type(inputs).__name__}."
        )
    return list(inputs)
