"""Finds what in a flow table would spoil a model, and says how to mend it."""

from collections.abc import Iterator
from typing import NamedTuple

import polars as pl

from trafficfsl.errors import list_some
from trafficfsl.features.summary import TCP
from trafficfsl.table.columns import no_rows
from trafficfsl.table.reading import to_frame
from trafficfsl.table.schema import SCHEMA

# DNS, DHCP, NTP, NetBIOS, SSDP, WS-Discovery, mDNS and LLMNR; and multicast and broadcast.
NOT_CHATTER = (
    "NOT COALESCE(server_port IN (53,67,68,123,137,138,546,547,1900,3702,5353,5355) "
    "OR server_ip ~ '^(22[4-9]|23[0-9])[.]|^ff..:|^255[.]', FALSE)"
)
# These are made null where a table lacks them.
KEPT = (
    "label",
    "capture",
    "start_time",
    "protocol",
    "server_name",
    "server_ip",
    "server_port",
    "gaps",
)
WORTH_A_REMARK = 0.05  # of the flows
ETHERNET_PAYLOAD = 1460
TUNNEL_PAYLOAD = 1380
LARGE_SEGMENT = 1000
LEAST_KEPT_SHARE = 0.05  # of each class, by a filter that is proposed
LEAST_FLOWS = 10  # to judge how a class was captured


class Pitfall(NamedTuple):
    finding: str
    remedy: str
    where: str | None = None
    keeps: str = ""  # what is left after `where`

    @property
    def option(self) -> str:
        """The condition as it would be typed in a shell."""
        return f'--where "{self.where}"' if self.where else ""


class CaptureStyle(NamedTuple):
    """A mark that the set-up of a capture leaves on its flows."""

    telling_flows: pl.Expr
    is_shown: pl.Expr  # by a class
    description: str
    advice: str = ""


def traits_of(frame: pl.DataFrame) -> pl.DataFrame:
    """Reduce flows to the few values that inspection needs."""
    frame = pl.concat([to_frame(no_rows(SCHEMA)).select(KEPT), frame], how="diagonal_relaxed")
    marked = frame.schema.get("chatter") == pl.Boolean
    milliseconds = pl.element().cast(pl.Float64) * 1000
    fine_gaps = ((milliseconds - milliseconds.round()).abs() > 0.01) & (milliseconds < 1000)
    return frame.select(
        *("label", "capture", "start_time", "protocol", "server_name", "settings"),
        marked_chatter=pl.col("chatter") if marked else pl.lit(False),
        chatter=~pl.sql_expr(NOT_CHATTER),
        series=pl.struct("sizes", "directions").hash(),
        length=pl.col("sizes").list.len(),
        largest=pl.col("sizes").list.max(),
        two_way=pl.col("directions").list.max() != pl.col("directions").list.min(),
        timed=pl.col("gaps").list.eval(pl.element().is_between(1e-9, 1)).list.any(),
        finely_timed=pl.col("gaps").list.eval(fine_gaps).list.any(),
    )


def find_pitfalls(traits: pl.DataFrame) -> list[Pitfall]:
    if traits.is_empty():
        return []
    flows = traits.filter(pl.col("label").is_not_null(), pl.col("length") > 0)
    if flows.is_empty():
        remedy = (
            "Put each class's captures in a folder of its own, or extract with --label or --labels."
        )
        return [
            Pitfall("No flow has both a label and a payload, so there is nothing to learn.", remedy)
        ]
    return [
        *_chatter(flows),
        *_lone_captures(flows),
        *_shared_series(flows),
        *_capture_styles(flows),
    ]


def _filtering(
    finding: str, remedy: str, where: str, flows: pl.DataFrame, is_kept: pl.Expr
) -> Pitfall:
    """Propose a filter of flows, unless it would leave next to nothing of a class."""
    shares = flows.group_by("label").agg(kept=is_kept.mean()).sort("kept", "label")
    name, least = shares.row(0)
    if least < LEAST_KEPT_SHARE:
        lost = shares.filter(pl.col("kept") < LEAST_KEPT_SHARE).rows()
        listed = list_some(f"{label} ({kept:.1%})" for label, kept in lost)
        return Pitfall(
            finding, f"No filter is proposed, since it would keep too little of {listed}."
        )
    count = len(flows.filter(is_kept))
    keeps = (
        f"That keeps {count:,} of {len(flows):,} usable flows ({count / len(flows):.0%}), and at "
        f"least {least:.0%} of each class ({name})."
    )
    return Pitfall(finding, remedy, where, keeps)


