"""The files that a run was given, and what it has learned of them."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum

from trafficfsl.extract.labels import Labelling
from trafficfsl.extract.parts.content import CaptureContent
from trafficfsl.extract.parts.digesting import content_of
from trafficfsl.extract.parts.footer import Sighting, stand_in
from trafficfsl.extract.reading.sources import COMPRESSION_SUFFIX, CaptureFile, Labels

# From a capture's suffix on, or else a number and a compression; and what `free_name` adds.
ROTATION = re.compile(
    rf"(?i)(\.(pcapng|pcap|cap|ntar)(?![a-z])[^/]*|(\.\d+)?{COMPRESSION_SUFFIX}(#\d+)?)$"
)


@dataclass(eq=False)
class InputFile:
    source: CaptureFile
    labels: Labels
    place: str
    home: str  # as in `Sighting`
    labelled_by: str | None  # likewise
    is_read: bool = False  # by this run
    content: CaptureContent | None = None  # once it is read, if it is a capture
    has_failed: bool = False
    is_stored: bool = False  # this run has kept rows of it

    @classmethod
    def of(cls, source: CaptureFile, labelling: Labelling) -> "InputFile":
        labels = labelling.of(source)
        path = source.location.path if source.location else source.name
        home = path if labelling.reads_file_names else os.path.dirname(path)
        labelled_by = source.name if labelling.rules else labels[0]
        return cls(source, labels, stand_in(path), stand_in(home), labelled_by)

    def sighting(self, frames: int) -> Sighting:
        return Sighting(*self._size_and_times, frames, self.home, self.labelled_by)

    @property
    def _size_and_times(self) -> tuple[int, int, int]:
        return self.source.size, self.source.modified, self.source.changed

    def is_as(self, sighting: Sighting) -> bool:
        return self._size_and_times == (sighting.size, sighting.modified, sighting.changed)


def without_rotation(name: str) -> str:
    return ROTATION.sub("", name, count=1)


class Sameness(Enum):
    DIFFERENT = 0
    PRESUMED = 1  # the marks agree, and there is no file in which to check the frames after them
    CERTAIN = 2


class Comparer:
    """Tells whether the shorter of two contents is the beginning of the longer."""

    def __init__(self) -> None:
        self._sources: dict[CaptureContent, CaptureFile] = {}
        self._beginnings: dict[tuple[CaptureContent, int], CaptureContent] = {}

    def can_read(self, content: CaptureContent, source: CaptureFile) -> None:
        self._sources[content] = source

    def sameness(self, one: CaptureContent, other: CaptureContent) -> Sameness:
        shorter, longer = sorted((one, other))
        if not shorter.may_begin(longer):
            return Sameness.DIFFERENT
        if shorter == longer:
            return Sameness.CERTAIN
        if longer not in self._sources:
            return Sameness.PRESUMED
        key = (longer, shorter.frames)
        if key not in self._beginnings:
            self._beginnings[key] = content_of(self._sources[longer], shorter.frames)
        beginning = self._beginnings[key]
        if (beginning.frames, beginning.marks) != (shorter.frames, shorter.marks):
            return Sameness.PRESUMED  # the file has been overwritten since
        return Sameness.CERTAIN if beginning == shorter else Sameness.DIFFERENT

    def is_like_any(self, content: CaptureContent, others: Iterable[CaptureContent]) -> bool:
        return any(self.sameness(content, other) != Sameness.DIFFERENT for other in others)
