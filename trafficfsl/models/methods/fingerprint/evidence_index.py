"""An index of the enrolled flows by their size tokens, each weighted by how much it tells.

A token tells much if it is early in its flow, large, and seen in one class alone. One that other
classes or the background have too, as those of a TLS handshake or an ad server, tells little.
"""

from typing import Annotated, NamedTuple

import numpy as np

from trafficfsl.kernels import Array, Floats, Int32s
from trafficfsl.models.data.examples import Examples
from trafficfsl.models.data.flows import Flows, Tensors
from trafficfsl.models.methods.fingerprint.tokens import (
    CELL_SHAPE,
    SIZE_BIN,
    SIZE_BINS,
    Kind,
    Tokens,
)
from trafficfsl.models.methods.fingerprint.weight_table import index_of

# Sorts as a 64-bit number. `member` numbers a flow within its class.
POSTING = np.dtype([("member", "u2"), ("label", "u2"), ("key", "u4")])
SHARED = 0xFFFF  # the label of a posting that says how much is left of a shared token's weight
MOST_MEMBERS = 512
MOST_INDEXED = 32_768
SHARE_STEPS = 255  # of a stored share in a share of 1
LEAST_LENGTH = 0.5  # added to the weight of each flow's tokens

SIZE_KINDS = (
    Kind.MESSAGE,
    Kind.MESSAGE_NEAR,
    Kind.MESSAGE_AT,
    Kind.MESSAGE_STEP,
    Kind.BURST,
    Kind.BURST_PAIR,
    Kind.BURST_AFTER_OPENING,
)
EARLY_POSITIONS = 6
LATE_WEIGHT = 0.25
SMALL_BYTES = 100
SMALL_WEIGHT = 0.3


