"""Brings the parts of older formats up to date. Nothing else knows what they looked like."""

import collections
import dataclasses
from collections.abc import Iterator, Mapping, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from trafficfsl.errors import TrafficError
from trafficfsl.extract.parts.content import CaptureContent
from trafficfsl.extract.parts.footer import FolderSettings, Footer, StoredCapture, StoredPiece
from trafficfsl.extract.parts.input_files import InputFile
from trafficfsl.extract.parts.migration.recognising import Json, recognise
from trafficfsl.extract.parts.part_files import ledger_in
from trafficfsl.extract.plan import Plan
from trafficfsl.table.parquet import batches_in
from trafficfsl.table.settings import FORMAT_VERSION, Settings


def _version(ledger: Json) -> int:
    version = int(ledger.get("format_version", 1))
    if version > FORMAT_VERSION:
        raise TrafficError(
            f"The folder has format version {version}, and this trafficfsl reads up to "
            f"{FORMAT_VERSION}. Upgrade trafficfsl: a newer one wrote it."
        )
    return version


def footer_of(ledger: Json, plan: Plan) -> Footer:
    if _version(ledger) > 1:  # only the rows have changed since
        return Footer.from_json(ledger)
    settings = _settings(FolderSettings(**ledger["recipe"]), plan)
    return Footer(settings, [_capture(entry, settings) for entry in ledger["entries"]])


def batches_of(part: pq.ParquetFile, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    if _version(ledger_in(part)) == FORMAT_VERSION:
        yield from batches_in(part)
        return
    from trafficfsl.table.migration import migrated  # only this needs Polars
    from trafficfsl.table.reading import to_frame

    for batch in batches_in(part):
        yield from migrated(to_frame(batch)).to_arrow().cast(schema).to_batches()


def bring_up_to_date(
    ledgers: Mapping[str, Json], footers: Mapping[str, Footer], files: Sequence[InputFile]
) -> set[str]:
    """Change the footers in place, and return the names of the parts that must be written anew."""
    old = {name for name, ledger in ledgers.items() if _version(ledger) < FORMAT_VERSION}
    _drop_superseded({name: ledgers[name] for name in old if _version(ledgers[name]) == 1}, footers)
    pieces = {
        piece: name
        for name, footer in footers.items()
        for capture in footer.captures
        for piece in capture.pieces
    }
    is_joined = any(footer.settings.join for footer in footers.values())
    recognised = recognise(list(pieces), files, is_joined)
    return old | {pieces[piece] for piece in recognised}


def _settings(old: FolderSettings, plan: Plan) -> FolderSettings:
    """What format 1 had no option for is as this run has it."""
    settings = dataclasses.replace(
        Settings.from_json(old.settings),
        duplicates=plan.settings.duplicates,
        tunnel_ports=plan.settings.tunnel_ports,
    )
    labels = old.labels
    if rules := plan.labelling.rules:
        from trafficfsl.extract.parts.migration.rules import description_of  # imports Polars

        if labels == description_of(rules):
            labels = str(plan.labelling)
    return FolderSettings(settings.to_json(), labels, old.join)


def _capture(entry: Json, settings: FolderSettings) -> StoredCapture:
    frames = sum(entry["frames"].values())
    notes = {"label": entry["labels"][0], "is_alone": len(entry["pieces"]) == 1}
    notes["is_labelled_by_path"] = settings.labels != "by --label"
    pieces = [
        StoredPiece(CaptureContent(frames), migration_note=old | notes) for old in entry["pieces"]
    ]
    return StoredCapture(entry["capture"], tuple(entry["labels"]), pieces, entry["frames"])


def _drop_superseded(ledgers: Mapping[str, Json], footers: Mapping[str, Footer]) -> None:
    """A killed run could leave a capture in two parts. An empty file had an entry too."""
    rivals = collections.defaultdict(list)
    for name, ledger in ledgers.items():
        for entry in ledger["entries"]:
            rank = (sum(entry["frames"].values()), entry["version"], name)
            rivals[entry["capture"], entry["origin"]].append(rank)
    for name, ledger in ledgers.items():
        captures = footers[name].captures
        captures[:] = [
            capture
            for capture, entry in zip(captures, ledger["entries"])
            if max(rivals[entry["capture"], entry["origin"]])[-1] == name
            and (capture.frames or not capture.pieces)
        ]
