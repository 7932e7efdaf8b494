"""From labels to classes, and from a frame to the flows that can be learned from."""

import logging
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl

from trafficfsl.errors import TrafficError
from trafficfsl.models.data.examples import Examples
from trafficfsl.models.data.reader import FlowReader, has_payload
from trafficfsl.models.options import Options
from trafficfsl.table.sampling import sample_classes

log = logging.getLogger(__name__)
MAX_CLASSES = 65_535  # heads keep a class in 16 bits
NO_LABEL = ("", "NaN", "nan")  # as a missing value looks once pandas or Polars has made it text


def class_names(labels: Iterable[str], known: Iterable[str] = ()) -> dict[str, str | None]:
    """Return the class of each label: one that is `known`, a new one, or None for no label."""
    spellings = {tidy_label(name): name for name in known}
    by_folded = {spelling.casefold(): spelling for spelling in spellings}
    found: dict[str, str | None] = {}
    for label in sorted(labels):
        tidy = tidy_label(label)
        if tidy in spellings or tidy in NO_LABEL:
            found[label] = spellings.get(tidy)
            continue
        if (other := by_folded.setdefault(tidy.casefold(), tidy)) != tidy:
            raise TrafficError(
                f"The labels {other!r} and {tidy!r} differ only in case. "
                "Spell them alike for one class, or name two classes differently."
            )
        found[label] = tidy
    return found


def with_class_names(frame: pl.DataFrame, known: Iterable[str] = ()) -> pl.DataFrame:
    labels = frame.get_column("label", default=pl.Series([None] * len(frame))).cast(pl.String)
    names = class_names(labels.drop_nulls().unique(), known)
    return frame.with_columns(
        label=labels.replace_strict(names, default=None, return_dtype=pl.String)
    )


def tidy_label(label: str) -> str:
    return unicodedata.normalize("NFC", label).strip()


def labelled_flows(
    frame: pl.DataFrame, options: Options, known: Sequence[str] = ()
) -> pl.DataFrame:
    """Keep the flows with a label and a payload, up to the limit for a class, and say so."""
    if frame.is_empty():
        raise TrafficError("There are no flows. Check the input, and any --where condition.")
    frame = with_class_names(frame, known)
    if frame["label"].null_count() == len(frame):
        raise TrafficError(
            "These flows have no labels. Put each class's captures in a folder of its own, "
            "or give --label NAME, or extract with --labels filename."
        )
    labelled = _rows(frame, frame["label"].is_not_null().to_numpy())
    usable = _rows(labelled, has_payload(labelled))
    if usable.is_empty():
        raise TrafficError(
            "None of the labelled flows has any payload, so there is nothing to learn."
        )
    left_out = {"no label": len(frame) - len(labelled), "no payload": len(labelled) - len(usable)}
    for reason, count in left_out.items():
        if count:
            log.info(f"Left out {count:,} of {len(frame):,} flows, which have {reason}.")
    for name in sorted({*labelled["label"].unique()} - {*usable["label"].unique()}):
        log.info(f"Left out the class {name}, none of whose flows has any payload.")
    if (usable["label"].unique_counts() <= options.max_flows).all():
        return usable  # as for a table, which is sampled as it is read; sampling copies
    return sample_classes([usable], options.max_flows, options.seed)


def _rows(frame: pl.DataFrame, is_kept: np.ndarray) -> pl.DataFrame:
    return frame if is_kept.all() else frame.filter(is_kept)  # a filter copies


def class_numbers(frame: pl.DataFrame, known: Sequence[str] = ()) -> tuple[list[str], np.ndarray]:
    """Number the classes, those that are `known` first. Return their names, and each flow's."""
    classes = [*known, *sorted({*frame["label"].unique()} - {*known})]
    if len(classes) > MAX_CLASSES:
        raise TrafficError(
            f"These labels make {len(classes):,} classes, and a model holds at most "
            f"{MAX_CLASSES:,}. Check that `label` names each flow's class."
        )
    return classes, frame["label"].cast(pl.Enum(classes)).to_physical().to_numpy().astype(np.int32)


def examples_of(
    frame: pl.DataFrame, reader: FlowReader, known: Sequence[str] = ()
) -> tuple[list[str], Examples]:
    classes, labels = class_numbers(frame, known)
    return classes, Examples(reader.read(frame), labels, capture_numbers(frame), len(classes))


def capture_numbers(frame: pl.DataFrame) -> np.ndarray:
    if "capture" not in frame.columns:
        return np.zeros(len(frame), np.int64)
    return frame["capture"].cast(pl.String).rank("dense").fill_null(0).to_numpy().astype(np.int64)
