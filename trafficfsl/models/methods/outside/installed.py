"""The methods that other packages register as entry points."""

import sys
from typing import TYPE_CHECKING, Any

from trafficfsl.errors import TrafficError

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

GROUP = "trafficfsl.methods"


def entry_points() -> dict[str, "EntryPoint"]:
    from importlib import metadata  # 30 ms, which a built-in method need not wait for

    return {point.name: point for point in metadata.entry_points(group=GROUP)}


def load(point: "EntryPoint") -> Any:
    try:
        return point.load()
    except (ImportError, AttributeError) as error:
        raise TrafficError(
            f"The method {point.name!r} is registered as {point.value}, which fails: {error}."
        ) from error


def registered_name(method: Any) -> str | None:
    """Return the name under which this very object is registered. Nothing new is imported."""
    for point in entry_points().values():
        module = sys.modules.get(point.module)
        if module and hasattr(module, point.attr or "") and point.load() is method:
            return point.name
    return None
