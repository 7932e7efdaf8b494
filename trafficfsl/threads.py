"""Runs generators ahead of their consumer, in order and in bounded memory."""

import collections
import contextlib
import os
import queue
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
_END = object()
BUSY = "trafficfsl-busy"
MANY_TURNS = 4


def usable_cores() -> int:
    """Return the number of cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_threads(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Return the result of `work` on each item, with as many at once as there are cores."""
    # Where there are items for many turns, the cores are busy without further threads within.
    if len(items) <= 1 or threading.current_thread().name.startswith(BUSY):
        return [work(item) for item in items]
    name = BUSY if len(items) >= MANY_TURNS * usable_cores() else ""
    with ThreadPoolExecutor(usable_cores(), name) as pool:
        return list(pool.map(work, items))


class Prefetcher(Generic[Item]):
    """Produces the items of an iterable in a thread, at most `depth` before they are taken."""

    def __init__(self, items: Iterable[Item], depth: int, patient: bool = True) -> None:
        """`patient` says whether `close` waits for the producer; one reading a pipe may hang."""
        self._queue: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._room = threading.Semaphore(depth)
        self._closed = False
        self._patient = patient
        self._thread = threading.Thread(target=self._produce, args=(iter(items),), daemon=True)
        self._thread.start()

    def _produce(self, items: Iterator[Item]) -> None:
        try:
            for item in items:
                self._queue.put(item)
                self._room.acquire()
                if self._closed:
                    break
            self._queue.put(_END)
        except BaseException as error:
            self._queue.put(error)
        finally:
            if isinstance(items, Generator):
                items.close()

    def take(self, timeout: float | None = None) -> Item:
        """Return the next item. Raises `StopIteration` at the end, `queue.Empty` on time-out."""
        item: Item = self._queue.get(timeout=timeout)
        if item is _END:
            raise StopIteration
        if isinstance(item, BaseException):
            raise item
        self._room.release()
        return item

    def __iter__(self) -> Iterator[Item]:
        with contextlib.closing(self), contextlib.suppress(StopIteration):
            while True:
                yield self.take()

    def close(self) -> None:
        self._closed = True
        self._room.release()
        if self._patient:
            self._thread.join(timeout=5)


def run_ahead(lanes: Iterable[Iterable[Item]], width: int, depth: int) -> Iterator[Iterable[Item]]:
    """Yield each of `lanes`, with `width` of them running at once."""
    running: collections.deque[Prefetcher[Item]] = collections.deque()
    try:
        for lane in lanes:
            running.append(Prefetcher(lane, depth))
            if len(running) == width:
                yield running.popleft()
        while running:
            yield running.popleft()
    finally:
        for prefetcher in running:
            prefetcher.close()


def chain_ahead(lanes: Iterable[Iterable[Item]], width: int, depth: int) -> Iterator[Item]:
    for lane in run_ahead(lanes, width, depth):
        yield from lane
