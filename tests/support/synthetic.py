"""Made-up applications: each has a few servers, and each server its own sizes."""

import numpy as np
import polars as pl

from trafficfsl.extract.importers.conversion import to_batch
from trafficfsl.table.reading import to_frame
from trafficfsl.table.settings import Settings

UNKNOWN = ("addresses", "payload", "protocol", "tcp_flags", "tcp_windows")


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
    settings = Settings(idle_timeout=None, view_scope="series", unknown=UNKNOWN)
    return to_frame(to_batch(pl.DataFrame(rows), settings))
