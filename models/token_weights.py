"""Fits the token weights that `fingerprint` ships, and writes them into the package.

python models/token_weights.py android40.parquet sites500.parquet iscx17.parquet iot.parquet \
    pages25.parquet tunnelled79.parquet streams5.parquet malware4.parquet android5.parquet
"""

import argparse
import dataclasses
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from recipe import by_popularity, of_classes, place_in_class

import trafficfsl
from trafficfsl.models.data.examples import Examples
from trafficfsl.models.data.labelled import examples_of
from trafficfsl.models.data.requirements import common_settings
from trafficfsl.models.methods.fingerprint import Fingerprint, training, weights

TABLES = ["android", "sites", "iscx", "iot", "pages", "tunnelled", "streams", "malware", "launches"]
CREDIT = (
    "Fitted on FG-Net's D1; Siby et al., NDSS 2020; ISCX-VPN-2016 (Draper-Gil et al.); IoT Sentinel"
    " (Miettinen et al.); github.com/hjwalt/website-fingerprinting;"
    " github.com/kejriwalrahul/TrafficLeak; Rezaei and Liu, 2018; malware-traffic-analysis.net;"
    " and github.com/Mcdonoughd/CS4516."
)
STEPS = 1600
# Of the fitted logarithms. In full they gain little on these tables, and lose on any left out.
SHRINKAGE = 2 / 3
SHORT_SERIES = 24
MOST_FLOWS = 24_000  # of a table
LEAST_ISCX_FLOWS = 100
LEAST_ISCX_PACKETS = 3
MOST_PADDING = 64  # bytes
MOST_SHIFT = 12
FULL_SEGMENT = 1400


class Source(NamedTuple):
    table: str
    examples: Examples
    share: int  # of the episodes
    ways: int
    shots: tuple[int, ...]
    queries: int
    inverse_temperature: float  # higher where classes differ in few of many tokens


def cleaned_iscx(flows):
    flows = flows.filter(~pl.col("chatter"), pl.col("sizes").list.len() >= LEAST_ISCX_PACKETS)
    return flows.filter(pl.len().over("label") >= LEAST_ISCX_FLOWS)


def every_second_class(flows, first):
    return of_classes(flows, sorted(flows["label"].unique())[first::2])


def padded(flows):
    """Add random bytes to each packet that is not full."""
    random = np.random.default_rng(0)
    sizes = [
        np.where(row < FULL_SEGMENT, row + random.integers(MOST_PADDING, size=len(row)), row)
        for row in flows["sizes"].to_numpy()
    ]
    return flows.with_columns(pl.Series("sizes", sizes).cast(flows.schema["sizes"]))


def shifted(examples):
    """Give each side of each flow an overhead of its own, as an unknown framing would."""
    flows = examples.flows
    shifts = np.random.default_rng(0).integers(MOST_SHIFT, size=(2, len(flows)))
    sent, received = shifts.repeat(np.diff(flows.offsets), axis=1)
    sizes = (flows.sizes + np.where(flows.sizes > 0, sent, -received)).astype(np.int32)
    return dataclasses.replace(examples, flows=dataclasses.replace(flows, sizes=sizes))


def read_examples(flows):
    flows = flows.filter(pl.col("sizes").list.len() > 0)
    flows = flows.filter(place_in_class() < MOST_FLOWS // flows["label"].n_unique())
    learner = Fingerprint(Fingerprint.options_type(), common_settings(flows))
    _, examples = examples_of(flows, learner.reader)
    return dataclasses.replace(examples, flows=learner.standardised(examples.flows))


def sources_of(tables):
    """They hold only base apps and sites, and every second page and tunnelled site."""
    apps, sites = (
        read_examples(of_classes(tables[name], by_popularity(tables[name])[0]))
        for name in ("android", "sites")
    )
    tunnelled = every_second_class(tables["tunnelled"], 0)
    short_sites = dataclasses.replace(sites, flows=sites.flows.take(slice(None), SHORT_SERIES))
    pages = every_second_class(tables["pages"], 0)
    return [
        Source("android", apps, 10, 6, (1, 3, 5, 5), 8, 3),
        Source("iscx", read_examples(cleaned_iscx(tables["iscx"])), 10, 5, (1, 3, 5, 5), 8, 3),
        Source("launches", read_examples(tables["launches"]), 5, 5, (3, 5, 15), 10, 3),
        Source("iot", read_examples(tables["iot"]), 2, 8, (1, 3, 5), 6, 3),
        Source("malware", read_examples(tables["malware"]), 2, 4, (1, 3, 5), 8, 4),
        Source("sites", short_sites, 2, 30, (1, 1, 2), 2, 8),
        Source("sites", sites, 4, 30, (1, 1, 2), 2, 8),
        Source("sites", shifted(sites), 1, 30, (1, 2), 2, 8),
        Source("streams", read_examples(tables["streams"]), 3, 5, (1, 3, 5), 4, 8),
        Source("pages", read_examples(pages), 6, 10, (1, 3, 5), 2, 12),
        Source("tunnelled", read_examples(tunnelled), 5, 15, (1, 2), 2, 12),
        Source("tunnelled", read_examples(padded(tunnelled)), 2, 15, (2,), 2, 12),
    ]


def fitted_terms(sources):
    """Return the terms of the weights that need no base."""
    random = np.random.default_rng(0)
    streams = [
        training.BaseTokens(source.examples).episodes(
            source.ways, source.shots, source.queries, random
        )
        for source in sources
    ]
    shares = np.array([source.share for source in sources])

    def episodes():
        while True:
            number = random.choice(len(streams), p=shares / shares.sum())
            episode = next(streams[number])
            places = {name: at for name, at in episode.places.items() if name != "by_idf"}
            yield episode._replace(
                places=places, inverse_temperature=sources[number].inverse_temperature
            )

    terms = training.learn_terms(weights.equal_weights(), episodes(), STEPS)
    return {
        term: SHRINKAGE * terms[term]
        for table in ("by_cell", "by_repeats")
        for term in weights.TERMS[table]
    }


def write(terms, path):
    rows = [
        f"  {json.dumps(term)}: {json.dumps((values.ravel().round(2) + 0).tolist())}"
        for term, values in terms.items()
    ]
    path.write_text(
        f'{{"credit": {json.dumps(CREDIT)},\n"terms": {{\n' + ",\n".join(rows) + "\n}}\n"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for table in TABLES:
        parser.add_argument(table, type=Path, help="a flow table")
    parser.add_argument("-o", "--output", type=Path, default=weights.SHIPPED)
    given = parser.parse_args()
    tables = {name: trafficfsl.read_flows(getattr(given, name)) for name in TABLES}
    write(fitted_terms(sources_of(tables)), given.output)


if __name__ == "__main__":
    main()
