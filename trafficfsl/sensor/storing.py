"""What outlasts a sensor's process: its checkpoint, and the events that it has written.

A checkpoint says how long the file of events was. After a crash the sensor reads again from the
checkpoint, and leaves out the events that the file has gained since.
"""

import contextlib
import json
import logging
import os
import pickle
import stat
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import filelock

from trafficfsl.errors import TrafficError, UsageError, WriteError
from trafficfsl.sensor.events import Event, as_line, event_key
from trafficfsl.storage import TEMPORARY_SUFFIX, PathLike, locate, whole_or_nothing, write_error

log = logging.getLogger(__name__)
CHECKPOINT_NAME = "checkpoint"
GIVEN_NAME = "given.jsonl"
FORMAT_VERSION = 1
EVENT_START = b'{"@timestamp"'
MOST_AWAITED = 100_000
LONGEST_EVENT_BYTES = 64 << 20


class Saved(NamedTuple):
    progress: Any = None  # of the feed
    log: Any = None  # as `EventLog.mark` gave it
    stages: dict[str, Any] | None = None  # None if they do not suit this process


class StateFolder:
    """The checkpoint is a line of JSON, which every version reads, and then pickled objects."""

    def __init__(self, path: PathLike) -> None:
        self.path = _local(path, "The state")
        self._checkpoint = self.path / CHECKPOINT_NAME

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        if self.path.exists() and not self.path.is_dir():
            raise UsageError(f"The state, {self.path}, must be a folder.")
        self.path.mkdir(0o700, parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.path / ".lock").acquire(blocking=False)
        except filelock.Timeout:
            raise TrafficError(f"Another sensor uses {self.path}. Give each its own.") from None
        with lock:
            for unfinished in self.path.glob(f".{CHECKPOINT_NAME}.*{TEMPORARY_SUFFIX}"):
                unfinished.unlink()
            yield

    def load(self, layout: str) -> Saved:
        if not self._checkpoint.exists():
            return Saved()
        with self._checkpoint.open("rb") as file:
            self._check_is_own(os.fstat(file.fileno()))
            header, content = file.readline(), file.read()
        try:
            facts = json.loads(header)
            saved = Saved(facts["progress"], facts["log"])
            is_whole = facts["checksum"] == zlib.crc32(content)
        except (ValueError, KeyError, TypeError):
            raise TrafficError(
                f"{self._checkpoint} is damaged, or is no sensor's. Remove it to start afresh."
            ) from None
        if is_whole and facts["layout"] == layout:
            return saved._replace(stages=pickle.loads(content))
        cause = "is of another version or other extraction settings" if is_whole else "is damaged"
        log.warning(
            f"Warning: {self._checkpoint} {cause}. Reading goes on where it stopped, but the open "
            "flows and activities, and the known machines, are forgotten."
        )
        return saved

    def save(self, saved: Saved, layout: str) -> None:
        content = pickle.dumps(saved.stages, pickle.HIGHEST_PROTOCOL)
        facts = {
            "format_version": FORMAT_VERSION,
            "layout": layout,
            "checksum": zlib.crc32(content),
        }
        header = json.dumps(facts | {"progress": saved.progress, "log": saved.log})
        umask = os.umask(0o077)  # it holds packets
        try:
            with _naming_the_cure(self._checkpoint), whole_or_nothing(self._checkpoint) as file:
                file.write(f"{header}\n".encode())
                file.write(content)
        finally:
            os.umask(umask)

    def _check_is_own(self, status: os.stat_result) -> None:
        """Unpickling runs code, so nobody else may have been able to write the file."""
        if not hasattr(os, "geteuid"):
            return
        if status.st_uid != os.geteuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            raise TrafficError(
                f"{self._checkpoint} belongs to another user, or others may write to it. Run as "
                "its owner or, if you trust it, make it yours with chown and chmod 600."
            )


class EventLog:
    """A file of events that is only added to, and that logrotate may move or empty."""

    def __init__(self, path: PathLike, mark: Any = None) -> None:
        self.path = _local(path, "The output")
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._awaited: dict[str, None] = {}  # the keys of the events that are not to be repeated
        with self.path.open("a+b") as file:
            file.seek(0)
            if not EVENT_START.startswith(file.read(len(EVENT_START)).strip(b"\0")):
                raise TrafficError(
                    f"{path} holds something other than events. Choose another name."
                )
            self._resume(file, mark)

    def _resume(self, file: Any, mark: Any) -> None:
        status = os.fstat(file.fileno())
        end = 0 if mark else max(status.st_size - LONGEST_EVENT_BYTES, 0)
        if mark:
            self._awaited = dict.fromkeys(mark["awaited"])
            if mark["inode"] == status.st_ino and mark["size"] <= status.st_size:
                end = mark["size"]
        file.seek(end)
        for line in file:
            if not line.endswith(b"\n"):
                file.truncate(end)  # as a crash or a full disk left it
                break
            end += len(line)
            if mark:
                with contextlib.suppress(ValueError, KeyError, TypeError):
                    self._awaited[event_key(json.loads(line))] = None

    def unwritten(self, events: Iterable[Event]) -> list[Event]:
        if not self._awaited:
            return list(events)
        return [event for event in events if self._awaited.pop(event_key(event), True)]

    def write(self, events: Iterable[Event]) -> None:
        with _naming_the_cure(self.path), self.path.open("ab") as file:
            file.write("".join(map(as_line, events)).encode())

    def mark(self) -> dict[str, Any]:
        """Put the events on the disk, and return what a checkpoint keeps of the file."""
        with _naming_the_cure(self.path), self.path.open("ab") as file:
            os.fsync(file.fileno())
            status = os.fstat(file.fileno())
        awaited = list(self._awaited)[-MOST_AWAITED:]
        return {"inode": status.st_ino, "size": status.st_size, "awaited": awaited}


class GivenLog(EventLog):
    """Stands in for the file of events where those go to a program, which cannot be asked."""

    def write(self, events: Iterable[Event]) -> None:
        kept = ("@timestamp", "event", "rule")
        super().write({name: event[name] for name in kept if name in event} for event in events)

    def mark(self) -> dict[str, Any]:
        """Once a checkpoint has this, the file may be removed."""
        return super().mark() | {"size": 0}


def _local(path: PathLike, what: str) -> Path:
    if not (location := locate(path)).is_local:
        raise UsageError(f"{what} of a sensor must be on this machine, not {location}.")
    return Path(location.path)


@contextlib.contextmanager
def _naming_the_cure(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        named = error if isinstance(error, WriteError) else write_error(path, error)
        raise TrafficError(
            f"{named} Once it can be written, start again: with --state, no event is lost."
        ) from None
