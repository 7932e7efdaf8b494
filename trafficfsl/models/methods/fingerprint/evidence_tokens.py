"""The tokens on which evidence rests, and what each weighs before its rarity is known."""

import numpy as np

from trafficfsl.kernels import Array
from trafficfsl.models.data.names import Name
from trafficfsl.models.tokens.exchanges import CELL_SHAPE, SIZE_BIN, SIZE_BINS, Kind
from trafficfsl.models.tokens.hashing import TOKEN, Tokens

# Exact and near sizes only. Any traffic shares rough sizes, gaps and totals with any other.
WEIGHT_BY_KIND = {
    Kind.MESSAGE_NEAR: 1,
    Kind.MESSAGE_AT: 1,
    Kind.MESSAGE_STEP: 1,
    Kind.BURST: 1,
    Kind.BURST_PAIR: 1.5,
    Kind.BURST_AFTER_OPENING: 1.5,
}
# The opening repeats from one flow to the next, and what follows seldom does.
EARLY_POSITIONS = 6
LATE_WEIGHT = 0.15
# Small messages are a protocol's own, and few sizes are small.
SMALL_BYTES = 100
SMALL_WEIGHT = 0.3
# A JA4 tells a TLS library, which unknown applications use too.
NAME_WEIGHTS = {Name.SERVER: 6.0, Name.DNS: 6.0, Name.DOMAIN: 2.0, Name.JA4: 0.0}


def _weights_by_size_cell() -> Array:
    weights = np.zeros(CELL_SHAPE, np.float32)
    for kind, weight in WEIGHT_BY_KIND.items():
        weights[kind] = weight
    weights[:, EARLY_POSITIONS:] *= LATE_WEIGHT
    is_small = np.arange(SIZE_BINS) % (SIZE_BINS // 2) <= SIZE_BIN[SMALL_BYTES >> 2]
    weights[:, :, is_small] *= SMALL_WEIGHT
    return weights.ravel()


WEIGHT_BY_SIZE_CELL = _weights_by_size_cell()
WEIGHT_BY_NAME_CELL = np.array([NAME_WEIGHTS[name] for name in Name], np.float32)


def name_tokens(names: Array) -> Tokens:
    """Return a token for each hash in `Flows.names`, with its column as its cell."""
    rows, columns = np.nonzero(names)
    items = np.zeros(len(rows), TOKEN)
    items["key"] = names[rows, columns]
    items["cell"] = columns
    return Tokens(np.searchsorted(rows, np.arange(len(names) + 1)), items)
