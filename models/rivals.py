"""The default method beside FlowPrint, and beside two methods written from docs/own-methods.md.

python models/rivals.py flowprint phone-apps phone-other
python models/rivals.py outside android40.parquet

Both need the `benchmark` extra.
"""

import argparse
import collections
from pathlib import Path

import numpy as np
import polars as pl
from flowprint.flowprint import FlowPrint
from flowprint.flows import Flow
from lightgbm import LGBMClassifier
from recipe import print_table
from torch import nn

import trafficfsl

ENROLLED_CAPTURES = 2
TCP_AND_UDP = (6, 17)
Names = list[str | None]  # one for each flow of a capture


class TheirTool:
    """FlowPrint (van Ede et al., NDSS 2020), with the server name in place of a certificate."""

    def fit(self, flows: pl.DataFrame) -> None:
        self._model = FlowPrint().fit(self._converted(flows), flows["label"].to_list())

    def names(self, flows: pl.DataFrame) -> Names:
        fingerprints = self._model.fingerprint(self._converted(flows))
        is_known = self._model.detect(fingerprints) == 1
        nearest = self._model.recognize(fingerprints)
        return [name if known else None for name, known in zip(nearest, is_known)]

    def apps(self, flows: pl.DataFrame) -> set[str]:
        """Return what most flows are called, unless that is nothing."""
        ((name, _),) = collections.Counter(self.names(flows)).most_common(1)
        return {name} - {None}

    def _converted(self, flows: pl.DataFrame) -> np.ndarray:
        converted = np.empty(len(flows), object)
        for number, row in enumerate(flows.iter_rows(named=True)):
            flow = converted[number] = Flow()
            flow.src = row["client_ip"]
            flow.sport = row["client_port"]
            flow.dst = row["server_ip"]
            flow.dport = row["server_port"]
            flow.certificate = row["server_name"]
            flow.lengths = np.multiply(row["sizes"], row["directions"]).tolist()
            flow.timestamps = (row["start_time"].timestamp() + np.cumsum(row["gaps"])).tolist()
        return converted


class OurTool:
    def __init__(self, context: bool = True, **options: object) -> None:
        self._context = context
        self._options = options

    def fit(self, flows: pl.DataFrame) -> None:
        self._model = trafficfsl.fit(flows, **self._options)

    def names(self, flows: pl.DataFrame) -> Names:
        return self._model.predict(flows, context=self._context)["prediction"].to_list()

    def apps(self, flows: pl.DataFrame) -> set[str]:
        return {*self._model.predict(flows, by="client")["prediction"].drop_nulls()}


def usable_flows(folder: Path) -> pl.DataFrame:
    flows = trafficfsl.extract_flows(folder)
    return flows.filter(pl.col("protocol").is_in(TCP_AND_UDP), pl.col("sizes").list.len() > 0)


def measured(tool: TheirTool | OurTool, apps: pl.DataFrame, others: pl.DataFrame) -> list[float]:
    """Return the means over five choices of the enrolled captures."""
    unknown = others.partition_by("capture")
    rows = []
    for turn in range(5):
        place = (pl.col("capture").rank("dense") + turn) % pl.col("capture").n_unique()
        is_enrolled = place.over("label") < ENROLLED_CAPTURES
        tool.fit(apps.filter(is_enrolled))
        known = [
            (flows["label"][0], flows)
            for flows in apps.filter(~is_enrolled).partition_by("capture")
        ]
        rows.append(
            [
                np.mean([name == app for app, flows in known for name in tool.names(flows)]),
                np.mean([name is not None for flows in unknown for name in tool.names(flows)]),
                np.mean([tool.apps(flows) == {app} for app, flows in known]),
                np.mean([bool(tool.apps(flows)) for flows in unknown]),
            ]
        )
    return np.mean(rows, axis=0).tolist()


def beside_flowprint(given: argparse.Namespace) -> None:
    """Two captures of each app are enrolled; its others, and those of other apps, are the test."""
    traffic = usable_flows(given.apps), usable_flows(given.others)
    tools: dict[str, TheirTool | OurTool] = {
        "FlowPrint": TheirTool(),
        "trafficfsl": OurTool(context=False),
        "with `--context`": OurTool(),
        "and `--read-names`": OurTool(read_names=True),
        "`bag-of-sizes`, with `--context`": OurTool(method="bag-of-sizes"),
    }
    columns = ["known flows right", "unknown flows named", "captures right", "unknown ones named"]
    rows = ([name, *measured(tool, *traffic)] for name, tool in tools.items())
    print_table("Phone apps", ["", *columns], rows)


class Gru(nn.Module):
    def __init__(self, width=64):
        super().__init__()
        self.gru = nn.GRU(3, width, batch_first=True)

    def forward(self, series):
        states, _ = self.gru(series)
        is_packet = series[..., 1:2] != 0
        return (states * is_packet).sum(1) / is_packet.sum(1).clamp(min=1)


def beside_outside_methods(given: argparse.Namespace) -> None:
    """The table is split 24/8/8 by popularity, and the validation classes are tested."""
    methods = {
        "fingerprint": "fingerprint",
        "GRU": trafficfsl.with_encoder(Gru, "baseline-nn", packets=16),
        # The defaults need 20 rows in a leaf and 3 in a bin, which a support set does not have.
        "LightGBM": LGBMClassifier(
            min_child_samples=1, min_data_in_bin=1, colsample_bytree=0.2, n_jobs=1, verbose=-1
        ),
        "bag-of-sizes": "bag-of-sizes",
        "input-nn": "input-nn",
    }
    result = trafficfsl.evaluate(
        given.flows,
        methods,
        class_counts=(24, 8, 8),
        on="validation",
        shots=5,
        episodes=given.episodes,
        max_flows=2000,
    )
    print_table(result.describe(), *result.rows())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = parser.add_subparsers(required=True)
    flowprint = parts.add_parser("flowprint", description=beside_flowprint.__doc__)
    flowprint.add_argument("apps", type=Path, help="a folder of captures for each app")
    flowprint.add_argument("others", type=Path, help="a folder of captures of other apps")
    flowprint.set_defaults(run=beside_flowprint)
    outside = parts.add_parser("outside", description=beside_outside_methods.__doc__)
    outside.add_argument("flows", type=Path)
    outside.add_argument("--episodes", type=int, default=200)
    outside.set_defaults(run=beside_outside_methods)
    given = parser.parse_args()
    given.run(given)


if __name__ == "__main__":
    main()
