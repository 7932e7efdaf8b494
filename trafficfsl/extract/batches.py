"""Turns the meter's rows into labelled Arrow batches of the flow table."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from trafficfsl.extract.flows.rows import LONGEST_ADDRESS, spell_addresses
from trafficfsl.extract.flows.state import EndReason
from trafficfsl.extract.hello.assembly import FOUND
from trafficfsl.extract.labels import Labelling
from trafficfsl.extract.meter import Rows
from trafficfsl.extract.reading.sources import Capture
from trafficfsl.extract.report import Report
from trafficfsl.kernels import Array
from trafficfsl.table import columns
from trafficfsl.table.schema import SCHEMA, VIEW_COLUMNS
from trafficfsl.table.settings import Settings

HELLO_COLUMNS = ("server_name", "alpn", "ja4")


class BatchBuilder:
    def __init__(self, captures: Sequence[Capture], settings: Settings, labelling: Labelling):
        self._settings, self._labelling, self._schema = settings, labelling, labelling.schema
        self._end_reasons = columns.strings([reason.name.lower() for reason in EndReason])
        self._by_capture = {"capture": columns.strings([capture.name for capture in captures])}
        for index, name in enumerate(labelling.columns):
            self._by_capture[name] = columns.strings([c.labels[index] for c in captures])

    def build(self, rows: Rows, report: Report) -> pa.RecordBatch:
        scalars, series = rows.scalars, rows.series._asdict()
        made = {
            name: columns.choices(options, scalars["capture"])
            for name, options in self._by_capture.items()
        }
        made["client_ip"], made["server_ip"] = _addresses(scalars, 0), _addresses(scalars, 1)
        made["end_reason"] = columns.choices(self._end_reasons, scalars["end_reason"])
        made["settings"] = columns.repeated_settings(self._settings, len(scalars))
        greeted = scalars["hello_state"] == FOUND
        hello_numbers = np.cumsum(greeted) * greeted
        for name, values in zip(HELLO_COLUMNS, zip(("", "", ""), *rows.hellos)):
            made[name] = columns.choices(columns.strings(values), hello_numbers)
        for name, values in zip(VIEW_COLUMNS, rows.views):
            made[name] = columns.view(name, values)
        offsets = series.pop("offsets")
        made |= {name: columns.lists(name, offsets, values) for name, values in series.items()}
        start_type = SCHEMA.field("start_time").type
        ticks = scalars["start_time"] // (1000 if start_type.unit == "us" else 1)
        made["start_time"] = columns.numbers(ticks, start_type)
        for field in SCHEMA:
            if field.name not in (*made, *scalars.dtype.names):
                made[field.name] = pa.nulls(len(scalars), field.type)
            elif field.name not in made:
                made[field.name] = columns.numbers(scalars[field.name], field.type)
        if self._labelling.rules:
            made["label"] = self._labelling.rules.apply(scalars, made, report.rule_matches)
        report.flows += len(scalars)
        report.evicted += int(np.count_nonzero(scalars["end_reason"] == EndReason.EVICTED.value))
        return pa.RecordBatch.from_arrays(
            [made[n] for n in self._schema.names], schema=self._schema
        )


def _addresses(scalars: Array, end: int) -> pa.Array:
    offsets = np.empty(len(scalars) + 1, np.int32)
    text = np.empty(len(scalars) * LONGEST_ADDRESS, np.uint8)
    length = spell_addresses(scalars, end, offsets, text)
    return columns.packed_strings(offsets, text[:length].copy())
