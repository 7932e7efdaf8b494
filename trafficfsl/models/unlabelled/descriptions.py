"""Says of each group what would let a person name it."""

import polars as pl

from trafficfsl import network
from trafficfsl.domains import registered_domains
from trafficfsl.errors import TrafficError
from trafficfsl.extract.labels.cells import PROTOCOLS
from trafficfsl.models.unlabelled.vectoriser import host_names
from trafficfsl.table.columns import no_rows
from trafficfsl.table.schema import SCHEMA

MOST_LISTED = 4
LEAST_LISTED_SHARE = 0.03  # of a group's flows
LEAST_FILLED_SHARE = 0.1
PROTOCOL_NAMES = {number: name for name, number in PROTOCOLS.items()}
DESCRIBED = ("server_ip", "server_port", "protocol", "start_time", "dns_query")
MAIN_HOST_SHARE = 0.8  # of a group's flows
SERIAL_NUMBER = "^[0-9a-fA-F]{8,}$"
FIRST_TWO_WORDS = r"^([^ ,]+( [^ ,]+)?)"
SERVICES = {
    "22/tcp": "SSH",
    "53/udp": "DNS",
    "53/tcp": "DNS",
    "67/udp": "DHCP",
    "68/udp": "DHCP",
    "80/tcp": "HTTP",
    "123/udp": "NTP",
    "137/udp": "NetBIOS",
    "443/tcp": "HTTPS",
    "443/udp": "QUIC",
    "445/tcp": "SMB",
    "547/udp": "DHCPv6",
    "1883/tcp": "MQTT",
    "1900/udp": "SSDP",
    "5353/udp": "mDNS",
    "5355/udp": "LLMNR",
    "8883/tcp": "MQTT",
}


def describe_groups(grouped: pl.DataFrame) -> pl.DataFrame:
    """Return a row for each group. Its lists hold the commonest values first."""
    if "group" not in grouped.columns:
        raise TrafficError("These flows have no column 'group'. `discover` adds it.")
    blank = pl.DataFrame(no_rows(SCHEMA)).select(DESCRIBED)
    wanted = [name for name in ("group", "known_as", *DESCRIBED) if name in grouped.columns]
    named = grouped.select(wanted).with_columns(*_clients_of(grouped), name=host_names(grouped))
    flows = pl.concat([named, blank], how="diagonal_relaxed").drop_nulls("group")
    asked = pl.col("dns_query").cast(pl.String).str.split(",").list.first()
    flows = flows.with_columns(pl.col("name").fill_null(asked))
    flows = flows.with_columns(domain=registered_domains(flows["name"]))
    known_as = [pl.col("known_as").first()] if "known_as" in flows.columns else []
    groups = flows.group_by("group").agg(
        pl.lit(None, pl.String).alias("label"),
        *known_as,
        flows=pl.len().cast(pl.Int64),
        host_count=pl.col("machine").drop_nulls().n_unique().cast(pl.Int64),
        first_seen=pl.col("start_time").min(),
        last_seen=pl.col("start_time").max(),
        main_share=pl.col("machine").unique_counts().max() / pl.len(),
    )
    lists = {
        "names": pl.col("name"),
        "ports": _service(),
        "servers": pl.col("server_ip"),
        "hosts": pl.col("host"),
        "host_names": pl.col("host_name"),
        "vendors": pl.col("vendor"),
        "domains": pl.col("domain"),
    }
    for title, values in lists.items():
        commonest = _commonest(flows.select("group", value=values.cast(pl.String)))
        groups = groups.join(commonest.rename({"value": title}), on="group", how="left")
    last = ("host_count", "first_seen", "last_seen")
    groups = groups.with_columns(pl.col(*lists).fill_null([]))
    first = ("group", "label", *(["known_as"] if known_as else []))
    rest = pl.exclude(*first, *last, "main_share")
    return groups.select(*first, _title(), rest, *last).sort("group")


def _clients_of(flows: pl.DataFrame) -> pl.DataFrame:
    owners, site = network.clients_of(flows)
    facts = site.hosts().select("machine", "vendor", host_name="name", local_host="host")
    clients = owners.join(facts, "machine", "left", maintain_order="left")
    return clients.select("machine", "host_name", "vendor", host=pl.coalesce("local_host", "host"))


def _title() -> pl.Expr:
    """Such as "Philips Lighting: NTP, ntp.org": who talks, how, and with whom."""

    def first(column: str) -> pl.Expr:
        return pl.col(column).list.first()

    name = pl.when(~first("host_names").str.contains(SERIAL_NUMBER)).then(first("host_names"))
    one = pl.coalesce(name, first("vendors").str.extract(FIRST_TWO_WORDS), first("hosts"))
    is_one = pl.col("main_share") >= MAIN_HOST_SHARE
    who = pl.when(is_one).then(one).otherwise(pl.format("{} hosts", "host_count"))
    peer = pl.coalesce(first("domains"), first("names"), first("servers"))
    what = pl.concat_str(first("ports").replace(SERVICES), peer, separator=", ", ignore_nulls=True)
    title = pl.concat_str(who, what.replace("", None), separator=": ", ignore_nulls=True)
    return title.replace("", None).alias("title")


def _service() -> pl.Expr:
    """Such as 443/tcp, or icmp."""
    number = pl.col("protocol").cast(pl.Int32)
    protocol = number.replace_strict(PROTOCOL_NAMES, default=pl.format("protocol {}", number))
    port = pl.when(pl.col("server_port") > 0).then(pl.col("server_port").cast(pl.Int32))
    return pl.concat_str(port, protocol, separator="/", ignore_nulls=True).replace("", None)


def _commonest(flows: pl.DataFrame) -> pl.DataFrame:
    """List each group's values. The commonest is there however rare, unless few flows have any."""
    counts = flows.group_by("group", "value").len()
    shares = counts.with_columns(share=pl.col("len") / pl.col("len").sum().over("group"))
    share = pl.col("share")
    is_common = (share >= LEAST_LISTED_SHARE) | (share == share.max().over("group"))
    is_filled = share.sum().over("group") >= LEAST_FILLED_SHARE
    listed = shares.drop_nulls("value").filter(is_common & is_filled)
    ranked = listed.sort("share", "value", descending=[True, False])
    return ranked.group_by("group").agg(pl.col("value").head(MOST_LISTED))
