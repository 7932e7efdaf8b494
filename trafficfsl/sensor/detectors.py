"""The models of a sensor, which follow their files."""

import dataclasses
import hashlib
import logging
import os
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from trafficfsl.errors import TrafficError, UsageError
from trafficfsl.models.data.requirements import conflicts_between
from trafficfsl.models.model import Model, load_model
from trafficfsl.models.state import ModelState
from trafficfsl.storage import PathLike, locate, shown
from trafficfsl.table.settings import Settings
from trafficfsl.threads import in_threads

log = logging.getLogger(__name__)
CHECKSUM_DIGITS = 16

reload_models = threading.Event()  # once set, every file is read again, changed or not


@dataclass(frozen=True)
class Detector:
    name: str  # its file's, and no other detector's
    state: ModelState
    version: str | None = None  # its file's checksum
    path: PathLike | None = None
    stamp: Any = None  # of its file, when that was last tried


def open_detectors(models: Sequence[Model | PathLike]) -> list[Detector]:
    if not models:
        raise UsageError("Name at least one model.")
    paths = [shown(model) for model in models if not isinstance(model, Model)]
    if len({*paths}) < len(paths):
        raise UsageError(f"The model {max(paths, key=paths.count)} is given twice.")
    file_names = list(map(os.path.basename, paths))

    def opened(numbered: tuple[int, Model | PathLike]) -> Detector:
        number, model = numbered
        if isinstance(model, Model):
            return Detector(f"model {number}", model.state)
        name = os.path.basename(shown(model))
        return _opened(name if file_names.count(name) == 1 else shown(model), model)

    return in_threads(opened, list(enumerate(models, 1)))


def shared_settings(detectors: Sequence[Detector]) -> Settings:
    """Return the settings by which one meter serves them all."""
    options = [each.state.settings.extraction_options() for each in detectors]
    chosen = max(options, key=len)  # a model of an import does not say all
    chosen["packets"] = max(each["packets"] for each in options)
    chosen["tunnel_ports"] = [port for each in options for port in each["tunnel_ports"]]
    settings = Settings(**chosen)
    for detector in detectors:
        _check_suits(detector, settings)
    return settings


def renewed(detector: Detector, settings: Settings, is_forced: bool) -> Detector:
    """Return the detector as its file has it now or, if that is broken, as it was."""
    if detector.path is None:
        return detector
    stamp = _stamp_of(detector.path)
    if stamp == detector.stamp and not is_forced:
        return detector
    try:
        new = _opened(detector.name, detector.path)
        _check_suits(new, settings)
    except (TrafficError, OSError) as error:
        log.error(f"Error: {error} The earlier {detector.name} goes on running.")
        return dataclasses.replace(detector, stamp=stamp)
    if new.version != detector.version:
        log.info(f"Loaded {new.name}, version {new.version}.")
    return new


def _opened(name: str, path: PathLike) -> Detector:
    stamp = _stamp_of(path)  # first, so that a change from here on is noticed
    state = load_model(path).state
    version = hashlib.sha256(locate(path).read()).hexdigest()[:CHECKSUM_DIGITS]
    return Detector(name, state, version, path, stamp)


def _stamp_of(path: PathLike) -> Any:
    """An object store is asked only when a reload is forced."""
    try:
        status = os.stat(os.path.expanduser(path))
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _check_suits(detector: Detector, settings: Settings) -> None:
    own = detector.state.settings
    conflicts = conflicts_between(settings, own)
    if own.packets > settings.packets:
        conflicts.append(f"packets {settings.packets}, not {own.packets}")
    if conflicts:
        raise TrafficError(
            f"{detector.name} needs other flows than this sensor makes, which have "
            f"{'; '.join(conflicts)}. Give it a sensor of its own."
        )
