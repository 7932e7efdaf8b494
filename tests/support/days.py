"""Made-up phones: each launch of an app calls its own servers, and an ad server that all share."""

import numpy as np
import polars as pl

from trafficfsl import import_flows

SERVERS_AN_APP = 5
FLOWS_A_LAUNCH = 8
PACKETS = 10
LAUNCH_SECONDS = 8
SECONDS_APART = 90
FIRST_MOMENT = np.datetime64("2024-03-01T08:00:00", "us")


def server_sizes(app, server):
    return np.random.default_rng([app, server]).integers(40, 1100, PACKETS)


AD_SERVER = server_sizes(999, 0)


def day(apps, launches, seed=0, client="192.0.2.10", updated=()):
    """Return the launches in random order. An updated app sends other sizes; answers stay."""
    random = np.random.default_rng(seed)
    rows = []
    seconds = []
    for launch, app in enumerate(random.permutation(np.repeat(list(apps), launches))):
        for flow in range(FLOWS_A_LAUNCH):
            is_ad = flow == 0
            sizes = AD_SERVER.copy() if is_ad else server_sizes(app, flow % SERVERS_AN_APP)
            if app in updated:
                sizes[::2] += 57
            varies = random.random(PACKETS) < 0.25
            sizes[varies] = random.integers(40, 1100, varies.sum())
            rows.append(
                {
                    "label": f"app{app}",
                    "capture": f"{seed}/{launch}",
                    "sizes": sizes.tolist(),
                    "directions": [1, -1] * (PACKETS // 2),
                    "gaps": random.exponential(0.05, PACKETS).tolist(),
                }
            )
            seconds.append(launch * SECONDS_APART + random.uniform(0, LAUNCH_SECONDS))
    times = (
        FIRST_MOMENT + seed * np.timedelta64(1, "D") + (np.array(seconds) * 1e6).astype("m8[us]")
    )
    return import_flows(pl.DataFrame(rows)).with_columns(
        client_ip=pl.lit(client), start_time=pl.Series(times).dt.replace_time_zone("UTC")
    )


def unlabelled(flows):
    return flows.with_columns(label=pl.lit(None, pl.String), capture=pl.lit("day"))
