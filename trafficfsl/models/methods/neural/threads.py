"""Keeps torch's threads from spinning on cores that other programs need.

Between operations, OpenMP's threads spin for some milliseconds before they sleep. Alone, that is
fastest. On a shared machine each operation waits for a thread whose core a spinning one holds, and
training takes ten times as long. The variables that shorten the spin are read only as torch is
imported, which may have happened before this package was.
"""

import contextlib
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import torch

from trafficfsl.threads import usable_cores

OWN_THREADS = Path("/proc/self/task")
LOOK_EVERY_SECONDS = 0.1
CROWDED_FROM = 0.25  # seconds that the threads, together, wait for a core in one second
PARALLEL_VALUES = 1 << 17  # torch shares an operation on this many among its threads


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """Run torch on one thread, for operations too small to gain from more."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextlib.contextmanager
def sharing_cores() -> Iterator[None]:
    """Let torch's threads sleep between operations for as long as they have to wait for cores.

    Their number stays as it is, so the results do not depend on the machine's load.
    """
    if torch.get_num_threads() == 1 or not OWN_THREADS.exists():
        yield
        return
    done = threading.Event()
    watcher = threading.Thread(target=_watch, args=(done, torch.get_num_threads()), daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()


def _watch(done: threading.Event, team_size: int) -> None:
    while not done.is_set():
        if _is_crowded(done):
            with without_spinning(team_size):
                while _is_crowded(done):
                    pass


def _is_crowded(done: threading.Event) -> bool:
    """Watch the threads for a moment, or until `done`."""
    started = time.monotonic_ns()
    before = _nanoseconds_waited()
    if done.wait(LOOK_EVERY_SECONDS):
        return False
    after = _nanoseconds_waited()
    waited = sum(after[thread] - before[thread] for thread in after.keys() & before.keys())
    return waited > CROWDED_FROM * (time.monotonic_ns() - started)


def _nanoseconds_waited() -> dict[str, int]:
    """Return how long each thread has been ready to run but without a core, as Linux counts it."""
    waited = {}
    for thread in OWN_THREADS.iterdir():
        with contextlib.suppress(OSError):  # it has just ended
            _, waiting, _ = (thread / "schedstat").read_text().split()
            waited[thread.name] = int(waiting)
    return waited


@contextlib.contextmanager
def without_spinning(team_size: int) -> Iterator[None]:
    """Keep idle teams of OpenMP threads, so that there are more of them than cores.

    libgomp then spins 100 times instead of 300,000: see GOMP_SPINCOUNT in its manual.
    """
    released = threading.Event()

    def keep_team() -> None:
        torch.ones(PARALLEL_VALUES).sum()  # a thread's team lasts as long as it does
        released.wait()

    team_count = max((usable_cores() - 1) // (team_size - 1), 1)
    keepers = [threading.Thread(target=keep_team, daemon=True) for _ in range(team_count)]
    for keeper in keepers:
        keeper.start()
    try:
        yield
    finally:
        released.set()
        for keeper in keepers:
            keeper.join()
