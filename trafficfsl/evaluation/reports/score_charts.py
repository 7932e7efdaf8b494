"""The charts of an evaluation. Lines differ in their marks and dashes, so they read in grey."""

import functools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from matplotlib.figure import Figure

from trafficfsl.evaluation import metrics
from trafficfsl.evaluation.open_set_scores import OpenSetScore
from trafficfsl.evaluation.reports import charts
from trafficfsl.evaluation.results import HELD_OUT, Detail, Evaluation, Score

DETAILED_METHODS = 3
LONGEST_FILE_NAME = 80
MOST_SHOWN = 12  # tests, periods or classes, where each needs room of its own
DAYS_IN = {"years": 365.25, "days": 1, "hours": 1 / 24, "minutes": 1 / 1440, "seconds": 1 / 86_400}
LINEAR_BELOW = 0.001  # an axis of rates is logarithmic above it, and still shows 0
LEAST_BIN = 10  # flows, in a chart of calibration; fewer are noise


class Chart(NamedTuple):
    name: str  # of its file
    title: str
    draw: Callable[[], Figure | None]


def _chart(name: str, title: str, draw: Callable[..., Figure | None], *arguments: Any) -> Chart:
    """The name may hold a user's text."""
    file_name = re.sub(r"[^a-z0-9]+", "-", name.lower())[:LONGEST_FILE_NAME].strip("-")
    return Chart(file_name, title, functools.partial(draw, *arguments))


def charts_of(result: Evaluation) -> list[Chart]:
    if result.protocol.open_set:
        return list(_open_set_charts(result.open_set_scores))
    return [*_score_charts(result), *_detail_charts(result)]


def _grouped(scores: Sequence[Any], *fields: str) -> dict[str, list[Any]]:
    """Group scores under the values of those of the fields that tell any apart."""
    telling = [name for name in fields if len({getattr(one, name) for one in scores}) > 1]
    groups: dict[str, list[Any]] = {}
    for score in scores:
        parts = [f"{getattr(score, n)}{'-shot' * (n == 'shots')}" for n in telling or fields[:1]]
        groups.setdefault(", ".join(map(charts.shortened, parts)), []).append(score)
    return groups


def _lines(lines: dict[str, Any], **labels: Any) -> tuple[Figure, Any]:
    """Each line has its x, its y and perhaps the margins of y."""
    figure, axes = charts.new_figure(max(3.6, 0.22 * len(lines)))
    marks = [
        axes.errorbar(*line, capsize=2, markersize=4, elinewidth=0.7, **charts.line_look(number))
        for number, line in enumerate(lines.values())
    ]
    axes.set(**labels)
    axes.grid(alpha=0.3)
    figure.legend(marks, list(lines), loc="outside right upper", frameon=False, handlelength=3)
    return figure, axes


def _score_charts(result: Evaluation) -> Iterator[Chart]:
    scores = result.scores
    if result.protocol.episodic:
        yield _chart("shots", "Score against shots", _by_shots, scores)
    elif any(score.age_days is not None for score in scores):
        yield _chart("age", "Score against age", _by_age, scores)
    else:
        yield _chart("scores", "Scores", _by_test, scores)


def _by_shots(scores: Sequence[Score]) -> Figure:
    lines = {
        name: list(zip(*((one.shots, one.macro_f1, one.macro_f1_margin) for one in own)))
        for name, own in _grouped(scores, "method", "test").items()
    }
    figure, axes = _lines(lines, xlabel="Shots", ylabel="Macro-F1 (95% interval)", xscale="log")
    shots = sorted({score.shots or 0 for score in scores})
    axes.set_xticks(shots, list(map(str, shots)))
    axes.minorticks_off()
    return figure


def _ages(scores: Sequence[Any]) -> tuple[dict[str | None, float], str]:
    """Return each period's age, and their unit. Flows held out of training are of the age 0."""
    days = {one.test: 0 if one.test == HELD_OUT else one.age_days for one in scores}
    days = {test: age for test, age in days.items() if age is not None}
    unit = next((n for n, length in DAYS_IN.items() if max(days.values()) >= 2 * length), "seconds")
    ages = {test: age / DAYS_IN[unit] for test, age in days.items()}
    return ages, f"{unit.capitalize()} since the end of training"


def _by_age(scores: Sequence[Score]) -> Figure:
    ages, label = _ages(scores)
    dated = [one for one in scores if one.test in ages]
    lines = {
        name: list(zip(*((ages[one.test], one.macro_f1, one.macro_f1_margin) for one in own)))
        for name, own in _grouped(dated, "method").items()
    }
    figure, axes = _lines(lines, xlabel=label, ylabel="Macro-F1 (95% interval)", ylim=(0, 1.02))
    if len(ages) <= MOST_SHOWN:  # a period with fewer classes is an easier one
        sizes = {ages[one.test]: f"{one.flows:,}\n{one.classes}" for one in dated}
        top = axes.secondary_xaxis("top", xlabel="Flows, and classes")
        top.set_ticks(list(sizes), list(sizes.values()), fontsize=7)
    return figure


def _recalls_by_age(scores: Sequence[Score], classes: pl.DataFrame) -> Figure | None:
    ages, label = _ages(scores)
    dated = classes.with_columns(
        age=pl.col("test").replace_strict(ages, default=None, return_dtype=pl.Float64)
    )
    lines = {
        charts.shortened(name): (own["age"], own["recall"])
        for (name,), own in dated.drop_nulls("age").group_by("label", maintain_order=True)
    }
    if len(lines) > MOST_SHOWN:
        return None
    return _lines(lines, xlabel=label, ylabel="Recall", ylim=(-0.02, 1.02))[0]


