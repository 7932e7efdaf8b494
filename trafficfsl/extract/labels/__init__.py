"""Where flows get their labels: from a name, their file's path, their own columns, or rules."""

import hashlib
import os
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pyarrow as pa

from trafficfsl.errors import UsageError, suggest
from trafficfsl.extract.labels.iscx import ISCX_COLUMNS, iscx_labels
from trafficfsl.extract.reading.sources import (
    CAPTURE_SUFFIX,
    COMPRESSION_SUFFIX,
    CaptureFile,
    Labels,
)
from trafficfsl.storage import PathLike, locate
from trafficfsl.table.schema import SCHEMA

if TYPE_CHECKING:
    from trafficfsl.extract.labels.rules import Rules

# These go by what each flow says of itself, so they label tables too. Each with what it needs.
OWN_SCHEMES = {
    "process": "Record with PCAPdroid's extensions, macOS's `tcpdump -i pktap`, or ptcpdump.",
    "domain": "That takes a whole ClientHello, HTTP request or DNS answer in the capture.",
}
SCHEMES = ("folder", "filename", "iscx", "none", *OWN_SCHEMES)


@dataclass(frozen=True)
class Labelling:
    scheme: str = "folder"  # one of SCHEMES, "name" or "rules"
    name: str | None = None
    rules: "Rules | None" = None

    @classmethod
    def choose(cls, label: str | None, labels: PathLike | None) -> "Labelling":
        if label is not None:
            if labels is not None:
                raise UsageError("Give either one label or a labelling scheme, not both.")
            if not label.strip():
                raise UsageError("The label is empty. Give the class a name.")
            return cls("name", label)
        scheme = "folder" if labels is None else os.fspath(labels)
        if scheme in OWN_SCHEMES:
            from trafficfsl.extract.labels.rules import OwnLabels  # slow to import

            return cls(scheme, rules=OwnLabels(scheme=scheme))
        if scheme in SCHEMES:
            return cls(scheme)
        if not (location := locate(scheme)).exists():
            raise UsageError(
                f"{location} is neither a labelling scheme nor a rules file. "
                + suggest(scheme, SCHEMES)
            )
        from trafficfsl.extract.labels.rules_file import read_rules  # slow to import

        return cls("rules", rules=read_rules(location))

    def __str__(self) -> str:
        """Describe the scheme, so that two that label alike read alike."""
        if self.rules is None or self.scheme in OWN_SCHEMES:
            return "by --label" if self.scheme == "name" else self.scheme
        meaning = repr([(rule.label, rule.conditions) for rule in self.rules.rules])
        return f"by rules {hashlib.sha256(meaning.encode()).hexdigest()[:8]}"

    @property
    def reads_file_names(self) -> bool:
        return (
            "capture" in self.rules.columns if self.rules else self.scheme in ("filename", "iscx")
        )

    @property
    def columns(self) -> tuple[str, ...]:
        return ISCX_COLUMNS if self.scheme == "iscx" else ("label",)

    @property
    def schema(self) -> pa.Schema:
        return pa.schema([*SCHEMA, *((name, pa.string()) for name in self.columns[1:])])

    def of(self, source: CaptureFile) -> Labels:
        """Return the values of `columns` that follow from a file's path."""
        if self.scheme == "folder":
            folder, slash, _ = source.below.partition("/")
            return (folder if slash else None,)
        if self.scheme == "filename":
            return (_stem(source.below),)
        if self.scheme == "iscx":
            return iscx_labels(_stem(source.below), os.path.basename(os.path.dirname(str(source))))
        return (self.name,)


def _stem(path: str) -> str:
    name = os.path.basename(path)
    stem, found = CAPTURE_SUFFIX.subn("", name)
    return stem if found else re.sub(rf"(\.[A-Za-z]\w*?)?{COMPRESSION_SUFFIX}$", "", name, count=1)
