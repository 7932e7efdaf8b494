"""Made-up applications: each has a few servers, and each server its own sizes."""

import numpy as np
import polars as pl

from trafficfsl.api.importing import import_flows


def applications(classes=12, flows=120, captures=6, servers=4, seed=0):
    random, rows = np.random.default_rng(seed), []
    for label in range(classes):
        templates = random.integers(40, 1100, (servers, 10))
        for flow in range(flows):
            sizes = templates[random.integers(servers)].copy()
            changed = random.random(10) < 0.4
            sizes[changed] = random.integers(40, 1100, changed.sum())
            rows.append(
                {
                    "label": f"app{label:02}",
                    "capture": f"app{label:02}/{flow % captures}",
                    "sizes": sizes.tolist(),
                    "directions": [1, -1] * 5,
                    "gaps": random.exponential(0.05, 10).tolist(),
                }
            )
    return import_flows(pl.DataFrame(rows))
