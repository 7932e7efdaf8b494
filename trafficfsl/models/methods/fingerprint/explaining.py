"""Why a flow got its class: the enrolled flows most like it, and the sizes that counted."""

from collections.abc import Callable, Sequence

import numpy as np
import polars as pl
from scipy import sparse

from trafficfsl.kernels import Array
from trafficfsl.models.data.examples import Examples
from trafficfsl.models.data.flows import Flows, spans
from trafficfsl.models.methods.fingerprint.tokens import Tokens
from trafficfsl.models.methods.fingerprint.vectors import Vectors
from trafficfsl.models.methods.fingerprint.weight_table import weights_at

NEIGHBOURS, SIZES = 3, 5
SEARCHED_FLOWS = 2000  # of a class
FLOWS_AT_ONCE = 1024


def deciding_sizes(
    tokens: Tokens, vectors: Vectors, layers: Sequence[Array], chosen: Array
) -> list[list[int]]:
    """Return the signed sizes whose tokens add most to each flow's score for its class."""
    lengths = np.diff(tokens.offsets)
    at, flow = spans(vectors.offsets[:-1], lengths)[1], np.arange(len(chosen)).repeat(lengths)
    gain = vectors.values[at] * sum(
        weights_at(layer, vectors.keys[at], chosen[flow]) for layer in layers
    )
    best = (
        pl.DataFrame({"flow": flow, "size": tokens.items["size"].copy(), "gain": gain})
        .group_by("flow", "size")
        .sum()
        .filter(pl.col("size") != 0, pl.col("gain") > 0)
        .group_by("flow")
        .agg(pl.col("size").sort_by("gain", "size", descending=True).head(SIZES))
    )
    found = dict(best.iter_rows())
    return [found.get(row, []) for row in range(len(chosen))]


def nearest_rows(
    vectors_of: Callable[[Flows], Vectors], enrolled: Examples, flows: Flows, chosen: Array
) -> list[list[int]]:
    nearest: list[list[int]] = [[] for _ in chosen]
    rows_by_class = enrolled.rows_by_class()
    for label in np.unique(chosen):
        members = rows_by_class[label]
        members = members[:: -(-len(members) // SEARCHED_FLOWS)]
        known, asked = vectors_of(enrolled.flows.take(members)), np.flatnonzero(chosen == label)
        keys = np.unique(known.keys)
        by_key = _matrix(known, keys).T.tocsr()
        for rows in np.array_split(asked, len(asked) // FLOWS_AT_ONCE + 1):
            likeness = (_matrix(vectors_of(flows.take(rows)), keys) @ by_key).toarray()
            for row, own in zip(rows, likeness):
                best = np.argpartition(-own, min(NEIGHBOURS, len(own) - 1))[:NEIGHBOURS]
                nearest[row] = members[best[np.argsort(-own[best], kind="stable")]].tolist()
    return nearest


def _matrix(vectors: Vectors, keys: Array) -> sparse.csr_array:
    columns = np.searchsorted(keys, vectors.keys).clip(max=len(keys) - 1)
    values = vectors.values * (keys[columns] == vectors.keys)
    matrix = sparse.csr_array(
        (values, columns, vectors.offsets), (len(vectors.offsets) - 1, len(keys))
    )
    matrix.eliminate_zeros()
    return matrix
