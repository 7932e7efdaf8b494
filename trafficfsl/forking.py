"""Turns the silent hang of a forked process into an error.

Polars' threads do not survive a fork, and a child whose parent had started them waits for them
for ever. Forking is what `multiprocessing` does by default on Linux, up to Python 3.13.
"""

import contextlib
import os
import re
import sys

from trafficfsl.errors import TrafficError

THREADS = "/proc/self/task"
POLARS_THREAD = re.compile(r"polars-\d|async-executor|tokio-")

_parent_had_polars_threads = False
_is_stranded = False


def check_not_forked() -> None:
    if _is_stranded:
        raise TrafficError(
            "This process was forked from one that had used Polars, which would hang here. "
            'Start the workers with multiprocessing.get_context("spawn").'
        )


def _before_fork() -> None:
    global _parent_had_polars_threads
    _parent_had_polars_threads = "polars" in sys.modules and _has_polars_threads()


def _in_child() -> None:
    global _is_stranded
    _is_stranded = _is_stranded or _parent_had_polars_threads


def _has_polars_threads() -> bool:
    # Only Linux tells, and only there is forking the default.
    for thread in os.listdir(THREADS) if os.path.isdir(THREADS) else ():
        with contextlib.suppress(OSError), open(f"{THREADS}/{thread}/comm") as name:
            if POLARS_THREAD.match(name.read()):
                return True
    return False


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)
