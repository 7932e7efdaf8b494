"""What an evaluation found."""

import collections
import dataclasses
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from trafficfsl.evaluation import metrics
from trafficfsl.evaluation.open_set_scores import LEGEND, OpenSetScore, open_set_cells
from trafficfsl.evaluation.protocol import Protocol
from trafficfsl.kernels import Array
from trafficfsl.models.options import DEFAULT_FALSE_ALARMS

# Columns that the flows of an evaluation get.
INPUT_ROW = "\0row"
SERIES_HASH = "\0series"
HELD_OUT = "held out"  # the test of a closed set, beside others

Run = tuple[str, int | None, str | None]  # a method, its shots and its test


class Answers(NamedTuple):
    """What one method said of the queries of some episodes."""

    predicted: Array  # (episodes, queries): positions among the episode's classes
    macro_f1: Array  # (episodes,)
    balanced_accuracy: Array


class Round(NamedTuple):
    """The episodes of one class split and one number of shots, which all methods meet."""

    class_split: int
    shots: int | None  # None in a closed set, which is one episode
    test: str | None  # the flows that the queries are of, under a shift
    class_names: list[str]
    classes: Array  # (episodes, ways): positions in `class_names`
    support_rows: Array  # (episodes, n): rows of the input, from 0
    query_rows: Array
    truth: Array  # (queries,): positions among an episode's classes
    repeated_share: float  # of the queries, whose series is also in their support set
    answers: dict[str, Answers]

    def frame(self, method: str) -> pl.DataFrame:
        answers = self.answers[method]
        names = pl.Series(self.class_names, dtype=pl.String)

        def named(positions: Array) -> pl.Series:
            return names.gather(positions.ravel()).reshape(positions.shape).arr.to_list()

        return pl.select(
            method=pl.lit(str(method)),
            class_split=pl.lit(self.class_split, pl.Int64),
            shots=pl.lit(self.shots, pl.Int64),
            test=pl.lit(self.test, pl.String),
            episode=pl.Series(np.arange(len(self.classes))),
            macro_f1=pl.Series(answers.macro_f1),
            balanced_accuracy=pl.Series(answers.balanced_accuracy),
            classes=named(self.classes),
            support_rows=pl.Series(self.support_rows).arr.to_list(),
            query_rows=pl.Series(self.query_rows).arr.to_list(),
            predicted=named(np.take_along_axis(self.classes, answers.predicted, axis=1)),
        )

    def outcomes(self, method: str) -> pl.DataFrame:
        """Return each query's `row`, its `label` and the class that it was `given`."""
        names = pl.Series(self.class_names, dtype=pl.String)
        given = np.take_along_axis(self.classes, self.answers[method].predicted, axis=1)
        return pl.select(
            row=pl.Series(self.query_rows.ravel()),
            label=names.gather(self.classes[:, self.truth].ravel()),
            given=names.gather(given.ravel()),
        )


def answers_to(truth: Array, predicted: Array, ways: int) -> Answers:
    """Score (episodes, queries) against the truth that all episodes share."""
    f1, recall = metrics.episode_class_scores(truth, predicted, ways)
    return Answers(predicted.astype(np.int32), np.nanmean(f1, axis=1), np.nanmean(recall, axis=1))


class ClassSplit(NamedTuple):
    base: list[str]
    tested: list[str]


@dataclass
class Score:
    method: str
    shots: int | None  # None in a closed set
    macro_f1: float
    macro_f1_margin: float  # half the width of the 95% interval
    balanced_accuracy: float
    balanced_accuracy_margin: float
    repeated_share: float | None  # of the queries, whose series is also in the support set
    capture_accuracy: float | None = None  # in a closed set
    difference: float = 0.0  # in macro-F1 from the best method at these shots, so at most 0
    difference_margin: float = 0.0  # paired: from the differences on the same episodes
    test: str | None = None  # under a shift: a table, a condition or a period
    age_days: float | None = None  # of a period's middle flow, from the end of training
    flows: int | None = None  # tested, in a closed set
    classes: int | None = None


