"""Compares all of a machine's traffic with all of a class's.

Few flows of a device prove anything alone: most are DHCP, DNS or NTP. What tells it apart is that
it does most of what the class does, and little else. Both are measured on steps: pairs of
successive signed packet sizes, weighted by how few classes have them. Where sizes seldom repeat,
the flows' own verdicts make up for that.

A machine is a row of counts. Its columns are the classes' steps, then buckets for all other
steps, then its flows' support for each class, and last the most support that there could be.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
import pyarrow as pa

from trafficfsl.features.series import Series
from trafficfsl.kernels import Array
from trafficfsl.models.data.examples import Examples

if TYPE_CHECKING:
    from scipy.sparse import csr_array

PACKETS_READ = 32
FLOWS_A_CLASS = 2000
FOREIGN_BUCKETS = 1024  # steps that no class has are only counted, in this many buckets
BACKGROUND_WORTH = 2  # in classes: how common a step is if the background has it
PRIOR_WEIGHT = 1.0  # added to each side's total, so that two flows cannot match perfectly
SUPPORT_WEIGHT = 0.5
FULL_SUPPORT = 100  # whole numbers add up to the same in any order
SIZE_BITS = 32


def steps_of(series: Series) -> pl.Series:
    """Return a list for each flow. Its first step is from 0; a run of equal steps counts once."""
    lengths = np.diff(series.offsets)
    position = np.arange(len(series.sizes)) - series.offsets[:-1].repeat(lengths)
    sizes = series.sizes.astype(np.int64)
    steps = np.where(position == 0, 0, np.roll(sizes, 1) << SIZE_BITS) + sizes
    is_kept = (position < PACKETS_READ) & ((position == 0) | (steps != np.roll(steps, 1)))
    is_kept &= steps != 0
    offsets = np.concatenate([[0], np.cumsum(is_kept)])[series.offsets]
    return pl.Series("steps", pa.LargeListArray.from_arrays(offsets, steps[is_kept]))


@dataclass(frozen=True)
class Profiles:
    steps: Array  # all that the classes have, sorted
    rarity: Array  # of each column
    class_shares: "csr_array"  # (columns, classes): the share of the class that a step covers

    @staticmethod
    def of(enrolled: Examples) -> "Profiles":
        class_count = enrolled.class_count
        background = enrolled.background
        flows = _sampled_steps(enrolled)
        capture_counts = flows.group_by("label").agg(captures=pl.col("capture").n_unique())
        seen = flows.explode("step").drop_nulls().unique().group_by("label", "step").len()
        seen = seen.join(capture_counts, on="label").sort("label", "step")
        steps, numbers, class_counts = np.unique(
            seen["step"].to_numpy(), return_inverse=True, return_counts=True
        )
        if background is not None:
            mixed = background.take(background.labels == 0)  # not base classes, which may be twins
            common = _sampled_steps(mixed)["step"].explode().drop_nulls().unique().to_numpy()
            class_counts = class_counts + BACKGROUND_WORTH * np.isin(steps, common)
        rarity = 1 / class_counts
        # What a class does in every capture is expected of a machine; the rest hardly is.
        steadiness = (seen["len"] / seen["captures"]).to_numpy() ** 2
        weights = rarity[numbers] * steadiness
        owners = seen["label"].to_numpy()
        shares = weights / (np.bincount(owners, weights, class_count) + PRIOR_WEIGHT)[owners]
        rarity = np.concatenate([rarity, np.ones(FOREIGN_BUCKETS), np.zeros(class_count + 1)])
        return Profiles(steps, rarity, _matrix(numbers, owners, shares, len(rarity), class_count))

    @property
    def first_support_column(self) -> int:
        return len(self.steps) + FOREIGN_BUCKETS

    @property
    def last_column(self) -> int:
        return len(self.rarity) - 1

    def columns_of(self, steps: pl.Series) -> pl.Series:
        """Return the column in which each step is counted."""
        known = steps.replace_strict(
            self.steps, np.arange(len(self.steps)), default=None, return_dtype=pl.Int32
        )
        # Two primes mix both sizes into the bucket.
        mixed = (steps // 2**SIZE_BITS * 7919 + steps % 1_000_003) % FOREIGN_BUCKETS
        return known.fill_null((len(self.steps) + mixed).cast(pl.Int32))

    def counted(
        self, owners: Array, columns: Array, counts: Array, owner_count: int
    ) -> "csr_array":
        return _matrix(owners, columns, counts, owner_count, len(self.rarity))

    def class_coverage(self, counts: "csr_array") -> Array:
        """Return (owners, classes): the share of the class's steps that the owner has."""
        return np.asarray((counts.sign() @ self.class_shares).toarray())

    def likeness(self, counts: "csr_array") -> Array:
        """Return (owners, classes), how far each side covers the other, and the flows agree."""
        weights = counts.sqrt().multiply(self.rarity.astype(np.float32)).tocsr()
        covered = (weights @ self.class_shares.sign()).toarray()
        own_coverage = covered / (weights.sum(axis=1)[:, None] + PRIOR_WEIGHT)
        support = counts[:, self.first_support_column :].toarray()
        mean_support = support[:, :-1] / (support[:, -1:] + FULL_SUPPORT)
        mutual_coverage = np.sqrt(own_coverage * self.class_coverage(counts))
        return np.asarray(mutual_coverage + SUPPORT_WEIGHT * mean_support)


def _sampled_steps(examples: Examples) -> pl.DataFrame:
    """Return the steps of each class's first captures, without what the model labelled itself."""
    flows = pl.DataFrame({"label": examples.labels, "capture": examples.captures})
    flows = flows.with_row_index("row").filter(examples.weights == 1).sort("capture", "row")
    flows = flows.filter(pl.int_range(pl.len()).over("label") < FLOWS_A_CLASS)
    series = examples.flows.take(flows["row"].to_numpy(), PACKETS_READ).series
    return flows.select("label", "capture", step=steps_of(series))


def _matrix(rows: Array, columns: Array, values: Array, height: int, width: int) -> "csr_array":
    from scipy.sparse import csr_array  # here, since it adds 0.15 s to the start of any command

    return csr_array((values.astype(np.float32), (rows, columns)), shape=(height, width))
