"""Flows of random shapes, which are certainly of no enrolled class.

A model's other classes show what it makes of traffic like its own. These show what it makes of
traffic unlike anything that it has seen, where a linear head may be surest of all.
"""

import dataclasses

import numpy as np

from trafficfsl.features.series import series_views
from trafficfsl.features.summary import TCP, UDP
from trafficfsl.kernels import Array
from trafficfsl.models.data.flows import Flows
from trafficfsl.models.data.reader import FlowReader

COUNT = 400
MOST_PACKETS = 100
SMALLEST_PAYLOAD = 16
LARGEST_PAYLOAD = 1460
SHORTEST_GAP = 1e-4  # seconds
LONGEST_GAP = 10.0


def made_up_flows(reader: FlowReader, like: Flows) -> Flows:
    """Return the same flows each time, as `reader` would have read them beside those."""
    random = np.random.default_rng(0)

    def log_uniform(low: float, high: float) -> Array:
        return np.exp(random.uniform(np.log(low), np.log(high), COUNT))

    lengths = log_uniform(1, MOST_PACKETS).astype(np.int64)
    offsets = np.concatenate([[0], np.cumsum(lengths)])

    def around(usual: Array) -> Array:
        """Return a value for each packet, which varies about its flow's by a little or a lot."""
        spreads = random.uniform(0, 2, COUNT).repeat(lengths)
        return usual.repeat(lengths) * np.exp(random.normal(0, spreads))

    sizes = around(log_uniform(SMALLEST_PAYLOAD, LARGEST_PAYLOAD)).clip(1, LARGEST_PAYLOAD)
    is_from_server = random.random(len(sizes)) < random.random(COUNT).repeat(lengths)
    is_from_server[offsets[:-1]] = False
    gaps = around(log_uniform(SHORTEST_GAP, LONGEST_GAP))
    gaps[offsets[:-1]] = 0
    flows = Flows(
        offsets=offsets,
        sizes=np.where(is_from_server, -sizes, sizes).astype(np.int32),
        gaps=gaps.astype(np.float32),
        windows=np.resize(like.windows, len(sizes) if len(like.windows) else 0),
        protocols=random.choice([TCP, UDP], COUNT).astype(np.int32),
        views=like.views[:1].repeat(COUNT, axis=0),
        names=np.zeros((COUNT, like.names.shape[1]), np.uint32),
    )
    if like.views.shape[1]:
        views = series_views(flows.series, flows.protocols, set()).transpose(1, 0, 2)
        flows = dataclasses.replace(flows, views=views)
    return reader.cut_down(flows)