def _chatter(flows: pl.DataFrame) -> Iterator[Pitfall]:
    for column, where in (("marked_chatter", "NOT chatter"), ("chatter", NOT_CHATTER)):
        if (share := flows[column].sum() / len(flows)) >= WORTH_A_REMARK:
            finding = (
                f"{share:.0%} of the flows are LAN chatter, such as DNS, NTP and discovery. It "
                "tells of the device and its network, and not of an application."
            )
            remedy = "Unless the classes are devices, leave it out:"
            yield _filtering(finding, remedy, where, flows, ~pl.col(column).fill_null(True))
            return


def _lone_captures(flows: pl.DataFrame) -> Iterator[Pitfall]:
    is_lone = pl.col("capture").n_unique().over("label") == 1
    if lone := flows.filter(is_lone)["label"].unique().sort().to_list():
        finding = (
            f"{len(lone):,} of the classes come from one capture each: {list_some(lone)}. A model "
            "may learn the occasion, and no evaluation can tell."
        )
        yield Pitfall(finding, "Capture them again on another day.")


def _shared_series(flows: pl.DataFrame) -> Iterator[Pitfall]:
    flows = flows.with_columns(shared=pl.col("label").n_unique().over("series") > 1)
    if (share := flows["shared"].sum() / len(flows)) < WORTH_A_REMARK:
        return
    finding = f"{share:.0%} of the flows have a series that also occurs under another label."
    for least in (2, 3, 4, 6, 10):
        is_long = pl.col("length") >= least
        longer = flows.filter(is_long)["shared"]
        if len(longer) and longer.sum() / len(longer) < share / 2:
            remedy = f"Of those with {least} packets or more, {longer.sum() / len(longer):.0%} do:"
            yield _filtering(finding, remedy, f"ARRAY_LENGTH(sizes) >= {least}", flows, is_long)
            return
    groups = (
        flows.filter("shared").group_by("series").agg(pl.col("label").unique().sort(), pl.len())
    )
    worst = groups.group_by("label").agg(pl.sum("len")).sort("len", descending=True)["label"][0]
    yield Pitfall(
        f"{finding} Most entangled: {list_some(worst.to_list())}.",
        "Give twins one label with --labels RULES.csv, and judge whole captures with "
        "predict --by capture.",
    )


def _known_styles() -> list[CaptureStyle]:
    is_tcp = pl.col("protocol") == TCP
    large = pl.col("largest").filter(is_tcp & (pl.col("largest") >= LARGE_SEGMENT))
    are_merged = (large > ETHERNET_PAYLOAD).mean() > 0.2
    are_capped = (large.max() < TUNNEL_PAYLOAD) & ((large == large.max()).mean() > 0.5)
    finely_timed = pl.col("finely_timed").filter("timed")
    two_way = pl.col("two_way").filter(is_tcp & (pl.col("length") > 2))
    no_offload = " and after ethtool -K IFACE gro off tso off"
    return [
        CaptureStyle(large, are_merged, "segments merged by offload", no_offload),
        CaptureStyle(large, are_capped, "only small segments, as inside a VPN"),
        CaptureStyle(finely_timed, finely_timed.mean() < 0.02, "times in whole milliseconds"),
        CaptureStyle(two_way, two_way.mean() < 0.02, "one direction of TCP only"),
    ]


def _capture_styles(flows: pl.DataFrame) -> Iterator[Pitfall]:
    for style in _known_styles():
        by_class = flows.group_by("label").agg(
            count=style.telling_flows.len(), shows=style.is_shown
        )
        judged = by_class.filter(pl.col("count") >= LEAST_FLOWS)
        names = judged.filter("shows")["label"].sort().to_list()
        if 0 < len(names) < len(judged):
            yield Pitfall(
                f"Classes were captured in different ways. Only {len(names):,} of {len(judged):,} "
                f"have {style.description}: {list_some(names)}. A model may learn the set-up.",
                f"Capture all classes at the same place{style.advice}.",
            )
    if flows["settings"].n_unique() > 1:
        finding = "The flows were extracted or imported with different settings."
        yield Pitfall(finding, "Extract all captures again with one command.")
