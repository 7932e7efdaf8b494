"""What a reading of a capture held, in a form that tells whether another is its beginning."""

import bisect
from typing import Generic, NamedTuple, TypeVar

Value = TypeVar("Value")
FIRST_MARK_BYTES = 8  # longer, since it alone keeps most captures apart
MARK_BYTES = 4


class CaptureContent(NamedTuple):
    frames: int
    digest: int = 0  # of all the frames
    latest: int = 0  # the greatest time among them
    marks: bytes = b""  # the digest so far, after the first frame and after each further eighth

    def may_begin(self, other: "CaptureContent") -> bool:
        """Tell whether `other` starts with these frames, as far as the marks reach."""
        if not self.marks or not other.marks.startswith(self.marks):
            return False
        if self.frames == other.frames:
            return self.digest == other.digest
        return self.frames < other.frames and self.latest <= other.latest


class ContentIndex(Generic[Value]):
    """Finds the contents that may begin a given one, or go on from it."""

    def __init__(self) -> None:
        self._values: dict[bytes, list[Value]] = {}
        self._by_first_mark: dict[bytes, list[bytes]] = {}  # the keys of `_values`, sorted

    def add(self, content: CaptureContent, value: Value) -> None:
        if content.marks not in self._values:
            kin = self._by_first_mark.setdefault(content.marks[:FIRST_MARK_BYTES], [])
            bisect.insort(kin, content.marks)
        self._values.setdefault(content.marks, []).append(value)

    def remove(self, content: CaptureContent, value: Value) -> None:
        self._values[content.marks].remove(value)

    def near(self, content: CaptureContent) -> list[Value]:
        marks = content.marks
        kin = self._by_first_mark.get(marks[:FIRST_MARK_BYTES])
        if not marks or not kin:
            return []
        found: list[Value] = []
        at = bisect.bisect_left(kin, marks)
        for length in range(FIRST_MARK_BYTES, len(marks), MARK_BYTES) if at else ():
            found += self._values.get(marks[:length], ())
        while at < len(kin) and kin[at].startswith(marks):
            found += self._values[kin[at]]
            at += 1
        return found
