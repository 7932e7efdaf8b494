"""Compares `fingerprint` with two methods that use nothing but docs/own-methods.md.

    python models/outside_methods.py android40.parquet

The table is split 24/8/8 by popularity, and the validation classes are tested.
"""

import argparse

from lightgbm import LGBMClassifier
from torch import nn

import trafficfsl


class Gru(nn.Module):
    def __init__(self, width=64):
        super().__init__()
        self.gru = nn.GRU(3, width, batch_first=True)

    def forward(self, series):
        states, _ = self.gru(series)
        is_packet = series[..., 1:2] != 0
        return (states * is_packet).sum(1) / is_packet.sum(1).clamp(min=1)


METHODS = {
    "fingerprint": "fingerprint",
    "GRU": trafficfsl.with_encoder(Gru, "baseline-nn", packets=16),
    # The defaults need 20 rows in a leaf and 3 in a bin, which a support set does not have.
    "LightGBM": LGBMClassifier(
        min_child_samples=1, min_data_in_bin=1, colsample_bytree=0.2, n_jobs=1, verbose=-1
    ),
    "bag-of-sizes": "bag-of-sizes",
    "statistics-forest": "statistics-forest",
    "random-forest": "random-forest",
    "input-nn": "input-nn",
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("flows")
    parser.add_argument("--episodes", type=int, default=200)
    arguments = parser.parse_args()
    result = trafficfsl.evaluate(
        arguments.flows,
        METHODS,
        class_counts=(24, 8, 8),
        on="validation",
        shots=5,
        episodes=arguments.episodes,
        max_flows=2000,
    )
    header, rows = result.rows()
    print(f"{result.describe()}.\n")
    for cells in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(map(str, cells)), "|")


if __name__ == "__main__":
    main()
