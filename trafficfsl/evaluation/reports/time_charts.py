"""The charts whose axis is the time of day. Each returns a Matplotlib figure."""

from collections.abc import Mapping
from typing import Any

import matplotlib
import numpy as np
import polars as pl
from matplotlib import dates
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter

from trafficfsl.evaluation.reports.charts import WIDTH, shortened

ROW_HEIGHT = 0.22  # inches
MOST_ROWS = 60  # past these, a client's classes share one row, and a legend tells them apart
BAR_SHARE = 0.72  # of a row's height
NARROWEST_BAR = 0.003  # of the whole width
LANE_SHADE = "#f2f4f7"
NAMED_COLOUR = "#1f77b4"
UNKNOWN_COLOUR = "#b8bec7"
LEGEND_COLUMNS = 5
GREYS = (14, 15)  # in Matplotlib's tab20


def class_colours(activities: pl.DataFrame) -> dict[str, Any]:
    """Give the most frequent classes a colour each, the strong ones first."""
    counts = activities["prediction"].value_counts(name="count")
    names = counts.sort("count", "prediction", descending=[True, False])["prediction"]
    numbers = [number for number in (*range(0, 20, 2), *range(1, 20, 2)) if number not in GREYS]
    return dict(zip(names, matplotlib.colormaps["tab20"](numbers)))


def timeline(activities: pl.DataFrame, span: tuple[Any, Any], colours: Mapping[str, Any]) -> Figure:
    """Draw a lane for each client, in the order of the rows, with a track for each class."""
    tracks = activities.select("host", "prediction").unique(maintain_order=True)
    is_roomy = len(tracks) <= MOST_ROWS
    height = pl.lit(1.0) if is_roomy else 1 / pl.len().over("host")
    tracks = tracks.with_columns(height=height).with_columns(
        middle=pl.col("height").cum_sum() - pl.col("height") / 2
    )
    lanes = tracks.group_by("host", maintain_order=True).agg(
        pl.col("middle").mean(), pl.col("height").sum()
    )
    row_count = float(lanes["height"].sum())
    figure = Figure((WIDTH, (0.7 if is_roomy else 1.6) + ROW_HEIGHT * row_count))
    axes = figure.subplots()

    for _, middle, lane_height in lanes.rows()[::2]:
        axes.axhspan(middle - lane_height / 2, middle + lane_height / 2, color=LANE_SHADE, zorder=0)
    left, right = dates.date2num(span)
    bars = activities.join(tracks, on=["host", "prediction"])
    faces = [colours.get(name, UNKNOWN_COLOUR) for name in bars["prediction"]]
    corners = _corners(bars, narrowest=NARROWEST_BAR * (right - left))
    axes.add_collection(PolyCollection(corners, facecolors=faces, zorder=2))

    axes.set_ylim(row_count, 0)
    axes.set_yticks(lanes["middle"], list(map(shortened, lanes["host"])))
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    _set_time_axis(axes, left, right)
    if is_roomy:
        names = axes.secondary_yaxis("right")
        names.set_yticks(tracks["middle"], list(map(shortened, tracks["prediction"])))
        names.tick_params(length=0)
        names.spines["right"].set_visible(False)
    else:
        _add_legend(figure, colours, has_others=not {*tracks["prediction"]} <= colours.keys())
    return figure


def _corners(bars: pl.DataFrame, narrowest: float) -> Any:
    starts = dates.date2num(bars["first_seen"].to_numpy())
    ends = np.maximum(dates.date2num(bars["last_seen"].to_numpy()), starts + narrowest)
    reach = bars["height"].to_numpy() * BAR_SHARE / 2
    tops = bars["middle"].to_numpy() - reach
    bottoms = bars["middle"].to_numpy() + reach
    corners = [(starts, tops), (ends, tops), (ends, bottoms), (starts, bottoms)]
    return np.array(corners).transpose(2, 0, 1)


def _add_legend(figure: Figure, colours: Mapping[str, Any], has_others: bool) -> None:
    entries = [*colours.items(), *[("other classes", UNKNOWN_COLOUR)] * has_others]
    marks = [Patch(color=colour) for _, colour in entries]
    names = [shortened(name) for name, _ in entries]
    figure.legend(marks, names, loc="outside upper center", frameon=False, ncols=LEGEND_COLUMNS)


def named_and_unknown(slots: pl.DataFrame, slot_length: int) -> Figure:
    """Stack the two kinds of traffic. The slots' `start` and length are in microseconds."""
    starts = slots["start"].to_numpy()
    edges = np.arange(starts.min(), starts.max() + 2 * slot_length, slot_length)
    places = np.searchsorted(edges, starts)
    times = dates.date2num(edges.astype("datetime64[us]"))
    figure = Figure((WIDTH, 3.8))
    panels = figure.subplots(2, sharex=True)
    for axes, column, unit in zip(panels, ("flows", "payload_bytes"), ("Flows", "Bytes")):
        amounts = slots[column].to_numpy()
        total = np.bincount(places, amounts, len(edges) - 1)
        named = np.bincount(places, amounts * slots["is_named"].to_numpy(), len(edges) - 1)
        axes.stairs(total, times, fill=True, color=UNKNOWN_COLOUR, label="Unknown")
        axes.stairs(named, times, fill=True, color=NAMED_COLOUR, label="Named")
        axes.set_ylabel(f"{unit} in {slot_length // 1_000_000:,} s")
        axes.yaxis.set_major_formatter(EngFormatter())
        axes.yaxis.get_major_locator().set_params(integer=True, nbins=4)
    _set_time_axis(panels[-1], times[0], times[-1])
    marks, names = panels[0].get_legend_handles_labels()
    figure.legend(marks, names, loc="outside upper right", frameon=False, ncols=2)
    return figure


def _set_time_axis(axes: Any, left: float, right: float) -> None:
    margin = max(0.01 * (right - left), 1 / dates.SEC_PER_DAY)
    locator = dates.AutoDateLocator(minticks=3, maxticks=9, tz="UTC")
    axes.set_xlim(left - margin, right + margin)
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, tz="UTC"))
    axes.grid(axis="x", alpha=0.3)
