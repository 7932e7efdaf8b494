"""Makes labels that a user would call the same into one class, or refuses them."""

import unicodedata
from collections.abc import Iterable

import polars as pl

from trafficfsl.errors import TrafficError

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
