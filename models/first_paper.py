"""CL-MetaFlow's tables 2 to 5, over five random splits into base classes and 5 test classes.

python models/first_paper.py iscx.parquet
"""

from typing import Any, NamedTuple

import numpy as np
import polars as pl
from recipe import NO_LIMIT, Experiment, print_table, scores

import trafficfsl
from trafficfsl.evaluation.metrics import margin
from trafficfsl.table.schema import VIEWS

WAYS = 5
SHOTS = (1, 5, 10, 15)
MAIN_SHOTS = 5
QUERIES = 20
CLASS_SPLITS = 5
LEAST_PACKETS = 3
# DNS, DHCP, NTP, NetBIOS, SNMP, DHCPv6, SSDP, WS-Discovery, mDNS, LLMNR and Dropbox's LAN sync.
CHATTER_PORTS = (53, 67, 68, 123, 137, 138, 161, 546, 547, 1900, 3702, 5353, 5355, 17500)
GROUP_ADDRESS = r"^(22[4-9]\.|23\d\.|ff..:)|\.255$"  # multicast, or the usual broadcast

SHORT_SCHEDULE = {"epochs": 10, "max_flows": 2000, "episodes": 200}
SHORT_MAML_SCHEDULE = SHORT_SCHEDULE | {"epochs": 3}
PAPER_SCHEDULE = {"epochs": "paper", "max_flows": NO_LIMIT, "episodes": 1000}
AS_PRINTED = {"supcon_views": "pooled", "view_encoder": "plain"}


class Row(NamedTuple):
    title: str
    method: str
    options: dict[str, Any]
    published: tuple[float, ...] = ()  # by shots


def as_published(method: str, *published: float, **options: Any) -> Row:
    return Row(f"`{method}`", method, options, published)


def without_view(view: str, published: float) -> Row:
    options = {"views": [other for other in VIEWS if other != view]}
    return Row(f"without the {view} view", "cl-metaflow-paper", options, (published,))


PROTONET = as_published("protonet", 0.350, 0.384, 0.387, 0.391)
CL_METAFLOW = as_published("cl-metaflow-paper", 0.479, 0.620, 0.632, 0.650)
TABLE_2 = (
    PROTONET,
    as_published("maml", 0.346, 0.439, 0.458, 0.463),
    as_published("ae-protonet", 0.346, 0.429, 0.459, 0.477),
    as_published("simclr-protonet", 0.421, 0.545, 0.563, 0.578),
    as_published("meta-baseline", 0.455, 0.582, 0.601, 0.615),
    as_published("supcon-finetune", 0.104, 0.160, 0.198, 0.224, **AS_PRINTED),
    as_published("t-sanitation", 0.462, 0.591, 0.613, 0.625),
    CL_METAFLOW,
    Row("`cl-metaflow`", "cl-metaflow", {}),
    Row("an untrained encoder", "protonet", {"epochs": 0}),
    Row("`input-nn`", "input-nn", {}),
    Row("`fingerprint`", "fingerprint", {"epochs": None}),
)
TABLES_3_TO_5 = (
    without_view("flow", 0.525),
    without_view("temporal", 0.573),
    without_view("protocol", 0.585),
    without_view("statistical", 0.609),
    as_published("cl-metaflow-attention", 0.615, **AS_PRINTED),
    as_published("cl-metaflow-adapter", 0.599, **AS_PRINTED),
)


def cleaned(flows: pl.DataFrame) -> pl.DataFrame:
    """Drop what a machine sends whichever application runs, and flows too short to tell one.

    An import without addresses can mark the former in a column `chatter`.
    """
    if "chatter" in flows.columns:
        is_chatter = pl.col("chatter")
    else:
        is_service = pl.col("server_port").is_in(CHATTER_PORTS)
        is_chatter = is_service | pl.col("server_ip").str.contains(GROUP_ADDRESS)
    return flows.filter(~is_chatter.fill_null(False), pl.col("sizes").list.len() >= LEAST_PACKETS)