class Enrolled(NamedTuple):
    """One model of an open set, and what it said of each flow."""

    method: str
    class_split: int
    shots: int | None
    test: str | None
    episode: int
    classes: list[str]
    support_rows: Array
    flows: pl.DataFrame  # see `Detections`

    def frame(self, false_alarms: float) -> pl.DataFrame:
        return self.flows.select(
            method=pl.lit(self.method),
            class_split=pl.lit(self.class_split, pl.Int64),
            shots=pl.lit(self.shots, pl.Int64),
            test=pl.lit(self.test, pl.String),
            episode=pl.lit(self.episode, pl.Int64),
            classes=pl.Series([self.classes]),
            support_rows=pl.Series(self.support_rows).implode(),
            query_rows=pl.col("row").implode(),
            predicted=_predicted(false_alarms).implode(),
            **{name: pl.col(name).implode() for name in ("label", "nearest", "score", "p_value")},
        )


def _predicted(false_alarms: float) -> pl.Expr:
    return pl.when(pl.col("p_value") <= false_alarms).then("nearest")


@dataclass
class Detail:
    """One method at the most shots, on the first class split and the first test."""

    classes: list[str]
    confusion: Array
    confidence: Array
    is_right: Array
    embeddings: Array
    embedded_labels: Array


@dataclass(repr=False)
class Evaluation:
    protocol: Protocol
    record: dict[str, Any] = field(default_factory=dict)  # all that it takes to run it again
    class_sizes: dict[str, int] = field(default_factory=dict)  # in flows, before any sampling
    sampling: dict[str, dict[str, int]] = field(default_factory=dict)  # flows of each input
    trained_until: str | None = None  # in a split by time
    rounds: list[Round] = field(default_factory=list)
    scores: list[Score] = field(default_factory=list)
    enrolled: list[Enrolled] = field(default_factory=list)  # in the place of `rounds`
    open_set_scores: list[OpenSetScore] = field(default_factory=list)  # in the place of `scores`
    splits: list[ClassSplit] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    details: dict[str, Detail] = field(default_factory=dict)
    detailed_test: str | None = None
    tested_flows: pl.DataFrame | None = None  # with `details`

    def __repr__(self) -> str:
        return "\n".join([f"{self.describe()}.", str(self.table()), *self.notes])

    @property
    def false_alarms(self) -> float:
        return self.protocol.false_alarms or DEFAULT_FALSE_ALARMS

    def table(self) -> pl.DataFrame:
        """Return one row for each method, number of shots and test."""
        return pl.DataFrame(self._records, infer_schema_length=None)

    def episodes(self) -> pl.DataFrame:
        """Return one row for each episode and method, with its flows' rows and its scores."""
        if self.protocol.open_set:
            return pl.concat(one.frame(self.false_alarms) for one in self.enrolled)
        return pl.concat(one.frame(method) for one in self.rounds for method in one.answers)

    def classes(self) -> pl.DataFrame:
        """Return each class's scores over all episodes, and how many flows they rest on."""
        outcomes = collections.defaultdict[Run, list[pl.DataFrame]](list)
        for one in self.rounds:
            for method in one.answers:
                outcomes[str(method), one.shots, one.test].append(one.outcomes(method))
        for run, flows in self.open_set_flows().items():
            label = pl.when("is_known").then("label")
            outcomes[run] = [flows.select("row", label, given=_predicted(self.false_alarms))]
        return pl.concat(_by_class(run, pl.concat(frames)) for run, frames in outcomes.items())

    def open_set_flows(self) -> dict[Run, pl.DataFrame]:
        found = collections.defaultdict[Run, list[pl.DataFrame]](list)
        for number, one in enumerate(self.enrolled):
            found[one.method, one.shots, one.test].append(one.flows.with_columns(episode=number))
        return {run: pl.concat(frames) for run, frames in found.items()}

    def to_dict(self) -> dict[str, Any]:
        protocol = dataclasses.asdict(self.protocol) | {"train_until": self.trained_until}
        del protocol["details"]
        return {
            "protocol": protocol,
            "results": self._records,
            "class_splits": [split._asdict() for split in self.splits],
            "notes": self.notes,
            "record": self.record | {"sampling": self.sampling},
        }

    def describe(self) -> str:
        protocol = self.protocol
        classes = len(self.splits[0].tested)
        is_shifted = any(row["test"] for row in self._records)
        if self.trained_until:
            apart = f"split at {self.trained_until} UTC"
        elif is_shifted:
            apart = "tested on other flows"
        elif not (protocol.episodic or self.splits[0].base):
            apart = "tested on flows that no model has seen"
        elif not protocol.episodic:
            apart = f"a fifth held out by {protocol.unit}"
        elif protocol.split == "flow":
            apart = "support and queries mixed, as in the papers"
        else:
            apart = f"support and queries kept apart by {protocol.unit}"
        opening = f"Open set at {self.false_alarms * 100:g}% false alarms"
        if not protocol.episodic:
            if protocol.open_set:
                return f"{opening}: {len(self.splits[0].base)} classes enrolled, {apart}"
            return f"Closed set of {classes} classes, {apart}"
        splits = f" on each of {len(self.splits)} class splits" if len(self.splits) > 1 else ""
        episodes = f"{protocol.episodes:,} episodes{splits}"
        if protocol.open_set:
            enrolled = f"{protocol.ways} of {classes} unseen classes enrolled"
            return f"{opening}: {enrolled}, {episodes}; {apart}"
        size = f"{protocol.ways}-way, {protocol.queries} queries a class"
        return f"{size}, {episodes}, {classes} unseen classes; {apart}"

    def rows(self) -> tuple[list[str], list[list[Any]]]:
        """Return the header and cells of the table that people read."""
        rows = [_cells(score, self._compares) for score in self.scores]
        rows += open_set_cells(self.open_set_scores)
        header = [name for name in rows[0] if any(row[name] is not None for row in rows)]
        return header, [[row[name] for name in header] for row in rows]

    @property
    def legend(self) -> str:
        if self.protocol.open_set:
            return LEGEND
        paired = " From the best: the difference in macro-F1, on the same flows."
        return (
            f"± is the 95% interval.{paired if self._compares else ''} "
            "Repeated: queries whose exact series is also enrolled."
        )

    @property
    def _records(self) -> list[dict[str, Any]]:
        return [dict(vars(score)) for score in (*self.scores, *self.open_set_scores)]

    @property
    def _compares(self) -> bool:
        return len({score.method for score in self.scores}) > 1


