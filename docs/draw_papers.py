"""Draws the papers' figures from the tables in papers.md: python docs/draw_papers.py"""

import re
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from trafficfsl.evaluation.reports import charts

DOCS = Path(__file__).parent
SHOTS = (1, 5, 10, 15)
DATA_SETS = ("android40", "sites500")


def table_with(heading: str) -> list[list[str]]:
    """Return the rows of the table that has this column."""
    found = re.findall(r"(?:^\|.*\n)+", (DOCS / "papers.md").read_text(), re.MULTILINE)
    tables = [[re.split(r" *\| *", line)[1:-1] for line in text.splitlines()] for text in found]
    return next(rows[2:] for rows in tables if heading in rows[0])


def first_paper() -> Figure:
    """Its figure 3. A cell has our score, and then the paper's in brackets."""
    figure = Figure((charts.WIDTH, 3.6))
    both = figure.subplots(1, 2, sharey=True)
    rows = [row for row in table_with("10-shot") if "(" in row[1] and "--paper" not in row[0]]
    for number, (name, *cells) in enumerate(rows):
        scores = np.array([re.findall(r"[\d.]+", cell) for cell in cells[: len(SHOTS)]], float)
        for axes, line in zip(both, scores.T):
            axes.plot(SHOTS, line, label=name.strip("`"), markersize=4, **charts.line_look(number))
    for axes, title in zip(both, ("Here", "In the paper")):
        axes.set(title=title, xlabel="Shots", xticks=SHOTS)
    both[0].set_ylabel("Macro-F1")
    figure.legend(handles=list(both[0].lines), loc="outside right center", frameon=False)
    return figure


def second_paper() -> Figure:
    """Its figure 2."""
    figure = Figure((charts.WIDTH, 3))
    rows = table_with("Training ways")
    both = np.hsplit(np.array([row[2:] for row in rows], float), 2)
    for side, axes in enumerate(figure.subplots(1, 2)):
        scores = both[side]
        axes.imshow(scores, cmap="Blues", vmin=20, vmax=100, aspect="auto")
        for (row, column), score in np.ndenumerate(scores):
            colour = "white" if score > 70 else "black"
            axes.text(column, row, f"{score:.1f}", ha="center", va="center", color=colour)
        ways = [row[1].split(" or ")[-side] for row in rows]  # "24 or 32": of apps, or of sites
        names = [f"{row[0].strip('`')}, {own}".rstrip(", ") for row, own in zip(rows, ways)]
        axes.set_yticks(range(len(rows)), names)
        axes.set_xticks(range(3), ["2", "4", "8"])
        axes.set(title=DATA_SETS[side], xlabel="Test ways", ylabel="Method, training ways")
    return figure


with matplotlib.rc_context(charts.STYLE):
    first_paper().savefig(DOCS / "first-paper.png", dpi=100)
    second_paper().savefig(DOCS / "second-paper.png", dpi=100)
