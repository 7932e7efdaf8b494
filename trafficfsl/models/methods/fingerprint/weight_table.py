"""The head's sparse weights, sorted by token key, and the scores that they give."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np

from trafficfsl.kernels import Array, Floats, Int32s, entry
from trafficfsl.kernels.memory import prefetch
from trafficfsl.models.methods.fingerprint.vectors import Vectors

WEIGHT = np.dtype([("value", "i2"), ("label", "u2"), ("key", "u4")])  # sorts as a 64-bit number
WEIGHT_STEPS = 4096  # of `value` in a weight of 1
MAX_CLASSES = 65_535
LOOK_AHEAD = 8


def sorted_weights(parts: Sequence[Array]) -> Array:
    """Return records of WEIGHT as sorted numbers, the form in which a model keeps them."""
    return np.sort(np.concatenate([part[part["value"] != 0].view(np.uint64) for part in parts]))


def index_of(weights: Array) -> Array:
    """Return where the weights of each range of keys start. There are 2**n ranges, and an end."""
    bits = max(int(np.log2(len(weights) + 1)) - 1, 1)
    ranges = np.bincount((weights >> np.uint64(64 - bits)).astype(np.intp), minlength=1 << bits)
    return np.concatenate([[0], np.cumsum(ranges)]).astype(np.int32)


def add_scores(vectors: Vectors, weights: Array, index: Array, scores: Array) -> None:
    shift = 32 - (len(index) - 1).bit_length() + 1
    _add_scores(vectors, weights.view(WEIGHT), index, shift, scores.reshape(-1), scores.shape[1])


def weights_at(weights: Array, keys: Array, labels: Array) -> Array:
    """Return the weight of each pair of a key and a class."""
    wanted = keys.astype(np.uint64) << np.uint64(32) | labels.astype(np.uint64) << np.uint64(16)
    found = np.append(weights, np.uint64(0))[np.searchsorted(weights, wanted)].view(WEIGHT)
    return np.asarray(
        found["value"] * ((found["key"] == keys) & (found["label"] == labels)) / WEIGHT_STEPS
    )


@entry
def _add_scores(
    vectors: Vectors,
    weights: Annotated[Array, WEIGHT],
    index: Int32s,
    shift: int,
    scores: Floats,
    classes: int,
) -> int:
    last = len(vectors.keys) - 1
    for flow in range(len(vectors.offsets) - 1):
        own = scores[flow * classes : (flow + 1) * classes]
        for at in range(vectors.offsets[flow], vectors.offsets[flow + 1]):
            coming = index[vectors.keys[min(at + LOOK_AHEAD, last)] >> shift]
            if coming < len(weights):
                prefetch(weights[coming])
            key, value = vectors.keys[at], vectors.values[at] / np.float32(WEIGHT_STEPS)
            for position in range(index[key >> shift], index[(key >> shift) + 1]):
                weight = weights[np.uint64(position)]
                if weight.key == key:
                    own[weight.label] += value * np.float32(weight.value)
    return 0
