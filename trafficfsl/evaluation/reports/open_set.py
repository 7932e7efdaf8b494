"""The charts and curves in the report of `evaluate --open-set`."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from trafficfsl.evaluation.open_set_scores import CURVE_LEVELS, OpenSetScore
from trafficfsl.evaluation.reports.charts import WIDTH, legend
from trafficfsl.evaluation.reports.page import Page
from trafficfsl.evaluation.results import Evaluation

HEIGHT = 5.0  # inches
LINEAR_BELOW = 0.001  # the axis is logarithmic above it, and still shows a share of 0


def add_open_set(page: Page, result: Evaluation) -> None:
    scores = result.open_set_scores
    for shots in result.protocol.shots:
        title = f"Known flows named right against unknown flows named, {shots}-shot"
        page.chart(title, _curves, [score for score in scores if score.shots == shots])
    page.add(
        "p", "A curve runs through the values of --false-alarms. Its dot is the one asked for."
    )
    page.add("h2", "At each value of --false-alarms")
    page.table(
        ["Method", "Shots", "Asked for", "Known named right", "Unknown named"],
        (
            [score.method, score.shots, f"{level:g}", known, unknown]
            for score in scores
            for level, known, unknown in zip(
                CURVE_LEVELS, score.curve_known_named, score.curve_unknown_named
            )
        ),
    )


def _curves(scores: Sequence[OpenSetScore]) -> Figure:
    figure = Figure((WIDTH, HEIGHT))
    axes = figure.subplots()
    lines = []
    for score in scores:
        (line,) = axes.plot(score.curve_unknown_named, score.curve_known_named)
        axes.plot(
            score.unknown_named, score.known_named, "o", color=line.get_color(), clip_on=False
        )
        lines.append(line)
    axes.axvline(scores[0].false_alarms, color="grey", linestyle=":")
    axes.set_xscale("symlog", linthresh=LINEAR_BELOW, linscale=0.3)
    axes.xaxis.set_major_formatter(lambda share, _: f"{share * 100:g}%")
    axes.set(
        xlim=(0, 1), ylim=(0, 1), xlabel="Unknown flows named", ylabel="Known flows named right"
    )
    legend(figure, lines, [score.method for score in scores])
    return figure