def _by_class(run: Run, outcomes: pl.DataFrame) -> pl.DataFrame:
    method, shots, test = run
    given = outcomes.group_by(label="given").agg(named=pl.len())
    counts = (
        outcomes.drop_nulls("label")
        .group_by("label")
        .agg(
            flows=pl.col("row").n_unique(),
            asked=pl.len(),
            hits=(pl.col("label") == pl.col("given")).sum(),
        )
    )
    hits = pl.col("hits")
    return (
        counts.join(given, on="label", how="left")
        .sort("label")
        .select(
            method=pl.lit(method),
            shots=pl.lit(shots, pl.Int64),
            test=pl.lit(test, pl.String),
            label="label",
            flows="flows",
            precision=hits / pl.col("named"),
            recall=hits / pl.col("asked"),
            f1=2 * hits / (pl.col("asked") + pl.col("named").fill_null(0)),
        )
    )


def _cells(score: Score, compares: bool) -> dict[str, Any]:
    difference = f"{score.difference:.3f} ± {score.difference_margin:.3f}"
    return {
        "Method": score.method,
        "Shots": score.shots,
        "Test": score.test,
        "Flows": score.flows,
        "Classes": score.classes if score.test else None,
        "Macro-F1": f"{score.macro_f1:.3f} ± {score.macro_f1_margin:.3f}",
        "From the best": (difference if score.difference else "best") if compares else None,
        "Balanced accuracy": (
            f"{score.balanced_accuracy:.3f} ± {score.balanced_accuracy_margin:.3f}"
        ),
        "Repeated": None if score.repeated_share is None else f"{score.repeated_share:.1%}",
        "By capture": score.capture_accuracy,
    }
