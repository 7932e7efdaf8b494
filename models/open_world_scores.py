"""The figures of `open_world.py`, for the default method and for the simple baselines."""

import dataclasses
from collections.abc import Iterable

import numpy as np
import polars as pl
from open_world_draws import Draw

import trafficfsl
from trafficfsl.models.data.labelled import examples_of
from trafficfsl.models.data.requirements import common_settings
from trafficfsl.models.methods.registry import new_learner, options_for

BASELINES = ("bag-of-sizes", "statistics-forest", "input-nn")
BASELINE_FALSE_ALARMS = 0.03
STRICTER = 0.01


def _named_right(predictions: pl.DataFrame) -> float:
    is_right = pl.col("prediction").eq_missing(pl.col("label"))
    return float(
        predictions.group_by("label").agg(right=is_right.mean())["right"].to_numpy().mean()
    )


def _named(predictions: pl.DataFrame) -> float:
    return float(predictions["prediction"].is_not_null().to_numpy().mean())


def _by_capture(model: trafficfsl.Model, flows: pl.DataFrame) -> pl.DataFrame:
    """A capture that holds several classes counts as one for each."""
    apart = pl.concat_str("label", "capture", separator="/", ignore_nulls=True)
    return model.predict(flows.with_columns(capture=apart), by="capture")


def _figures_of(model: trafficfsl.Model, draw: Draw) -> list[float]:
    predictors = (
        model.predict,
        lambda flows: model.predict(flows, false_alarms=STRICTER),
        lambda flows: _by_capture(model, flows),
    )
    found = []
    for predict in predictors:
        found.append(_named_right(predict(draw.known)))
        found.append(_named(predict(draw.unknown)) if len(draw.unknown) else np.nan)
    expected = model.expectation.known_named
    return [*found, np.nan if expected is None else expected]


def figures(models: Iterable[tuple[trafficfsl.Model, Draw]]) -> list[float | None]:
    """Return the means over the draws of the known named right and of the unknown named.

    They are for flows, for flows at `STRICTER`, and for captures. Last comes what `fit` expected.
    """
    found = pl.DataFrame([_figures_of(model, draw) for model, draw in models], orient="row")
    return list(found.fill_nan(None).mean().row(0))


def _baseline_answers(method: str, draw: Draw) -> pl.DataFrame:
    """An unknown flow has no label."""
    learner = new_learner(method, options_for(method, {}), common_settings(draw.enrolled))
    classes, examples = examples_of(draw.enrolled, learner.reader)
    if draw.background is not None:
        mix = draw.background.with_columns(label=pl.lit("background"))
        examples = dataclasses.replace(examples, background=examples_of(mix, learner.reader)[1])
    asked = pl.concat([draw.known, draw.unknown], how="diagonal_relaxed")
    scores = learner.score(learner.fit_head(examples), learner.reader.read(asked), len(classes))
    labels = [*draw.known["label"], *[None] * len(draw.unknown)]
    nearest = pl.Series(classes).gather(scores.best.nearest)
    return pl.DataFrame({"label": labels, "nearest": nearest, "evidence": scores.best.evidence})


def baseline_figure(method: str, draws: Iterable[Draw]) -> float | None:
    """Return the known flows named right under the best one threshold, chosen with hindsight."""
    answers = [_baseline_answers(method, draw) for draw in draws if len(draw.unknown)]
    if not answers:
        return None
    unknown = pl.concat(answers).filter(pl.col("label").is_null())["evidence"]
    threshold = unknown.quantile(1 - BASELINE_FALSE_ALARMS, "higher")
    prediction = pl.when(pl.col("evidence") > threshold).then("nearest")
    known = [one.drop_nulls("label").with_columns(prediction=prediction) for one in answers]
    return float(np.mean([_named_right(one) for one in known]))
