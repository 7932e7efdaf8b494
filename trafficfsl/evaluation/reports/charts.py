"""The charts of a report. Each returns a Matplotlib figure."""

import io
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.colors import SymLogNorm
from matplotlib.figure import Figure

from trafficfsl.kernels import Array
from trafficfsl.text import plain

STYLE: Any = {
    "text.parse_math": False,  # a label is text, even between dollar signs
    "svg.fonttype": "none",
    "pdf.fonttype": 42,  # TrueType, since publishers refuse Type 3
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
PAGE_WIDTH = 6.5
MARKERS = "osD^vPX*<"
DASHES = ("-", "--", ":", "-.")
HATCHES = ("", "///", "...", "xxx", "\\\\\\")


def shortened(name: str) -> str:
    text = plain(name)
    return text if len(text) <= LONGEST_NAME else f"{text[: LONGEST_NAME - 13]}…{text[-12:]}"


def _look(number: int) -> dict[str, Any]:
    """Both differ from one to the next, so that a chart reads in grey."""
    return {"color": f"C{number % 10}", "marker": MARKERS[number % len(MARKERS)]}


def line_look(number: int) -> dict[str, Any]:
    return _look(number) | {"linestyle": DASHES[number % len(DASHES)]}


def bar_look(number: int) -> dict[str, Any]:
    colour = matplotlib.colormaps["Pastel1"](number % 9)
    return {"color": colour, "edgecolor": "black", "hatch": HATCHES[number % len(HATCHES)]}


def new_figure(height: float, width: float = WIDTH) -> tuple[Figure, Any]:
    figure = Figure((width, height))
    return figure, figure.subplots()


def as_pdf(draw: Callable[[], Figure | None], title: str, source: str) -> bytes | None:
    """Return a figure as wide as a page's text."""
    content = io.BytesIO()
    with matplotlib.rc_context(STYLE):
        if (figure := draw()) is None:
            return None
        figure.set_figwidth(PAGE_WIDTH)
        metadata = {"Title": title, "Subject": source, "CreationDate": None}
        figure.savefig(content, format="pdf", dpi=300, metadata=metadata)
    return content.getvalue()


def by_class(classes: Sequence[str], extra: float = 1.0) -> tuple[Figure, Any]:
    """Return axes with a row for each class, named if there is room."""
    if len(classes) > MOST_NAMED:
        figure, axes = new_figure(7)
        axes.set_ylabel(f"{len(classes)} classes")
    else:
        figure, axes = new_figure(extra + ROW_HEIGHT * max(len(classes), 10))
        axes.set_yticks(range(len(classes)), list(map(shortened, classes)))
    axes.set_ylim(len(classes) - 0.5, -0.5)
    return figure, axes


def legend(figure: Figure, marks: list[Any], names: Sequence[str]) -> None:
    columns = 1 + (len(names) - 1) // 30
    figure.legend(
        marks, list(map(shortened, names)), loc="outside right upper", frameon=False, ncols=columns
    )


def bars(names: Sequence[str], values: Array, label: str) -> Figure | None:
    """Return None for a single bar, which says no more than its number."""
    if len(names) < 2:
        return None
    order = np.argsort(-values, kind="stable")
    figure, axes = by_class([names[index] for index in order])
    if len(names) > MOST_NAMED:
        axes.fill_betweenx(range(len(names)), values[order], step="mid")
    else:
        axes.barh(range(len(names)), values[order])
    axes.set_xlabel(label)
    axes.grid(axis="x", alpha=0.3)
    return figure


def confusion_matrix(classes: Sequence[str], confusion: Array) -> Figure:
    shares = confusion / confusion.sum(1, keepdims=True).clip(1)
    figure, axes = by_class(classes, extra=3)
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="none")
    if len(classes) <= MOST_NAMED:
        axes.set_xticks(range(len(classes)), list(map(shortened, classes)), rotation=90)
        axes.tick_params(axis="x", labelsize=min(9, 240 / len(classes)))
    for row, column in np.argwhere(shares >= 0.005) if len(classes) <= MOST_NUMBERED else ():
        colour = "white" if shares[row, column] > 0.6 else "black"
        axes.text(
            column, row, f"{100 * shares[row, column]:.0f}", ha="center", va="center", color=colour
        )
    axes.set(xlabel="Predicted class", ylabel="True class")
    figure.colorbar(image, label="Share of the true class's flows", shrink=0.7)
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
    figure, axes = new_figure(6)
    if len(classes) > MOST_NAMED:
        axes.scatter(*points.T, s=9, c=labels % 20, cmap="tab20", rasterized=True)
    else:
        shown = np.unique(labels).tolist()
        marks = [axes.scatter(*points[labels == n].T, s=12, alpha=0.7, **_look(n)) for n in shown]
        legend(figure, marks, [classes[n] for n in shown])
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
