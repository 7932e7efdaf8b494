"""Reads the inputs of an evaluation, with the columns that its entrants and protocol need."""

import dataclasses
from collections.abc import Collection, Iterator, Mapping

import polars as pl

from trafficfsl.errors import UsageError, suggest
from trafficfsl.evaluation.protocol import Protocol
from trafficfsl.evaluation.results import INPUT_ROW
from trafficfsl.evaluation.study import GROUP, IN_TEST
from trafficfsl.evaluation.trainer import Entrants
from trafficfsl.models.data.identities import IDENTITY_COLUMNS
from trafficfsl.models.methods import registry
from trafficfsl.models.options import Options
from trafficfsl.sources import Source
from trafficfsl.table.filtering import Condition, is_given, matching, meets
from trafficfsl.table.settings import Settings


def columns_for(entrants: Entrants, protocol: Protocol) -> set[str]:
    """Return what the entrants read of a table, if all of them can meet the protocol."""
    columns = {"gaps", *(() if protocol.episodic else IDENTITY_COLUMNS)}
    for name, entrant in entrants.items():
        if isinstance(entrant, Options):
            requirements = registry.new_learner(name, entrant, Settings()).requirements()
        else:
            requirements = entrant.learner.requirements()
        if protocol.ways < requirements.least_classes and protocol.episodic:
            raise UsageError(f"{name} needs {requirements.least_classes} classes. Raise --ways.")
        columns.update(requirements.columns)
    return columns


@dataclasses.dataclass
class InputReader:
    """Numbers the rows of one input after another, before `where` drops any."""

    columns: Collection[str]
    group: str | None
    rows_read: int = 0

    def frames(
        self,
        source: Source,
        where: Condition | None = None,
        test_where: Mapping[str, Condition] | None = None,
        is_background: bool = False,
    ) -> Iterator[pl.DataFrame]:
        reads_all = is_given(where) or test_where or self.group
        for frame in source.read(None if reads_all else self.columns).telling():
            rows = pl.int_range(self.rows_read, self.rows_read + len(frame), eager=True)
            self.rows_read += len(frame)
            frame = matching(frame.with_columns(rows.alias(INPUT_ROW)), where)
            added = [
                meets(frame, condition).alias(IN_TEST + name)
                for name, condition in (test_where or {}).items()
            ]
            if self.group in frame.columns:
                added.append(_as_text(frame[self.group]).alias(GROUP))
            elif self.group and not is_background:
                raise UsageError(
                    f"The flows have no column {self.group!r} to group by. "
                    f"{suggest(self.group, frame.columns)}"
                )
            kept = [name for name in frame.columns if name in self.columns]
            yield frame.select(*kept, INPUT_ROW).hstack(added)


def _as_text(groups: pl.Series) -> pl.Series:
    try:
        return groups.cast(pl.String).replace("", None)
    except pl.exceptions.PolarsError:
        raise UsageError(
            f"A group must be a name or a number, and {groups.name!r} is {groups.dtype}."
        ) from None