def _weights_by_cell() -> Array:
    weights = np.zeros(CELL_SHAPE, np.float32)
    weights[list(SIZE_KINDS)] = 1
    weights[:, EARLY_POSITIONS:] *= LATE_WEIGHT
    is_small = np.arange(SIZE_BINS) % (SIZE_BINS // 2) <= SIZE_BIN[SMALL_BYTES >> 2]
    weights[:, :, is_small] *= SMALL_WEIGHT
    return weights.ravel()


WEIGHT_BY_CELL = _weights_by_cell()


class FlowIndex(NamedTuple):
    postings: Annotated[Array, POSTING]
    shares: Annotated[Array, np.dtype(np.uint8)]  # how far each posting's token is its class's own
    ranges: Int32s  # where the postings of each range of keys start
    first_members: Int32s  # of each class in `scales`, and an end
    scales: Floats  # 1 over the length of each member

    def tensors(self) -> Tensors:
        arrays = self._replace(postings=self.postings.view(np.uint64))._asdict()
        return {f"match_{name}": values for name, values in arrays.items()}

    @staticmethod
    def of(head: Tensors) -> "FlowIndex":
        stored = FlowIndex(*(head[f"match_{name}"] for name in FlowIndex._fields))
        return stored._replace(postings=stored.postings.view(POSTING))


def flows_to_index(examples: Examples) -> tuple[Flows, Array]:
    """Return a sample of each class and then the background, with the class that each is from.

    The background's classes are numbered on from the enrolled ones.
    """
    most = int(np.clip(MOST_INDEXED // examples.class_count, 1, MOST_MEMBERS))
    by_class = examples.rows_by_class()
    rows = np.concatenate([_spread_over(rows, most) for rows in by_class])
    flows = examples.flows.take(rows)
    labels = examples.labels[rows]
    if (background := examples.background) is None:
        return flows, labels
    background = background.take(np.argsort(background.labels, kind="stable"))
    all_labels = np.concatenate([labels, examples.class_count + background.labels])
    return Flows.join([flows, background.flows]), all_labels


def _spread_over(rows: Array, most: int) -> Array:
    count = min(len(rows), most)
    return np.asarray(rows[np.arange(count) * len(rows) // max(count, 1)])


def build_index(tokens: Tokens, labels: Array, class_count: int) -> FlowIndex:
    """Index the tokens of what `flows_to_index` returned."""
    weights = WEIGHT_BY_CELL[tokens.items["cell"]]
    used = np.flatnonzero(weights)
    flows = np.arange(len(labels)).repeat(np.diff(tokens.offsets))[used]
    packed = tokens.items["key"][used].astype(np.uint64) << np.uint64(32) | flows.astype(np.uint64)
    order = np.argsort(packed)
    keys = tokens.items["key"][used[order]]
    flows = flows[order]
    weights = weights[used[order]]
    shares, best_shares = _shares(keys, labels[flows])

    first_members = np.searchsorted(labels, np.arange(class_count + 1)).astype(np.int32)
    lengths = np.bincount(flows, weights * best_shares, len(labels))[: first_members[-1]]
    scales = 1 / np.sqrt(lengths + LEAST_LENGTH)

    is_posted = (flows < first_members[-1]) & (shares > 0)
    # After a shared token's postings comes one for any class.
    is_closed = _is_last(keys) & (best_shares < 1)
    at, is_closing = np.nonzero(np.column_stack([is_posted, is_closed]))
    own_labels = labels[flows[at]].clip(max=class_count)
    postings = np.empty(len(at), POSTING)
    postings["key"] = keys[at]
    postings["label"] = np.where(is_closing, SHARED, own_labels)
    postings["member"] = np.where(is_closing, 0, flows[at] - first_members[own_labels])
    stored_shares = np.where(is_closing, best_shares[at], shares[at]) * SHARE_STEPS
    return FlowIndex(
        postings=postings,
        shares=stored_shares.round().astype(np.uint8),
        ranges=index_of(postings.view(np.uint64)),
        first_members=first_members,
        scales=scales.astype(np.float32),
    )


def _is_last(values: Array) -> Array:
    """Mark the end of each run of equal values."""
    return np.append(values[1:] != values[:-1], True)[: len(values)]


def _shares(keys: Array, labels: Array) -> tuple[Array, Array]:
    """Return how far each token is its class's own, and the most that it is any class's.

    A class's claim on a token grows as the root of its flows that have it, and counts only as far
    as it exceeds all other claims together.
    """
    if len(keys) == 0:
        return np.empty(0), np.empty(0)
    ends = np.flatnonzero(_is_last(keys) | _is_last(labels))
    flow_counts = np.diff(ends, prepend=-1)
    class_counts = np.diff(np.flatnonzero(_is_last(keys[ends])), prepend=-1)
    firsts = np.cumsum(class_counts) - class_counts
    claims = np.sqrt(flow_counts)
    parts = claims / np.add.reduceat(claims, firsts).repeat(class_counts)
    shares = (2 * parts - 1).clip(min=0)
    best_shares = np.square(np.maximum.reduceat(parts, firsts)).repeat(class_counts)
    return shares.repeat(flow_counts), best_shares.repeat(flow_counts)


def check_index(head: Tensors, class_count: int) -> None:
    """Raise `ValueError` if an index from a file could make the search read out of bounds."""
    types = (np.uint64, np.uint8, np.int32, np.int32, np.float32)
    for name, dtype in zip(FlowIndex._fields, types):
        values = head[f"match_{name}"]
        if values.dtype != dtype or values.ndim != 1:
            raise ValueError(f"match_{name} has the wrong type or shape")
    index = FlowIndex.of(head)
    range_count = len(index.ranges) - 1
    is_sound = (
        range_count > 1
        and range_count.bit_count() == 1
        and _divides(index.ranges, len(index.postings))
        and len(index.shares) == len(index.postings)
        and len(index.first_members) == class_count + 1
        and _divides(index.first_members, len(index.scales))
        and np.diff(index.first_members).max() <= MOST_MEMBERS
        and index.postings["member"].max(initial=0) < MOST_MEMBERS
        and np.isfinite(index.scales).all()
    )
    if not is_sound:
        raise ValueError("its index of flows is out of range")


def _divides(offsets: Array, count: int) -> bool:
    """Tell whether the offsets cut `count` items into consecutive spans."""
    return bool(offsets[0] == 0 and offsets[-1] == count and (offsets[1:] >= offsets[:-1]).all())
