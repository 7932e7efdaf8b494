"""Runs tasks on a Dask cluster."""

import collections
import contextlib
import logging
import pkgutil
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from typing import Any, TypeVar

from trafficfsl.errors import TrafficError
from trafficfsl.storage import shown

Result = TypeVar("Result")
log = logging.getLogger(__name__)
VERSION = "trafficfsl:__version__"
CONNECT_SECONDS = 10
POLL_SECONDS = 2
PATIENCE_SETTING = "distributed.scheduler.no-workers-timeout"
PATIENCE = "20s"  # for the first worker, where that setting is not made
TASKS_PER_THREAD = 2  # in flight; results wait on the workers until their turn


def map_on_cluster(
    address: str, function: Callable[..., Result], items: Iterable[Any], *shared: Any
) -> Iterator[Result]:
    """Yield `function(item, *shared)` for each item, in order. Dask reruns what a worker loses."""
    with _connected(address) as cluster:
        # Held as a task's result, unlike scattered data, these outlive the worker that has them.
        held = [cluster.submit(_same, value) for value in shared]
        running: collections.deque[Any] = collections.deque()
        for item in items:
            running.append(cluster.submit(function, item, *held))
            while len(running) > TASKS_PER_THREAD * max(cluster.threads(), 1):
                yield cluster.result(running.popleft())
        while running:
            yield cluster.result(running.popleft())


def _same(value: Result) -> Result:
    return value


@contextlib.contextmanager
def _connected(address: str) -> Iterator["_Cluster"]:
    try:
        from distributed import Client
    except ImportError:
        raise TrafficError(
            "--scheduler needs Dask. Install trafficfsl's 'cluster' extra."
        ) from None
    with _without_dask_logs():
        try:
            client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError):
            raise TrafficError(f"No Dask scheduler answers at {shown(address)}.") from None
        try:
            cluster = _Cluster(client, shown(address))
            cluster.check_package()
            yield cluster
        finally:
            with contextlib.suppress(OSError, CancelledError):
                client.close(timeout=CONNECT_SECONDS)


@contextlib.contextmanager
def _without_dask_logs() -> Iterator[None]:
    """Dask's client logs pages of tracebacks about what `_Cluster` says in a line."""
    logger = logging.getLogger("distributed")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)


class _Cluster:
    """A client whose failures name their cause."""

    def __init__(self, client: Any, address: str) -> None:
        self._client = client
        self._name = f"The Dask scheduler at {address}"
        self._connected_at = time.monotonic()
        self._has_had_workers = False
        self._has_said_it_waits = False

    def check_package(self) -> None:
        """A scheduler unpacks each task, so it needs trafficfsl as much as a worker does."""
        own = pkgutil.resolve_name(VERSION)
        try:
            with self._while_connected():
                versions = {self._client.run_on_scheduler(pkgutil.resolve_name, VERSION)}
                on_workers = self._client.run(pkgutil.resolve_name, VERSION, on_error="return")
        except ImportError:
            raise TrafficError(f"{self._name} lacks trafficfsl. Install {own} there.") from None
        for worker, found in on_workers.items():
            if isinstance(found, ImportError):
                raise TrafficError(f"The worker at {worker} lacks trafficfsl. Install {own} there.")
            versions.add(found if isinstance(found, str) else own)
        for other in versions - {own}:
            raise TrafficError(
                f"{self._name}, or a worker of it, has trafficfsl {other}. Install {own} there."
            )

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Any:
        with self._while_connected():
            return self._client.submit(function, *arguments, pure=False)

    def threads(self) -> int:
        with self._while_connected():
            count = int(sum(self._client.nthreads().values()))
        self._has_had_workers |= count > 0
        return count

    def result(self, future: Any) -> Any:
        from distributed import KilledWorker

        while not future.done():
            with self._while_connected(), contextlib.suppress(TimeoutError):
                future.exception(timeout=POLL_SECONDS)  # waits, and fetches no result
            if not future.done() and not self.threads():
                self._mind_no_workers()
        try:
            # A task's own OSError, such as a full disk, is not about the connection.
            with contextlib.nullcontext() if future.status == "error" else self._while_connected():
                return future.result()
        except KilledWorker:
            raise TrafficError("One task ended several workers. Give them more memory.") from None
        except ImportError as error:
            raise TrafficError(f"A worker lacks a package: {error}. Install it there.") from None

    def _mind_no_workers(self) -> None:
        """Give up on a cluster that never had workers. Work that has begun is worth waiting for."""
        from dask import config
        from dask.utils import parse_timedelta

        patience = parse_timedelta(config.get(PATIENCE_SETTING, None) or PATIENCE)
        if self._has_had_workers:
            if not self._has_said_it_waits:
                log.warning(f"{self._name} has lost all its workers. Waiting for new ones.")
            self._has_said_it_waits = True
        elif time.monotonic() - self._connected_at > patience:
            raise TrafficError(
                f"{self._name} has no workers. Start some or, to wait longer for them, set "
                "DASK_DISTRIBUTED__SCHEDULER__NO_WORKERS_TIMEOUT=1h."
            )

    @contextlib.contextmanager
    def _while_connected(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Dask has many ways to say it
            is_lost = isinstance(error, OSError | CancelledError)
            if is_lost or self._client.status != "running":
                raise TrafficError(f"{self._name} was lost. Run again once it is back.") from None
            raise
