"""Whatever a user gives as flows, as one stream of frames."""

import collections
import dataclasses
import itertools
import os
from collections.abc import Container
from typing import Any

from trafficfsl.arguments import checked
from trafficfsl.errors import UsageError
from trafficfsl.extract.inputs import as_list, is_frame
from trafficfsl.extract.labels import Labelling
from trafficfsl.extract.labels.rules import Rules
from trafficfsl.extract.live import Promptness
from trafficfsl.extract.output import check_something_read
from trafficfsl.extract.plan import Plan, plan_extraction
from trafficfsl.extract.report import Report
from trafficfsl.forking import check_not_forked
from trafficfsl.sources.frames import Frames, Item, Reading, Stream
from trafficfsl.sources.in_memory import as_frame
from trafficfsl.sources.parts import Captures, InMemory, Part, Selection, Table, Work
from trafficfsl.storage import PathLike, shown
from trafficfsl.table.filtering import Condition
from trafficfsl.table.reading import table_files


class Source:
    """Frames, flow tables and captures, in the order given, and read only on demand."""

    @checked
    def __init__(
        self,
        inputs: Any,
        label: str | None = None,
        labels: PathLike | None = None,
        **extraction: Any,
    ) -> None:
        check_not_forked()
        labelling = Labelling.choose(label, labels)
        parts: list[Part] = []
        stored = [(item, _stored_part(item, labelling.rules)) for item in as_list(inputs)]
        for are_captures, run in itertools.groupby(stored, key=lambda pair: pair[1] is None):
            if are_captures:
                items = [item for item, _ in run]
                parts.append(Captures(plan_extraction(items, label, labels, **extraction)))
            else:
                parts += [part for _, part in run if part]
        if not parts:
            raise UsageError("Name at least one capture or flow table.")
        self.parts = _with_captures_apart(parts) if len(parts) > 1 else parts
        has_captures = any(isinstance(part, Captures) for part in parts)
        if labels is not None and labelling.rules is None and not has_captures:
            raise UsageError(
                f"--labels {labels} applies to captures. Label a flow table by process, by "
                "domain, or with a rules file."
            )

    @property
    def has_pipe(self) -> bool:
        return any(isinstance(part, Captures) and part.plan.has_pipe for part in self.parts)

    @property
    def lone_pipe(self) -> Plan | None:
        """The plan, if a pipe is the only input."""
        part = self.parts[0]
        is_lone = (
            len(self.parts) == 1 and isinstance(part, Captures) and len(part.plan.sources) == 1
        )
        return part.plan if is_lone and isinstance(part, Captures) and self.has_pipe else None

    def read(
        self,
        columns: Container[str] | None = None,
        where: Condition | None = None,
        early: Promptness | None = None,
    ) -> Frames:
        """Yield the flows in batches. With `early`, pipes are read as `PromptMeter` does."""
        return self.map(lambda frame: frame, columns=columns, where=where, early=early)

    def map(
        self,
        work: Work[Item],
        *shared: Any,
        columns: Container[str] | None = None,
        where: Condition | None = None,
        early: Promptness | None = None,
        scheduler: str | None = None,
    ) -> Stream[Item]:
        """Yield `work(batch, *shared)` for each batch in order, from here or from a cluster."""
        selection = Selection(columns, where, early)

        def reading() -> Reading[Item]:
            report = Report()
            for part in self.parts:
                if scheduler is None:
                    report.add((yield from part.read(selection, work, *shared)))
                else:
                    report.add((yield from part.on_cluster(scheduler, selection, work, *shared)))
            if len(self.parts) == 1 and isinstance(self.parts[0], Captures):
                check_something_read(report)
            return report

        return Stream(reading(), self.has_pipe)


def _stored_part(item: Any, rules: Rules | None) -> InMemory | Table | None:
    """Return flows that are extracted already, or None for captures."""
    if is_frame(item):
        return InMemory(as_frame(item), rules)
    if isinstance(item, str | os.PathLike) and (files := table_files(item)):
        return Table(shown(item).rstrip("/"), files, rules)
    return None


def _with_captures_apart(parts: list[Part]) -> list[Part]:
    names = [part.capture_names() for part in parts]
    uses = collections.Counter(name for own in names for name in own if name)
    return [
        dataclasses.replace(part, prefixed=any(uses[name] > 1 for name in own))
        if isinstance(part, Table)
        else part
        for part, own in zip(parts, names)
    ]
