"""Times the whole commands `adapt` on 100,000 flows and `discover` on a million.

    python models/unlabelled_speed.py android40.parquet

The table's captures are dealt out to phones, again and again until there are enough flows.
"""

import argparse
import itertools
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq
from day_on_a_phone import day_on_a_phone, without_truth
from recipe import of_classes, print_table
from scale import run

import trafficfsl

PHONES_A_DEAL = 10
ENROLLED_APPS = 5
SHOTS = 5


def days(flows: pl.DataFrame) -> Iterator[pl.DataFrame]:
    owners = flows["capture"].rank("dense") % PHONES_A_DEAL
    for phone in itertools.count():
        own = flows.filter(owners == phone % PHONES_A_DEAL)
        address = f"10.0.{phone // 250}.{phone % 250 + 1}"
        yield without_truth(day_on_a_phone(own, phone, client_ip=address))


def write_site(flows: pl.DataFrame, count: int, path: Path) -> None:
    tables = (day.to_arrow() for day in days(flows))
    first = next(tables)
    with pq.ParquetWriter(path, first.schema) as writer:
        for table in itertools.chain([first], tables):
            writer.write_table(table.slice(0, count))
            count -= len(table)
            if count <= 0:
                return


def prepare(table: Path, base_path: Path | None, folder: Path) -> None:
    flows = trafficfsl.read_flows(table)
    write_site(flows, 100_000, folder / "small.parquet")
    write_site(flows, 1_000_000, folder / "large.parquet")
    shots = flows.group_by("label", maintain_order=True).head(SHOTS)
    apps = flows["label"].unique().sort()[:ENROLLED_APPS].to_list()
    first_captures = flows.filter(pl.col("capture") == pl.col("capture").first().over("label"))
    for name, labelled in (("all", shots), ("some", of_classes(first_captures, apps))):
        if base_path:
            model = trafficfsl.load_model(base_path).enroll(labelled, replace=True)
        else:
            model = trafficfsl.fit(labelled)
        model.save(folder / f"{name}.safetensors")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("flows", type=Path, help="a flow table")
    parser.add_argument("--model", type=Path, help="a base model to enrol in")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # In a process of its own: on Linux, a child's peak memory starts at its parent's.
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            pool.submit(prepare, given.flows, given.model, folder).result()
        small = (folder / "small.parquet", "-o", folder / "adapted.safetensors")
        outputs = ("-o", folder / "grouped.parquet", "--rules", folder / "groups.csv")
        warming = ["adapt", folder / "some.safetensors", *small]
        run([*warming, "--where", "client_ip = '10.0.0.1'"])
        commands = {
            "`adapt`, 100,000 flows": ("adapt", folder / "some.safetensors", *small),
            "`adapt --all-known`": ("adapt", folder / "all.safetensors", *small, "--all-known"),
            "`discover`, 1,000,000 flows": ("discover", folder / "large.parquet", *outputs),
        }
        costs = {title: run(list(arguments)) for title, arguments in commands.items()}
    rows = [[title, *(f"{value:.1f}" for value in cost)] for title, cost in costs.items()]
    print_table("Whole commands", ["Command", "Seconds", "CPU seconds", "Peak GB"], rows)


if __name__ == "__main__":
    main()