def _auroc_by_age(scores: Sequence[OpenSetScore]) -> Figure:
    ages, label = _ages(scores)
    dated = [one for one in scores if one.test in ages]
    lines = {
        name: ([ages[one.test] for one in own], [one.auroc for one in own])
        for name, own in _grouped(dated, "method", "unknown").items()
    }
    return _lines(lines, xlabel=label, ylabel="AUROC", ylim=(0, 1.02))[0]


def _by_test(scores: Sequence[Score]) -> Figure | None:
    if len(scores) < 2:
        return None
    methods = list(dict.fromkeys(score.method for score in scores))
    tests = list(dict.fromkeys(score.test for score in scores))
    figure, axes = charts.new_figure(1.2 + 0.25 * (len(scores) + len(methods)))
    height = 0.8 / len(tests)
    marks = []
    for number, test in enumerate(tests):
        own = [score for score in scores if score.test == test]
        places = [methods.index(one.method) - 0.4 + height * (number + 0.5) for one in own]
        values, margins = zip(*((one.macro_f1, one.macro_f1_margin) for one in own))
        marks.append(axes.barh(places, values, height, xerr=margins, **charts.bar_look(number)))
    axes.set_yticks(range(len(methods)), list(map(charts.shortened, methods)))
    axes.set(xlabel="Macro-F1 (95% interval)", xlim=(0, 1), ylim=(len(methods) - 0.5, -0.5))
    if tests != [None]:
        charts.legend(figure, marks, list(map(str, tests)))
    return figure


def _detail_charts(result: Evaluation) -> Iterator[Chart]:
    protocol = result.protocol
    which = f", {protocol.shots[-1]}-shot" if protocol.episodic else ""
    which += f", {result.detailed_test}" if result.detailed_test else ""
    details = result.details
    yield _chart(
        "calibration", f"Calibration{which}, with its expected error", _calibration, details
    )
    last = {one.method: one.macro_f1 for one in result.scores if one.test == result.detailed_test}
    ranked = sorted(details, key=lambda method: -last[method])
    classes = result.classes().filter(pl.col("shots").eq_missing(pl.col("shots").max()))
    for place, method in enumerate(ranked[:DETAILED_METHODS], start=1):
        detail = details[method]
        own = classes.filter(method=method)
        tested = own.filter(pl.col("test").eq_missing(result.detailed_test))
        names = [f"{label} ({count:,})" for label, count in tested.select("label", "flows").rows()]
        f1s = names, tested["f1"].to_numpy(), "F1"
        matrix = detail.classes, detail.confusion
        mapped = detail.classes, detail.embeddings, detail.embedded_labels
        drawn: list[tuple[Any, ...]] = [
            ("classes", f"F1 of each class, with its tested flows{which}", charts.bars, *f1s),
            ("confusion", f"Confusion{which}", charts.confusion_matrix, *matrix),
            ("embeddings", "Embeddings, by t-SNE", charts.embedding_map, *mapped),
        ]
        if any(score.age_days is not None for score in result.scores):
            drawn.append(("age", "Each class against age", _recalls_by_age, result.scores, own))
        for kind, title, *drawing in drawn:
            yield _chart(f"{kind}-{place}-{method}", f"{title}: {method}", *drawing)


def _calibration(details: dict[str, Detail]) -> Figure | None:
    lines = {}
    for method, detail in details.items():
        if np.isfinite(detail.confidence).all():  # a model of one class states none
            bins = metrics.reliability(detail.confidence, detail.is_right)
            error = metrics.calibration_error(detail.confidence, detail.is_right)
            is_shown = bins[:, 0] >= min(LEAST_BIN, bins[:, 0].max())
            lines[f"{charts.shortened(method)} ({error:.3f})"] = bins[is_shown, 1:].T
    if not lines:
        return None
    figure, axes = _lines(lines, xlabel="Stated confidence", ylabel="Share named right")
    axes.plot([0, 1], [0, 1], color="grey", linewidth=0.5)
    return figure


def _open_set_charts(scores: Sequence[OpenSetScore]) -> Iterator[Chart]:
    if any(score.age_days is not None for score in scores):
        yield _chart("age", "AUROC against age", _auroc_by_age, scores)
    whole = [score for score in scores if score.age_days is None]
    groups = list(_grouped(whole, "unknown", "shots", "test").items())[:MOST_SHOWN]
    for number, (which, own) in enumerate(groups, start=1):
        yield _chart(f"roc-{number}-{which}", f"ROC: {which}", _roc, own)
        title = f"Known flows named right against unknown flows named: {which}"
        yield _chart(f"named-{number}-{which}", title, _named, own)


def _roc(scores: Sequence[OpenSetScore]) -> Figure:
    lines = {charts.shortened(one.method): (one.roc_fpr, one.roc_tpr) for one in scores}
    figure, axes = _lines(
        lines,
        xlabel="False-positive rate",
        ylabel="True-positive rate",
        xscale="log",
        ylim=(0, 1.02),
    )
    axes.xaxis.set_major_formatter(lambda share, _: f"{share * 100:g}%")
    for line in axes.lines:
        line.set_markevery(5)
    return figure


def _named(scores: Sequence[OpenSetScore]) -> Figure:
    """A curve runs through the values of `--false-alarms`."""
    lines = {
        charts.shortened(one.method): (one.curve_unknown_named, one.curve_known_named)
        for one in scores
    }
    figure, axes = _lines(lines, xlabel="Unknown flows named", ylabel="Known flows named right")
    axes.set_xscale("symlog", linthresh=LINEAR_BELOW, linscale=0.3)
    axes.xaxis.set_major_formatter(lambda share, _: f"{share * 100:g}%")
    axes.set(xlim=(0, 1), ylim=(0, 1.02))
    return figure
