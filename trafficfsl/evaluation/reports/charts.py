"""The charts of a report. Each returns a Matplotlib figure."""

from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.colors import SymLogNorm
from matplotlib.figure import Figure

from trafficfsl.evaluation import metrics
from trafficfsl.evaluation.results import Detail, Score
from trafficfsl.kernels import Array
from trafficfsl.text import plain

STYLE: Any = {
    "text.parse_math": False,  # a label is text, even between dollar signs
    "svg.fonttype": "none",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "figure.constrained_layout.use": True,
}
MOST_NAMED = 60
MOST_NUMBERED = 12  # classes, for a confusion matrix to show its figures
LONGEST_NAME = 32
WIDTH = 9.5  # inches
ROW_HEIGHT = 0.19
MARKERS = "osD^vPX*"


def shortened(name: str) -> str:
    text = plain(name)
    return text if len(text) <= LONGEST_NAME else f"{text[: LONGEST_NAME - 13]}…{text[-12:]}"


def _look(number: int) -> dict[str, Any]:
    return {
        "color": matplotlib.colormaps["tab10"](number % 10),
        "marker": MARKERS[number // 10 % 8],
    }


def _figure(height: float, width: float = WIDTH) -> tuple[Figure, Any]:
    figure = Figure((width, height))
    return figure, figure.subplots()


def by_class(classes: Sequence[str], extra: float = 1.0) -> tuple[Figure, Any]:
    """Return axes with a row for each class, named if there is room."""
    if len(classes) > MOST_NAMED:
        figure, axes = _figure(7)
        axes.set_ylabel(f"{len(classes)} classes")
    else:
        figure, axes = _figure(extra + ROW_HEIGHT * max(len(classes), 10))
        axes.set_yticks(range(len(classes)), list(map(shortened, classes)))
    axes.set_ylim(len(classes) - 0.5, -0.5)
    return figure, axes


def legend(figure: Figure, marks: list[Any], names: Sequence[str]) -> None:
    columns = 1 + (len(names) - 1) // 30
    figure.legend(
        marks, list(map(shortened, names)), loc="outside right upper", frameon=False, ncols=columns
    )


def scores_by_shots(scores: Sequence[Score]) -> Figure:
    methods = list(dict.fromkeys(score.method for score in scores))
    figure, axes = _figure(max(4, 0.22 * len(methods)))
    lines = []
    for number, method in enumerate(methods):
        own = [(s.shots, s.macro_f1, s.macro_f1_margin) for s in scores if s.method == method]
        lines.append(axes.errorbar(*zip(*own), capsize=3, markersize=4, **_look(number)))
    axes.set(xlabel="Shots", ylabel="Macro-F1, with its 95% interval", xscale="log")
    shots = sorted({score.shots or 0 for score in scores})
    axes.set_xticks(shots, list(map(str, shots)))
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    legend(figure, lines, methods)
    return figure


def bars(
    names: Sequence[str], values: Array, label: str, margins: Array | None = None
) -> Figure | None:
    """Return None for a single bar, which says no more than its number."""
    if len(names) < 2:
        return None
    order = np.argsort(-values, kind="stable")
    figure, axes = by_class([names[index] for index in order])
    if len(names) > MOST_NAMED:
        axes.fill_betweenx(range(len(names)), values[order], step="mid")
    else:
        axes.barh(
            range(len(names)), values[order], xerr=None if margins is None else margins[order]
        )
    axes.set_xlabel(label)
    axes.grid(axis="x", alpha=0.3)
    return figure


def confusion_matrix(detail: Detail) -> Figure:
    classes = detail.classes
    shares = detail.confusion / detail.confusion.sum(1, keepdims=True).clip(1)
    figure, axes = by_class(classes, extra=3)
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="none")
    if len(classes) <= MOST_NAMED:
        axes.set_xticks(range(len(classes)), list(map(shortened, classes)), rotation=90)
    for row, column in np.argwhere(shares >= 0.005) if len(classes) <= MOST_NUMBERED else ():
        colour = "white" if shares[row, column] > 0.6 else "black"
        axes.text(
            column, row, f"{100 * shares[row, column]:.0f}", ha="center", va="center", color=colour
        )
    axes.set(xlabel="Predicted class", ylabel="True class")
    figure.colorbar(image, label="Share of the true class's flows", shrink=0.7)
    return figure


def calibration(details: dict[str, Detail]) -> Figure:
    figure, axes = _figure(max(4, 0.22 * len(details)))
    lines = []
    names = []
    axes.plot([0, 1], [0, 1], color="grey", linestyle=":")
    for number, (method, detail) in enumerate(details.items()):
        bins = metrics.reliability(detail.confidence, detail.is_right)
        _, stated, actual = bins[bins[:, 0] >= min(10, bins[:, 0].max())].T  # fewer are noise
        lines += axes.plot(stated, actual, markersize=4, **_look(number))
        names.append(
            f"{method} ({metrics.calibration_error(detail.confidence, detail.is_right):.3f})"
        )
    axes.set(xlabel="Stated confidence", ylabel="Share named right")
    legend(figure, lines, names)
    return figure


def embedding_map(classes: Sequence[str], vectors: Array, labels: Array) -> Figure:
    # Here, since scikit-learn takes a second to import, and most reports have no map.
    from sklearn.decomposition import PCA
    from sklearn.manifold import TSNE

    points = np.zeros((len(vectors), 2))
    if len(np.unique(vectors, axis=0)) > 3:
        reduced = PCA(min(40, *vectors.shape), random_state=0).fit_transform(vectors)
        perplexity = min(30, (len(vectors) - 1) / 3)
        points = TSNE(perplexity=perplexity, max_iter=400, random_state=0).fit_transform(reduced)
    figure, axes = _figure(6)
    if len(classes) > MOST_NAMED:
        axes.scatter(*points.T, s=9, c=labels % 20, cmap="tab20", rasterized=True)
    else:
        marks = [
            axes.scatter(*points[labels == n].T, s=12, alpha=0.7, **_look(n))
            for n in range(len(classes))
        ]
        legend(figure, marks, classes)
    axes.set(xticks=[], yticks=[])
    return figure


def typical_sizes(classes: Sequence[str], sizes: Array) -> Figure:
    """`sizes` is (classes, packets), with zeros after a flow's end."""
    length = np.flatnonzero(sizes.any(axis=0)).max(initial=0) + 1
    sizes = np.ma.masked_equal(sizes[:, :length], 0)
    figure, axes = by_class(classes)
    scale = SymLogNorm(50, vmin=-3000, vmax=3000)
    image = axes.imshow(sizes, cmap="coolwarm", norm=scale, aspect="auto", interpolation="none")
    axes.set_xticks(range(sizes.shape[1]), [str(n + 1) for n in range(sizes.shape[1])])
    axes.set_xlabel("Packet")
    ticks = [-1000, -100, 0, 100, 1000]
    figure.colorbar(image, label="Bytes; negative from the server", ticks=ticks, format="%d")
    return figure
