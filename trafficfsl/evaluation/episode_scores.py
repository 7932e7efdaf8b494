"""Every method's score in every episode."""

from typing import NamedTuple

import numpy as np
import polars as pl

from trafficfsl.evaluation import metrics
from trafficfsl.kernels import Array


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
