"""Fits on the earlier half of each app's flows, labelled by domain, and names the later half.

python models/domain_labels.py android5.parquet
"""

import argparse
from typing import Any

import polars as pl
from recipe import print_table

import trafficfsl
from trafficfsl.domains import flow_domains

LEAST_FLOWS = 5  # of a domain that is fitted; the others stand for unknown traffic
HIDDEN_HELLO_BYTES = 700
METHODS: dict[str, dict[str, Any]] = {
    "`--labels domain`": {},
    "the same, with `ignore_hello=False`": {"ignore_hello": False},
    "`bag-of-sizes`": {"method": "bag-of-sizes"},
    "`random-forest`": {"method": "random-forest"},
}


def with_one_hello_size(flows: pl.DataFrame) -> pl.DataFrame:
    sizes = pl.col("sizes")
    hidden = pl.concat_list(pl.lit(HIDDEN_HELLO_BYTES, pl.Int32), sizes.list.slice(1))
    has_hello = pl.col("server_name").is_not_null() & (pl.col("directions").list.first() == 1)
    changed = flows.with_columns(sizes=pl.when(has_hello).then(hidden).otherwise(sizes))
    return trafficfsl.import_flows(changed, "sequences", packets=64)  # for its views


def shares(model: trafficfsl.Model, flows: pl.DataFrame) -> str:
    found = model.predict(flows)
    known = found.filter(pl.col("label").is_in(model.classes))
    others = found.filter(~pl.col("label").is_in(model.classes))
    nearest = (known["nearest"] == known["label"]).mean()
    named = known["prediction"].eq_missing(known["label"]).mean()
    return f"{nearest:.2f}, {named:.2f}, {others['prediction'].is_not_null().mean():.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table")
    flows = trafficfsl.read_flows(parser.parse_args().table)
    is_early = pl.col("start_time") <= pl.col("start_time").median().over("label")
    flows = flows.with_columns(is_early=is_early, label=flow_domains(flows)).drop_nulls("label")
    flows = flows.filter(pl.col("sizes").list.len() > 0)
    earlier = flows.filter("is_early").filter(pl.len().over("label") >= LEAST_FLOWS)
    later = flows.filter(~pl.col("is_early"))
    known = later["label"].is_in(earlier["label"].unique().implode())
    print(f"{earlier['label'].n_unique()} domains, from {len(earlier):,} flows.")
    print(f"Later flows: {known.sum():,} of those, and {(~known).sum():,} of others.")
    rows = []
    for name, options in METHODS.items():
        model = trafficfsl.fit(earlier, labels="domain", **options)
        rows.append([name, shares(model, later), shares(model, with_one_hello_size(later))])
    columns = ["", "As recorded", "Every ClientHello one size"]
    print_table("Nearest right, named right, other domains named", columns, rows)


if __name__ == "__main__":
    main()
