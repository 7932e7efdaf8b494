import shlex
from typing import TYPE_CHECKING

import click

from trafficfsl.cli import options
from trafficfsl.cli.printing import count, say, table

if TYPE_CHECKING:
    import polars as pl

ROWS_SHOWN = 40
VALUES_SHOWN = 2
TIME_FORMAT = "%m-%d %H:%M"


@click.command("discover")
@options.inputs
@click.option("-o", "--output", metavar="FLOWS.parquet", help="Write the flows with their groups.")
@click.option("--rules", metavar="GROUPS.csv", help="Write a row for each group, to label it in.")
@click.option("--model", "model_path", metavar="MODEL", help="Mark the groups that it knows.")
@options.report
@options.where
@options.device
@options.as_json
def command(
    inputs: tuple[str, ...],
    output: str | None,
    rules: str | None,
    model_path: str | None,
    report: str | None,
    where: str | None,
    device: str,
    as_json: bool,
) -> None:
    """Sort unlabelled flows into groups that look like one app or device.

    \b
    Example:
      trafficfsl discover site.pcap -o grouped.parquet --rules groups.csv
      # fill in some labels in groups.csv, and then:
      trafficfsl fit grouped.parquet --labels groups.csv -o model.safetensors
    """
    from trafficfsl import describe_groups, discover, load_model
    from trafficfsl.storage import shown

    if rules and not output:
        raise click.UsageError("--rules needs -o: the rules apply to the table with the groups.")
    model = load_model(model_path, device) if model_path else None
    with options.interrupt_ends_pipe("-" in inputs):
        grouped = discover(inputs, model, where=where, output=output, rules=rules, report=report)
    groups = describe_groups(grouped)
    if as_json:
        print(groups.write_json())
        return
    if len(groups):
        _show(groups.head(ROWS_SHOWN))
    if len(groups) > ROWS_SHOWN:
        say(f"And {len(groups) - ROWS_SHOWN:,} more, which --rules, --report or --json lists.")
    flows = count(len(grouped), "flow")
    say(f"Found {count(len(groups), 'group')}, with {groups['flows'].sum():,} of the {flows}.")
    if written := [shown(path) for path in (output, rules, report) if path]:
        say(f"Wrote {', '.join(written)}.")
    if rules and output and len(groups):
        paths = shlex.join([shown(output), "--labels", shown(rules)])
        fit = f"trafficfsl fit {paths} -o model.safetensors"
        say(f"Fill in the labels of the groups that you know, and then run: {fit}")


def _show(groups: "pl.DataFrame") -> None:
    import polars as pl

    def listed(column: str) -> pl.Expr:
        return pl.col(column).list.head(VALUES_SHOWN).list.join(", ").replace("", None)

    several_hosts = pl.format("{} hosts", "host_count")
    known_as = {"known as": pl.col("known_as").fill_null("NEW")} if "known_as" in groups else {}
    columns = groups.select(
        "group",
        **known_as,
        title="title",
        flows="flows",
        hosts=pl.when(pl.col("host_count") > 1).then(several_hosts).otherwise(listed("hosts")),
        first=pl.col("first_seen").dt.to_string(TIME_FORMAT),
        last=pl.col("last_seen").dt.to_string(TIME_FORMAT),
        ports=listed("ports"),
    )
    filled = [column for column in columns if column.count()]
    table([column.name for column in filled], zip(*filled))
