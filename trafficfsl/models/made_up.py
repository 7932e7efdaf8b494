"""Made-up flows, which are certainly of no enrolled class.

A model's other classes and background show what it makes of traffic like theirs. These show what
it makes of short exchanges and of flows of any shape, where a linear head may be surest of all, and
of TLS, which most unknown traffic is.
"""

import dataclasses
import functools

import numpy as np

from trafficfsl.features.series import series_views
from trafficfsl.features.summary import TCP, UDP
from trafficfsl.kernels import Array
from trafficfsl.models.data.examples import Examples
from trafficfsl.models.data.flows import Flows
from trafficfsl.models.data.reader import FlowReader
from trafficfsl.table.schema import VIEW_WIDTH

FLOWS_A_KIND = 150
MOST_SHORT_PACKETS = 4
LARGEST_SHORT_PAYLOAD = 600
MOST_PACKETS = 100
SMALLEST_PAYLOAD = 16
FULL_SEGMENTS = (1400, 1448, 1460)
SHORTEST_GAP = 1e-4  # seconds
LONGEST_GAP = 10.0

PADDED_HELLO = 517
# The client's second flight: TLS 1.2 with X25519 or P-256, and TLS 1.3 with either hash.
KEY_EXCHANGES = (93, 126, 64, 80)
FINISHED = 51  # the server's last flight in TLS 1.2, which a session ticket makes longer
CLOSE_NOTIFIES = (31, 24)


def made_up_examples(reader: FlowReader, like: Flows) -> Examples:
    """Return the same flows each time, as `reader` would have read them beside those.

    Their labels are their kinds, and each is a capture of its own.
    """
    flows = _plain_flows()
    views = flows.views
    if like.views.shape[1]:
        views = series_views(flows.series, flows.protocols, set()).transpose(1, 0, 2)
    flows = dataclasses.replace(
        flows,
        windows=np.resize(like.windows, len(flows.sizes) if len(like.windows) else 0),
        views=views,
        names=np.zeros((len(flows), like.names.shape[1]), np.uint32),
    )
    numbers = np.arange(len(flows))
    return Examples(
        reader.cut_down(flows), numbers // FLOWS_A_KIND, numbers, len(flows) // FLOWS_A_KIND
    )


@functools.cache
def _plain_flows() -> Flows:
    random = np.random.default_rng(0)
    series = [make(random) for make in (_short, _any_shape, _tls) for _ in range(FLOWS_A_KIND)]
    gaps = [_gaps(random, len(sizes)) for sizes in series]
    protocols = [random.choice([TCP, UDP], 2 * FLOWS_A_KIND), np.full(FLOWS_A_KIND, TCP)]
    return Flows(
        offsets=np.cumsum([0, *map(len, series)]),
        sizes=np.concatenate(series).astype(np.int32),
        gaps=np.concatenate(gaps).astype(np.float32),
        windows=np.empty(0, np.int32),
        protocols=np.concatenate(protocols).astype(np.int32),
        views=np.empty((len(series), 0, VIEW_WIDTH), np.float32),
        names=np.empty((len(series), 0), np.uint32),
    )


def _log_uniform(random: np.random.Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** random.random())


def _around(usual: float, count: int, random: np.random.Generator) -> Array:
    """Return values that vary about the usual one, by a little or by a lot."""
    return usual * np.exp(random.normal(0, 2 * random.random(), count))


def _gaps(random: np.random.Generator, count: int) -> Array:
    usual = _log_uniform(random, SHORTEST_GAP, LONGEST_GAP)
    return np.append(0, _around(usual, count - 1, random))


def _short(random: np.random.Generator) -> Array:
    count = random.integers(MOST_SHORT_PACKETS) + 1
    sizes = [_log_uniform(random, SMALLEST_PAYLOAD, LARGEST_SHORT_PAYLOAD) for _ in range(count)]
    is_answered = random.random() < 0.5
    directions = np.resize([1, -1] if is_answered else [1], count)
    return np.asarray(sizes * directions)


def _any_shape(random: np.random.Generator) -> Array:
    count = int(_log_uniform(random, 1, MOST_PACKETS))
    usual = _log_uniform(random, SMALLEST_PAYLOAD, max(FULL_SEGMENTS))
    sizes = _around(usual, count, random).clip(1, max(FULL_SEGMENTS))
    is_from_server = random.random(count) < random.random()
    is_from_server[0] = False
    return np.where(is_from_server, -sizes, sizes)


def _tls(random: np.random.Generator) -> Array:
    def one_of(*choices: float) -> float:
        return choices[random.integers(len(choices))]

    messages = [
        one_of(PADDED_HELLO, _log_uniform(random, 160, 700)),
        -_log_uniform(random, 2000, 6000),
        one_of(*KEY_EXCHANGES),
        -one_of(FINISHED, _log_uniform(random, 200, 600)),
    ]
    for _ in range(int(_log_uniform(random, 1, 6))):
        messages += [_log_uniform(random, 100, 3000), -_log_uniform(random, 100, 20_000)]
    messages.append(one_of(*CLOSE_NOTIFIES))
    full = one_of(*FULL_SEGMENTS)
    segments = []
    for message in messages:
        whole, rest = divmod(abs(message), full)
        segments.append(np.sign(message) * np.append(np.full(int(whole), full), max(rest, 1)))
    return np.concatenate(segments)
