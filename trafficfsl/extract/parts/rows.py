"""Gives rows the name and the labels of the capture that they belong to."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from trafficfsl.extract.labels import Labelling
from trafficfsl.extract.parts.footer import StoredCapture
from trafficfsl.kernels import Array
from trafficfsl.table import columns

NUMBER_OF_REUSED_NAME = re.compile(r"#\d+$")


def as_stored(name: str) -> str:
    """Return a file's name as the `capture` column holds it, which must be valid text."""
    return name.encode(errors="backslashreplace").decode()


def restated(
    batches: Iterable[pa.RecordBatch], captures: Mapping[str, StoredCapture], labelling: Labelling
) -> Iterator[pa.RecordBatch]:
    """Keep the rows whose `capture` is a key of `captures`, and make them its value's."""
    for batch in batches:
        names, codes = capture_names(batch)
        owners = [captures.get(name) for name in names]
        if not all(owners):
            kept = np.flatnonzero(np.array([bool(owner) for owner in owners])[codes])
            batch = batch.take(columns.numbers(kept))
            codes = codes[kept]
        if not batch.num_rows:
            continue
        for number, column in enumerate(labelling.columns):
            labels = [owner.labels[number] if owner else None for owner in owners]
            batch = with_text(batch, column, labels, codes)
        own_names = [owner.name if owner else "" for owner in owners]
        if labelling.rules:
            file_names = [NUMBER_OF_REUSED_NAME.sub("", name) for name in own_names]
            batch = labelling.rules.label_batch(with_text(batch, "capture", file_names, codes))
        yield with_text(batch, "capture", own_names, codes)


def capture_names(batch: pa.RecordBatch) -> tuple[list[str], Array]:
    """Return the distinct values of `capture`, and each row's position among them."""
    encoded = batch["capture"].dictionary_encode()
    return encoded.dictionary.to_pylist(), np.from_dlpack(encoded.indices)


def with_text(
    batch: pa.RecordBatch, column: str, texts: Sequence[str | None], codes: Array
) -> pa.RecordBatch:
    values = columns.choices(columns.strings(texts), codes)
    return batch.set_column(batch.schema.get_field_index(column), column, values)
