"""Runs tasks on a Dask cluster."""

import collections
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from trafficfsl.errors import TrafficError
from trafficfsl.storage import shown

Result = TypeVar("Result")
CONNECT_SECONDS = 10
TASKS_PER_THREAD = 2  # in flight; results wait on the workers until their turn


def map_on_cluster(
    address: str, function: Callable[..., Result], items: Iterable[Any], *shared: Any
) -> Iterator[Result]:
    """Yield `function(item, *shared)` for each item, in order. Dask reruns what a worker loses."""
    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise TrafficError(
            "--scheduler needs Dask. Install trafficfsl's 'cluster' extra."
        ) from None
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError):
        raise TrafficError(f"No Dask scheduler answers at {shown(address)}.") from None
    with client:
        # Held as a task's result, unlike scattered data, these outlive the worker that has them.
        held = [client.submit(_same, value, pure=False) for value in shared]
        running: collections.deque[Any] = collections.deque()
        try:
            for item in items:
                running.append(client.submit(function, item, *held, pure=False))
                while len(running) > TASKS_PER_THREAD * max(sum(client.nthreads().values()), 1):
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()
        except KilledWorker:
            raise TrafficError("One task ended several workers. Give them more memory.") from None


def _same(value: Result) -> Result:
    return value
