"""Names, reads and writes the files of a folder of parts."""

import contextlib
import json
import os
import re
import time
from collections.abc import Iterable, Iterator
from typing import Any

import filelock

from trafficfsl.errors import TrafficError
from trafficfsl.extract.parts.footer import LEDGER_KEY
from trafficfsl.storage import TEMPORARY_SUFFIX, Location, discard
from trafficfsl.table.parquet import open_parquet, stored_metadata

NUMBERED = re.compile(r"part-(\d+)-")
LOCK_NAME = ".lock"
ABANDONED_SECONDS = 24 * 3600  # on an object store, a younger temporary may be another run's


def part_names(folder: Location) -> list[str]:
    visible = (name for name in folder.names() if not name.startswith((".", "_")))
    return [name for name in visible if name.endswith(".parquet")]


def new_part_names(existing: Iterable[str]) -> Iterator[str]:
    """Yield names that sort after the others, and that no other run will choose."""
    number = max((int(match[1]) for name in existing if (match := NUMBERED.match(name))), default=0)
    while True:
        number += 1
        yield f"part-{number:07}-{os.urandom(4).hex()}.parquet"


def read_ledger(part: Location) -> dict[str, Any] | None:
    """Return the footer's JSON, or None if another run on the same store has removed the part."""
    try:
        with open_parquet(part) as file:
            return ledger_in(file)
    except (TrafficError, FileNotFoundError, KeyError, ValueError):
        if not part.exists():
            return None
        raise TrafficError(
            f"{part} is damaged, or is no part that extract wrote. Move it away."
        ) from None


def ledger_in(file: Any) -> dict[str, Any]:
    return dict(json.loads(stored_metadata(file)[LEDGER_KEY]))


@contextlib.contextmanager
def exclusive(folder: Location) -> Iterator[None]:
    """Keep other runs out of a local folder, and leave no temporary file behind.

    The lock ends with the process, however that ends.
    """
    if not folder.is_local:
        yield
        _remove_temporaries(folder)
        return
    os.makedirs(folder.path, exist_ok=True)
    try:
        lock = filelock.FileLock(folder.child(LOCK_NAME).path).acquire(blocking=False)
    except filelock.Timeout:
        raise TrafficError(f"Another run is writing to {folder}. Wait for it to end.") from None
    with lock:
        _remove_temporaries(folder)
        yield


def _remove_temporaries(folder: Location) -> None:
    for name in folder.names():
        if name.startswith(".part-") and name.endswith(TEMPORARY_SUFFIX):
            temporary = folder.child(name)
            age = time.time() - (temporary.info().mtime_ns or 0) / 1e9
            if folder.is_local or age > ABANDONED_SECONDS:
                discard(temporary)
