"""An index of the enrolled flows by their tokens, each weighted by how far it is one class's own.

A token that other classes or the background have too, as those of a TLS handshake or an ad server,
tells little. Each class has a claim on it, which grows as the root of the part of its flows that
have it. The class's share is its part of all claims.
"""

from typing import Annotated, NamedTuple

import numpy as np

from trafficfsl.kernels import Array, Bytes, Floats, Int32s
from trafficfsl.models.data.checking import checked
from trafficfsl.models.data.flows import Tensors, offsets_of
from trafficfsl.models.tokens.hashing import Tokens

POSTING = np.dtype([("member", "u2"), ("label", "u2"), ("key", "u4")])  # kept as a 64-bit number
SHARED = 0xFFFF  # the label of a posting that only gives the largest share of a shared token
MOST_MEMBERS = 512  # the flows of a class that are indexed
STEPS = 255  # of a stored value in a value of 1
LEAST_SHARE = 0.4  # a token counts for a class only as far as its share is above this
# A shared token adds so little to a flow's length that what sets the flow apart decides its match.
LENGTH_POWER = 3
LEAST_LENGTH = 0.5
LARGE_CLASS = 256  # indexed flows


class FlowIndex(NamedTuple):
    postings: Annotated[Array, POSTING]  # in order of key
    values: Bytes  # what each posting's token counts for its class, or its largest share
    ranges: Int32s  # where the postings of each of 2**n ranges of keys start, and an end
    first_members: Int32s  # where each class's flows start in `scales`, and an end
    scales: Floats  # 1 over the root of each member's length

    @property
    def has_own(self) -> Array:
        """Whether each class has a token of its own."""
        return np.isin(np.arange(len(self.first_members) - 1), self.postings["label"])

    def tensors(self, prefix: str) -> Tensors:
        arrays = self._replace(postings=self.postings.view(np.uint64))._asdict()
        return {f"{prefix}_{name}": values for name, values in arrays.items()}

    @staticmethod
    def of(head: Tensors, prefix: str) -> "FlowIndex":
        stored = FlowIndex(*(head[f"{prefix}_{name}"] for name in FlowIndex._fields))
        return stored._replace(postings=stored.postings.view(POSTING))

    @staticmethod
    def check(head: Tensors, prefix: str, class_count: int) -> None:
        """Raise `ValueError` if an index from a file could make the search read out of bounds."""
        postings = checked(head, f"{prefix}_postings", np.uint64, most=np.inf).view(POSTING)
        checked(head, f"{prefix}_values", np.uint8, (len(postings),))
        ranges = checked(head, f"{prefix}_ranges", np.int32, most=len(postings))
        scales = checked(head, f"{prefix}_scales", np.float32, most=LEAST_LENGTH**-0.5 + 0.01)
        first_members = checked(
            head, f"{prefix}_first_members", np.int32, (class_count + 1,), most=len(scales)
        )
        is_sound = (
            len(ranges) > 2
            and (len(ranges) - 1).bit_count() == 1
            and np.diff(first_members).max() <= MOST_MEMBERS
            and postings["member"].max(initial=0) < MOST_MEMBERS
        )
        if not is_sound:
            raise ValueError(f"its index of {prefix} is out of range")


def build_index(
    tokens: Tokens, weight_by_cell: Array, labels: Array, class_count: int
) -> FlowIndex:
    """The flows are in order of label. Those from `class_count` on only make tokens less own."""
    all_weights = weight_by_cell[tokens.items["cell"]]
    used = np.flatnonzero(all_weights)
    used = used[_stable_order(tokens.items["key"][used])]
    keys = tokens.items["key"][used]
    flows = np.arange(len(labels), dtype=np.int32).repeat(np.diff(tokens.offsets))[used]
    shares, largest_shares = _shares(keys, labels[flows], _worths(labels, class_count))

    first_members = np.searchsorted(labels, np.arange(class_count + 1)).astype(np.int32)
    member_count = first_members[-1]
    lengths = np.bincount(flows, all_weights[used] * largest_shares**LENGTH_POWER, len(labels))

    is_posted = (flows < member_count) & (shares > LEAST_SHARE)
    ends_shared_token = _is_last(keys) & (largest_shares < 1)
    at, is_shared = np.nonzero(np.column_stack([is_posted, ends_shared_token]))
    own_labels = labels[flows[at]].clip(max=class_count)
    postings = np.empty(len(at), POSTING)
    postings["key"] = keys[at]
    postings["label"] = np.where(is_shared, SHARED, own_labels)
    postings["member"] = np.where(is_shared, 0, flows[at] - first_members[own_labels])
    counted = (shares[at] - LEAST_SHARE) / (1 - LEAST_SHARE)
    return FlowIndex(
        postings=postings,
        values=(np.where(is_shared, largest_shares[at], counted) * STEPS).round().astype(np.uint8),
        ranges=_ranges(postings["key"]),
        first_members=first_members,
        scales=(1 / np.sqrt(lengths[:member_count] + LEAST_LENGTH)).astype(np.float32),
    )


def _stable_order(keys: Array) -> Array:
    """Sorting keys and places as one number is several times as fast as `argsort`."""
    packed = keys.astype(np.uint64) << np.uint64(32) | np.arange(len(keys), dtype=np.uint64)
    return np.sort(packed).astype(np.uint32)


def _is_last(values: Array) -> Array:
    """Mark the end of each run of equal values."""
    return np.append(values[1:] != values[:-1], True)[: len(values)]


def _worths(labels: Array, class_count: int) -> Array:
    """Return what a flow of each label counts for in a claim.

    Small classes are evened out with each other. Against a large class, as against the background,
    one flow stays one flow: a few flows cannot tell that an ad server is their own.
    """
    sizes = np.bincount(labels, minlength=class_count).clip(min=1)
    small = np.flatnonzero(sizes[:class_count] < LARGE_CLASS)
    worths = np.ones(len(sizes), np.float32)
    worths[small] = sizes[small].max(initial=1) / sizes[small]
    return worths


def _shares(keys: Array, labels: Array, worths: Array) -> tuple[Array, Array]:
    """Return for each token its class's share of it, and the largest share of any class."""
    ends = np.flatnonzero(_is_last(keys) | _is_last(labels))
    flow_counts = np.diff(ends, prepend=-1)
    class_counts = np.diff(np.flatnonzero(_is_last(keys[ends])), prepend=-1)
    firsts = np.cumsum(class_counts) - class_counts
    claims = np.sqrt(flow_counts * worths[labels[ends]], dtype=np.float32)
    shares = claims / np.add.reduceat(claims, firsts).repeat(class_counts)
    largest = np.maximum.reduceat(shares, firsts).repeat(class_counts)
    return shares.repeat(flow_counts), largest.repeat(flow_counts)


def _ranges(keys: Array) -> Array:
    bits = max(len(keys).bit_length() - 2, 1)
    counts = np.bincount(keys >> (32 - bits), minlength=1 << bits)
    return offsets_of(counts).astype(np.int32)
