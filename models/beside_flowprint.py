"""trafficfsl beside FlowPrint (van Ede et al., NDSS 2020), on the same flows.

Two captures of each app are enrolled; the others, and captures of other apps, are the test.
Both get the flow table's TCP and UDP flows; FlowPrint has the server name in place of a
certificate.
"""

import argparse
import collections
from pathlib import Path

import numpy as np
import polars as pl
from flowprint.flowprint import FlowPrint
from flowprint.flows import Flow
from recipe import print_table

import trafficfsl

ENROLLED_CAPTURES = 2
TCP_AND_UDP = (6, 17)
Names = list[str | None]  # one for each flow of a capture


class TheirTool:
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
    def __init__(self, context: bool = True, **options: bool) -> None:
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


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("apps", type=Path, help="a folder of captures for each app")
    parser.add_argument("others", type=Path, help="a folder of captures of other apps")
    given = parser.parse_args()
    traffic = usable_flows(given.apps), usable_flows(given.others)
    tools = {
        "FlowPrint": TheirTool(),
        "trafficfsl": OurTool(),
        "trafficfsl without --context": OurTool(context=False),
        "trafficfsl --read-names": OurTool(read_names=True),
    }
    header = [
        "",
        "known flows right",
        "unknown flows named",
        "captures right",
        "unknown ones named",
    ]
    print_table(
        "Phone apps", header, ([name, *measured(tool, *traffic)] for name, tool in tools.items())
    )
