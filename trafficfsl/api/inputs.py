"""Flow tables, captures and frames as one stream of flows, for the calls that take any of them."""

import collections
import itertools
import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import polars as pl

from trafficfsl import progress
from trafficfsl.errors import UsageError
from trafficfsl.extract.output import check_something_read
from trafficfsl.extract.plan import Plan, plan_extraction
from trafficfsl.extract.report import Report
from trafficfsl.models.intake import as_frame
from trafficfsl.models.options import Options
from trafficfsl.storage import Location, PathLike, shown
from trafficfsl.table.reading import (
    frames_of,
    matching,
    open_parquet,
    settings_in,
    table_files,
    to_frame,
)
from trafficfsl.table.sampling import sample_classes
from trafficfsl.table.settings import Settings


def as_list(inputs: Any) -> list[Any]:
    is_one = isinstance(inputs, str | os.PathLike) or hasattr(inputs, "payload")  # a Scapy packet
    if not is_one and not hasattr(inputs, "__iter__") and not hasattr(inputs, "__getitem__"):
        raise UsageError(f"Expected a path or a list of paths, not {type(inputs).__name__}.")
    return [inputs] if is_one else list(inputs)


@dataclass
class Table:
    name: str
    files: list[Location]
    prefixed: bool = False  # with its name, to keep its captures apart from another input's

    def frames(
        self, columns: Collection[str] | None = None, where: str | None = None
    ) -> Iterator[pl.DataFrame]:
        for frame in frames_of(self.files, columns, where):
            if self.prefixed and "capture" in frame.columns:
                frame = frame.with_columns(capture=pl.lit(f"{self.name}/") + pl.col("capture"))
            yield frame

    def captures(self) -> set[str]:
        columns = (frame.get_column("capture", default=None) for frame in self.frames(["capture"]))
        return {name for column in columns if column is not None for name in column.unique()}

    def rows(self) -> int:
        count = 0
        for location in self.files:
            with open_parquet(location) as file:
                count += file.metadata.num_rows
        return count


class Inputs:
    """`parts` are tables, and plans for each run of captures between them."""

    def __init__(self, inputs: Any, **extraction: Any) -> None:
        given = as_list(inputs)
        found = [(i, table_files(i) if isinstance(i, str | os.PathLike) else []) for i in given]
        self.parts: list[Table | Plan] = []
        for are_tables, run in itertools.groupby(found, key=lambda pair: bool(pair[1])):
            if are_tables:
                self.parts += [Table(shown(name).rstrip("/"), files) for name, files in run]
            else:
                self.parts.append(plan_extraction([item for item, _ in run], **extraction))
        if not self.parts:
            raise UsageError("Name at least one capture or flow table.")
        if len(self.parts) > 1:
            self._keep_captures_apart()

    def _keep_captures_apart(self) -> None:
        names = [
            part.captures() if isinstance(part, Table) else {s.name for s in part.sources}
            for part in self.parts
        ]
        uses = collections.Counter(name for own in names for name in own if name)
        for part, own in zip(self.parts, names):
            if isinstance(part, Table):
                part.prefixed = any(uses[name] > 1 for name in own)

    @property
    def plans(self) -> list[Plan]:
        return [part for part in self.parts if isinstance(part, Plan)]

    @property
    def has_pipe(self) -> bool:
        return any(plan.has_pipe for plan in self.plans)

    @property
    def report(self) -> Report:
        total = Report()
        for plan in self.plans:
            total.add(plan.report)
        return total

    def frames(
        self,
        columns: Collection[str] | None = None,
        where: str | None = None,
        early: int | None = None,
    ) -> Iterator[pl.DataFrame]:
        """Yield at least one frame. With `early`, pipes are read as `LiveMeter` does."""
        for part in self.parts:
            if isinstance(part, Table):
                with progress.stage("Reading", part.rows()) as advance:
                    for frame in part.frames(columns, where):
                        yield frame
                        advance(len(frame))
                continue
            with part.showing_progress():
                batches = part.batches(early if part.has_pipe else None)
                empty = part.labelling.schema.empty_table()
                for batch in itertools.chain((b for b in batches if b.num_rows), [empty]):
                    frame = matching(to_frame(batch), where)
                    yield frame.select(n for n in frame.columns if columns is None or n in columns)
            if len(self.parts) == 1:
                check_something_read(part.report)


def training_flows(
    flows: Any,
    columns: Collection[str],
    options: Options,
    where: str | None = None,
    label: str | None = None,
    labels: PathLike | None = None,
    extraction: dict[str, Any] | None = None,
) -> pl.DataFrame:
    """Read the needed columns of a frame, tables or captures, up to the limit for a class."""

    def named(frame: pl.DataFrame) -> pl.DataFrame:
        return frame if label is None else frame.with_columns(label=pl.lit(label))

    if isinstance(flows, pl.DataFrame | pl.LazyFrame) or hasattr(flows, "columns"):
        return named(matching(as_frame(flows), where))
    source = Inputs(flows, label=label, labels=labels, **extraction or _like_tables(flows))
    if labels is not None and not source.plans:
        raise UsageError("--labels applies to captures. A flow table has its labels already.")
    frames = map(named, source.frames(columns, where))
    sample = sample_classes(frames, options.max_flows, options.seed)
    source.report.tell(keep_going=False)
    return sample


def _like_tables(inputs: Any) -> dict[str, Any]:
    """Return the options that extract any captures among `inputs` as their tables were."""
    paths = [item for item in as_list(inputs) if isinstance(item, str | os.PathLike)]
    files = [file for item in paths for file in table_files(item)]
    found = settings_in(next(frames_of(files, ["settings"]))) if files and len(paths) > 1 else []
    return (found[0] if found else Settings()).extraction_options()
