"""The page of `discover`: how large each group is, when it was active, and what it talks to."""

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from trafficfsl.evaluation.reports import charts
from trafficfsl.evaluation.reports.page import Page
from trafficfsl.storage import Location
from trafficfsl.text import plain

MOST_DRAWN = 50
LONGEST_TITLE = 52
TIME_BINS = 240
TIME_TICKS = 5
TICK_WIDTH = 0.15  # of the axis
LONGEST_PAUSE_SECONDS = 600  # captures may lie months apart
TICK_FORMAT = "%Y-%m-%d\n%H:%M:%S"
TIME_FORMAT = "%Y-%m-%d %H:%M"
NEW_COLOUR = "tab:orange"
KNOWN_COLOUR = "tab:blue"


def write_groups_page(grouped: pl.DataFrame, groups: pl.DataFrame, target: Location) -> None:
    """`groups` is from `describe_groups`."""
    page = Page("Groups of flows")
    page.add("p", _overview(grouped, groups))
    drawn = groups.head(MOST_DRAWN)
    which = "" if len(drawn) == len(groups) else f", for the {MOST_DRAWN} largest"
    if len(drawn) > 1:
        page.chart(f"Flows of each group{which}", _sizes, drawn)
    if len(drawn) and drawn["first_seen"].is_not_null().any():
        page.chart(f"When each group was active{which}", _activity, grouped, drawn)
    if len(groups):
        page.add("h2", "The groups")
        page.table(*_listing(groups))
    page.save(target)


def _overview(grouped: pl.DataFrame, groups: pl.DataFrame) -> str:
    text = (
        f"Groups: {len(groups):,}. They hold {groups['flows'].sum():,} of the {len(grouped):,} "
        "flows; the others fit nowhere, or in several. One app or device may have several groups."
    )
    if "known_as" in groups.columns:
        text += f" The model does not know {groups['known_as'].null_count():,} of the groups."
    return text


def _listing(groups: pl.DataFrame) -> tuple[list[str], list[tuple[object, ...]]]:
    known_as = {"Known as": pl.col("known_as").fill_null("new")} if "known_as" in groups else {}
    others = pl.col("host_count") - pl.col("hosts").list.len()
    more_hosts = pl.when(others > 0).then(pl.format("and {} more", others))
    times = pl.col("first_seen", "last_seen").dt.to_string(TIME_FORMAT)
    listed = groups.select(
        Group="group",
        **known_as,
        Title="title",
        Flows="flows",
        **{"Names, or servers": _joined("names").fill_null(_joined("servers"))},
        Ports=_joined("ports"),
        Hosts=pl.concat_str(_joined("hosts"), more_hosts, separator=" ", ignore_nulls=True),
        **{"Their names, or vendors": _joined("host_names").fill_null(_joined("vendors"))},
        **{"First and last seen (UTC)": pl.concat_list(times)},
    )
    return listed.columns, listed.rows()


def _joined(column: str) -> pl.Expr:
    return pl.col(column).list.join(", ").replace("", None)


def _with_titles(groups: pl.DataFrame) -> tuple[Figure, Axes]:
    known_as = ["known_as"] if "known_as" in groups.columns else []
    name = pl.coalesce(*known_as, "title")
    title = pl.concat_str("group", name, separator=": ", ignore_nulls=True)
    titles = [plain(text) for text in groups.select(title.str.head(LONGEST_TITLE)).to_series()]
    figure, axes = charts.by_class(titles)
    axes.set_yticks(range(len(titles)), titles)
    return figure, axes


def _sizes(groups: pl.DataFrame) -> Figure:
    figure, axes = _with_titles(groups)
    places = np.arange(len(groups))
    flows = groups["flows"].to_numpy()
    if "known_as" in groups.columns:
        is_new = groups["known_as"].is_null().to_numpy()
        for rows, colour, kind in ((is_new, NEW_COLOUR, "new"), (~is_new, KNOWN_COLOUR, "known")):
            if rows.any():
                axes.barh(places[rows], flows[rows], color=colour, label=kind)
        axes.legend(loc="lower right", frameon=False)
    else:
        axes.barh(places, flows)
    axes.set_xlabel("Flows")
    axes.grid(axis="x", alpha=0.3)
    return figure


def _activity(grouped: pl.DataFrame, groups: pl.DataFrame) -> Figure:
    flows = grouped.select("group", "start_time").drop_nulls()
    flows = flows.join(groups.select("group").with_row_index("lane"), on="group").sort("start_time")
    pauses = flows["start_time"].diff().dt.total_microseconds().fill_null(0).to_numpy() / 1e6
    seconds = np.cumsum(pauses.clip(max=LONGEST_PAUSE_SECONDS))
    span = max(seconds[-1], 1)
    lanes = (-0.5, len(groups) - 0.5)
    counts, _, _ = np.histogram2d(
        flows["lane"].to_numpy(), seconds, (len(groups), TIME_BINS), (lanes, (0, span))
    )
    figure, axes = _with_titles(groups)
    image = axes.imshow(
        np.ma.masked_equal(counts, 0),
        cmap="winter_r",
        norm=LogNorm(1, max(counts.max(), 10)),
        extent=(0, span, *lanes[::-1]),
        aspect="auto",
        interpolation="none",
    )
    # Each tick is at a flow, since a moment inside a shortened pause has no one time.
    ticked = np.searchsorted(seconds, np.linspace(0, seconds[-1], TIME_TICKS))
    ticked = ticked[np.diff(seconds[ticked], prepend=-span) >= TICK_WIDTH * span]
    times = flows["start_time"][ticked].dt.to_string(TICK_FORMAT)
    axes.set_xticks(seconds[ticked], times.to_list())
    is_shortened = pauses.max() > LONGEST_PAUSE_SECONDS
    axes.set_xlabel("UTC, with long pauses shortened" if is_shortened else "UTC")
    figure.colorbar(image, label="Flows started", format="%d", shrink=0.7)
    return figure
