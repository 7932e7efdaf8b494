"""Turns the meter's rows into Arrow batches of the flow table."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from trafficfsl.extract import interning
from trafficfsl.extract.flows.identifiers import (
    LONGEST_ADDRESS,
    MAC_TEXT_BYTES,
    community_ids,
    spell_addresses,
)
from trafficfsl.extract.flows.rows import CLIENT, SERVER, TextColumn, copy_chosen_texts, empty_text
from trafficfsl.extract.flows.state import EndReason
from trafficfsl.extract.labels import Labelling
from trafficfsl.extract.meter import FlowRows
from trafficfsl.extract.reading.sources import Capture
from trafficfsl.kernels import Array
from trafficfsl.table import columns
from trafficfsl.table.schema import SCHEMA, VIEW_COLUMNS
from trafficfsl.table.settings import Settings


class BatchBuilder:
    """Turns the meter's rows into Arrow batches of the flow table, which no rule has labelled."""

    def __init__(self, captures: Sequence[Capture], settings: Settings, labelling: Labelling):
        self._settings = settings
        self._schema = labelling.schema
        self._end_reasons = _options([reason.name.lower() for reason in EndReason])
        self._by_capture = {"capture": _options([capture.name for capture in captures])}
        for index, name in enumerate(labelling.columns):
            labels = [capture.labels[index] for capture in captures]
            self._by_capture[name] = _options(labels)

    def build(self, rows: FlowRows) -> pa.RecordBatch:
        scalars = rows.scalars
        made = _identifying_columns(rows) | _feature_columns(rows)
        for name, options in self._by_capture.items():
            made[name] = _chosen(options, scalars["capture"])
        made["end_reason"] = _chosen(self._end_reasons, scalars["end_reason"])
        made["settings"] = columns.repeated_settings(self._settings, len(scalars))
        for field in SCHEMA:
            if field.name not in made:
                made[field.name] = columns.numbers(scalars[field.name], field.type)
        arrays = [made[name] for name in self._schema.names]
        return pa.RecordBatch.from_arrays(arrays, schema=self._schema)


def _identifying_columns(rows: FlowRows) -> dict[str, pa.Array]:
    count = len(rows.scalars)
    texts = {kind.name.lower(): column for kind, column in rows.names.items()}
    texts["community_id"] = community_ids(rows.scalars)
    for name, end in (("client", CLIENT), ("server", SERVER)):
        texts[f"{name}_ip"] = empty_text(count, count * LONGEST_ADDRESS)
        texts[f"{name}_mac"] = empty_text(count, count * MAC_TEXT_BYTES)
        spell_addresses(rows.scalars, end, texts[f"{name}_ip"], texts[f"{name}_mac"])
    made = {name: _strings(column) for name, column in texts.items()}
    for name in ("vlan", "tunnel_id"):
        kind = SCHEMA.field(name).type
        values = rows.scalars[name].astype(f"i{kind.byte_width}")
        made[name] = pa.Array.from_buffers(kind, count, [_validity(values), pa.py_buffer(values)])
    for name in ("process", "client_name"):
        made[name] = _interned(rows.scalars[name])
    return made


def _feature_columns(rows: FlowRows) -> dict[str, pa.Array]:
    made = {name: columns.view(name, values) for name, values in zip(VIEW_COLUMNS, rows.views)}
    series = rows.series._asdict()
    offsets = series.pop("offsets")
    return made | {name: columns.lists(name, offsets, values) for name, values in series.items()}


def _options(values: Sequence[str | None]) -> TextColumn:
    _, offsets, text = columns.strings(values).buffers()
    return TextColumn(np.frombuffer(offsets, np.int32), np.frombuffer(text, np.uint8))


def _chosen(options: TextColumn, numbers: Array) -> pa.Array:
    """Arrow's `take` would import its compute module, which is a tenth of a small run."""
    text_bytes = int(np.diff(options.offsets)[numbers].sum())
    column = empty_text(len(numbers), text_bytes)
    copy_chosen_texts(options, np.ascontiguousarray(numbers), column)
    return _strings(column)


def _interned(numbers: Array) -> pa.Array:
    if not numbers.any():
        return pa.nulls(len(numbers), pa.string())
    distinct = sorted(set(numbers.tolist()))
    options = _options([interning.TEXTS.get(number) for number in distinct])
    return _chosen(options, np.searchsorted(distinct, numbers).astype(np.int32))


def _strings(column: TextColumn) -> pa.Array:
    """Empty ones are null. The text is copied, so that the table keeps none of the spare room."""
    text = column.text[: column.offsets[-1]].copy()
    return columns.packed_strings(column.offsets, text, _validity(np.diff(column.offsets)))


def _validity(values: Array) -> Any:
    """Return Arrow's bitmap in which zeros are nulls."""
    return None if values.all() else pa.py_buffer(np.packbits(values != 0, bitorder="little"))
