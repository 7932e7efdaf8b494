"""Lists a site's machines, with or without a model."""

from collections.abc import Sequence
from typing import Any

import polars as pl

import trafficfsl
from trafficfsl import network
from trafficfsl.api import outputs
from trafficfsl.arguments import checked
from trafficfsl.errors import TrafficError, UsageError
from trafficfsl.evaluation.reports import check_report_output
from trafficfsl.sources import Source
from trafficfsl.storage import PathLike
from trafficfsl.table.filtering import Condition

OWN_COLUMNS = {"host", "addresses"}  # which show that a file is an earlier output
CONDITIONS = ("mac", "address", "vlan", "tunnel_id")


@checked
def hosts(
    flows: Any,
    model: "trafficfsl.Model | None" = None,
    *,
    local: str | Sequence[Any] | None = None,
    where: Condition | None = None,
    output: PathLike | None = None,
    rules: PathLike | None = None,
    report: PathLike | None = None,
    keep_going: bool = False,
) -> pl.DataFrame:
    """Return a row for each local machine, with its addresses, vendor, name and domains.

    Args:
        flows: A frame, flow tables or captures.
        model: Add the class that each machine matches.
        local: The site's networks, such as "10.0.0.0/8". By default the traffic tells them.
        where: Use only the flows that meet this SQL condition or Polars expression.
        output, rules, report: Also write the rows, a CSV to label them in, or an HTML page.
        keep_going: Warn of a capture that cannot be read, in place of raising `TrafficError`.

    >>> trafficfsl.hosts("home.pcap")["name"].to_list()
    ['camera-door', 'thermostat', 'nas', 'pi', 'phone']
    """
    target = outputs.check_output(output, OWN_COLUMNS) if output else None
    rules_target = outputs.check_rules_output(rules) if rules else None
    report_target = check_report_output(report) if report else None
    if target and rules_target and target.path == rules_target.path:
        raise UsageError(f"{target} cannot be both the output and the rules. Give two names.")

    source = Source(flows, **({} if model is None else model.extraction_options))
    if model is None:
        site = _network_of(source, local, where, keep_going)
        site.warn()
        found = site.hosts().drop("machine", "served_share")
    else:
        from trafficfsl.api.predicting import iter_predictions

        if rules and source.has_pipe:
            raise UsageError("--rules with --model reads the input twice. Save the pipe to a file.")
        options: dict[str, Any] = {"local": local, "where": where, "keep_going": keep_going}
        found = pl.concat(
            iter_predictions(model, flows, by="host", report=report, live=False, **options)
        )
        if rules:
            site = _network_of(source, local, where, keep_going)

    if target:
        outputs.write_rows(iter([found]), target)
    if rules_target:
        outputs.write_rules(_rules_for(site), rules_target)
    if report_target and model is None:
        # Matplotlib takes half a second.
        from trafficfsl.evaluation.reports.inventory import write_hosts_page

        write_hosts_page(found, report_target)
    return found


def _network_of(
    source: Source, local: str | Sequence[Any] | None, where: Condition | None, keep_going: bool
) -> network.Network:
    site = network.Network(local or ())
    for frame in source.read(network.COLUMNS, where).telling(keep_going):
        if "client_ip" not in frame.columns or 0 < frame["client_ip"].null_count() == len(frame):
            raise TrafficError("These flows have no client_ip, which a list of hosts needs.")
        site.add(network.endpoints_of(frame))
    return site


def _rules_for(site: network.Network) -> pl.DataFrame:
    """The first rule that fits either end labels a flow, so the servers come last."""
    machines = site.hosts().drop(CONDITIONS, strict=False).with_row_index("place")
    rows = machines.join(site.marks(), on="machine")
    in_any_segment = pl.col("vlan").is_null() & pl.col("tunnel_id").is_null()
    rows = rows.sort(in_any_segment, pl.col("served_share") > 0.5, "place", *CONDITIONS)
    return rows.select(
        "host",
        pl.lit(None, pl.String).alias("label"),
        *("name", "vendor", "domains", "flows", "mac", "address"),
        *(name for name in ("vlan", "tunnel_id") if rows[name].count()),
    )
