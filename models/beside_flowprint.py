"""trafficfsl beside FlowPrint (van Ede et al., NDSS 2020), which needs tshark.

Two captures of each app are enrolled; the others, and captures of other apps, are the test. Each
tool reads the captures itself, so their flows differ a little.
"""

import argparse
import collections
from pathlib import Path

import numpy as np
from flowprint.flowprint import FlowPrint
from flowprint.preprocessor import Preprocessor
from recipe import print_table

import trafficfsl

ENROLLED_CAPTURES = 2
Names = list[str | None]  # one for each flow of a capture


class TheirTool:
    def __init__(self, paths: list[Path]) -> None:
        self._flows = {path: Preprocessor().process([str(path)], [""])[0] for path in paths}

    def fit(self, paths: list[Path]) -> None:
        flows = [flow for path in paths for flow in self._flows[path]]
        labels = [path.parent.name for path in paths for _ in self._flows[path]]
        self._model = FlowPrint().fit(flows, labels)

    def names(self, path: Path) -> Names:
        fingerprints = self._model.fingerprint(self._flows[path])
        is_known = self._model.detect(fingerprints) == 1
        nearest = self._model.recognize(fingerprints)
        return [name if known else None for name, known in zip(nearest, is_known)]

    def apps(self, path: Path) -> set[str]:
        """Return the app that most of the named flows have."""
        counts = collections.Counter(filter(None, self.names(path)))
        return {name for name, _ in counts.most_common(1)}


class OurTool:
    def __init__(self, paths: list[Path], **options: bool) -> None:
        self._options = options
        self._flows = {
            path: trafficfsl.extract_flows(path, label=path.parent.name) for path in paths
        }

    def fit(self, paths: list[Path]) -> None:
        self._model = trafficfsl.fit([self._flows[path] for path in paths], **self._options)

    def names(self, path: Path) -> Names:
        return self._model.predict(self._flows[path], context=True)["prediction"].to_list()

    def apps(self, path: Path) -> set[str]:
        return {*self._model.predict(self._flows[path], by="client")["prediction"].drop_nulls()}


def measured(tool: TheirTool | OurTool, apps: list[list[Path]], others: list[Path]) -> list[float]:
    rows = []
    for turn in range(len(apps[0])):
        turned = [own[turn:] + own[:turn] for own in apps]
        tool.fit([path for own in turned for path in own[:ENROLLED_CAPTURES]])
        tested = [path for own in turned for path in own[ENROLLED_CAPTURES:]]
        rows.append(
            [
                np.mean([name == path.parent.name for path in tested for name in tool.names(path)]),
                np.mean([name is not None for path in others for name in tool.names(path)]),
                np.mean([tool.apps(path) == {path.parent.name} for path in tested]),
                np.mean([bool(tool.apps(path)) for path in others]),
            ]
        )
    return np.mean(rows, axis=0).tolist()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("apps", type=Path, help="a folder of captures for each app")
    parser.add_argument("others", type=Path, help="a folder of captures of other apps")
    given = parser.parse_args()
    apps = [sorted(folder.iterdir()) for folder in sorted(given.apps.iterdir())]
    others = sorted(given.others.iterdir())
    paths = [*(path for own in apps for path in own), *others]
    tools = {
        "FlowPrint": TheirTool(paths),
        "trafficfsl": OurTool(paths),
        "trafficfsl --read-names": OurTool(paths, read_names=True),
    }
    header = [
        "",
        "known flows named right",
        "unknown flows named",
        "captures: their app alone",
        "unknown captures named",
    ]
    print_table(
        "Four phone apps",
        header,
        ([name, *measured(tool, apps, others)] for name, tool in tools.items()),
    )
