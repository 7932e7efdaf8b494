"""Works on flows a slice at a time, so that their tokens stay in the processor's cache."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from trafficfsl.models.data.flows import Flows
from trafficfsl.threads import usable_cores

FLOWS_AT_ONCE = 1024
Item = TypeVar("Item")
Result = TypeVar("Result")


def slices_of(count: int) -> list[slice]:
    """Return at least one slice."""
    starts = range(0, max(count, 1), FLOWS_AT_ONCE)
    return [slice(start, min(start + FLOWS_AT_ONCE, count)) for start in starts]


def in_threads(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    if len(items) <= 1:
        return [work(item) for item in items]
    with ThreadPoolExecutor(usable_cores()) as pool:
        return list(pool.map(work, items))


def by_slice(work: Callable[[Flows], Result], flows: Flows) -> list[Result]:
    return in_threads(lambda rows: work(flows.take(rows)), slices_of(len(flows)))