def test_classes_of_splits(flows: pl.DataFrame) -> list[list[str]]:
    """Draw them once, so that all rows meet the same."""
    counts = flows["label"].drop_nulls().value_counts()
    large = counts.filter(pl.col("count") >= max(SHOTS) + QUERIES)["label"].sort().to_list()
    random = np.random.default_rng(0)
    return [random.choice(large, WAYS, replace=False).tolist() for _ in range(CLASS_SPLITS)]


class Study:
    def __init__(self, experiment: Experiment) -> None:
        self.experiment = experiment
        self.flows = cleaned(trafficfsl.read_flows(experiment.given.flows))
        self.splits = test_classes_of_splits(self.flows)

    def macro_f1(self, row: Row) -> np.ndarray:
        """Return (splits, shots)."""
        short = SHORT_MAML_SCHEDULE if row.method == "maml" else SHORT_SCHEDULE
        options = (PAPER_SCHEDULE if self.experiment.given.paper else short) | row.options
        options |= {"ways": WAYS, "shots": SHOTS, "queries": QUERIES, "split": "flow"}
        found = []
        for seed, tested in enumerate(self.splits):
            of_split = options | {"test_classes": tested, "seed": seed}
            name = f"{row.title} split {seed}"
            by_shots = self.experiment.cell(name, scores, self.flows, row.method, **of_split)
            found.append([score["macro_f1"] for score in by_shots])
        return np.array(found)

    def at_main_shots(self, row: Row) -> np.ndarray:
        return self.macro_f1(row)[:, SHOTS.index(MAIN_SHOTS)]

    def gain(self, row: Row, reference: Row) -> str:
        """Pair the splits: the choice of classes moves both rows alike."""
        gains = self.at_main_shots(row) - self.at_main_shots(reference)
        return "" if row is reference else f"{gains.mean():+.3f} ± {margin(gains):.3f}"

    def chosen(self, rows: tuple[Row, ...]) -> list[Row]:
        return [row for row in rows if row.method in self.experiment.given.methods]

    def print_table_2(self) -> None:
        lines = []
        for row in self.chosen(TABLE_2):
            cells = [f"{mean:.3f}" for mean in self.macro_f1(row).mean(axis=0)]
            for at, published in enumerate(row.published):
                cells[at] += f" ({published:.3f})"
            spread = margin(self.at_main_shots(row))
            lines.append([row.title, *cells, spread, self.gain(row, PROTONET)])
        by_shots = [f"{shots}-shot" for shots in SHOTS]
        header = ["Method", *by_shots, "± at 5", "Gain on `protonet` at 5"]
        print_table("Table 2: macro-F1 (and the paper's)", header, lines)

    def print_tables_3_to_5(self) -> None:
        whole = CL_METAFLOW.published[SHOTS.index(MAIN_SHOTS)]
        lines = []
        for row in self.chosen(TABLES_3_TO_5):
            own = self.at_main_shots(row).mean()
            published = f"{row.published[0] - whole:+.3f}"
            lines.append([row.title, own, self.gain(row, CL_METAFLOW), published])
        header = ["Variant", "Macro-F1", "Change", "In the paper"]
        print_table("Tables 3 to 5: variants of cl-metaflow-paper at 5 shots", header, lines)


def main() -> None:
    methods = sorted({row.method for row in TABLE_2 + TABLES_3_TO_5})
    experiment = Experiment(__doc__, ["flows"], ["table2", "tables3to5"], methods)
    study = Study(experiment)
    print(f"{len(study.flows):,} flows of {study.flows['label'].n_unique()} classes after cleaning")
    if "table2" in experiment.given.only:
        study.print_table_2()
    if "tables3to5" in experiment.given.only:
        study.print_tables_3_to_5()


if __name__ == "__main__":
    main()
