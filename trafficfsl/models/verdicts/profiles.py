"""Compares all of a machine's traffic with all of a class's.

Few flows of a device prove anything alone: most are DHCP, DNS or NTP. What tells it apart is that
it does most of what the class does, and little else. Both are measured on steps: pairs of
successive signed packet sizes, weighted by how few classes have them. Where sizes seldom repeat,
the flows' own verdicts make up for that.

Traffic is a row of counts. Its columns are the classes' steps, then buckets for all other steps,
then its flows' support for each class, and last the most support that there could be.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from trafficfsl.features.frames import flat_values, list_lengths
from trafficfsl.features.series import Series
from trafficfsl.kernels import Array, Int32s, Int64s, entry, widen
from trafficfsl.models.data.examples import Examples
from trafficfsl.models.data.lists import lists_of
from trafficfsl.models.verdicts.sharpness import softmax

if TYPE_CHECKING:
    from scipy.sparse import csr_array

PACKETS_READ = 32
FLOWS_PROFILED = 30_000  # of all classes together
LEAST_FLOWS_A_CLASS = 200
FOREIGN_BUCKETS = 1024
BACKGROUND_WORTH = 2  # in classes: how common a step is if the background has it
PRIOR_WEIGHT = 1.0  # added to each side's total, so that two flows cannot match perfectly
SUPPORT_WEIGHT = 0.85
FULL_SUPPORT = 100  # whole numbers add up to the same in any order
SHARPNESS = 12.0  # fitted on sites that have twins
LIKENESSES_AT_ONCE = 1 << 20
STEP_MODULUS = 2**31 - 1
STEP_MULTIPLIER = 1_000_003
OWNER_BITS = 32


def steps_of(series: Series) -> pl.Series:
    """Return a list for each flow. Its first step is from 0; a run of equal steps counts once."""
    offsets = np.zeros(len(series.offsets), np.int64)
    steps = np.empty(np.diff(series.offsets).clip(max=PACKETS_READ).sum(), np.int32)
    count = _write_steps(series, offsets, steps)
    return lists_of(offsets, steps[:count]).alias("steps")


@entry
def _write_steps(series: Series, offsets: Int64s, steps: Int32s) -> int:
    count = 0
    for flow in range(len(offsets) - 1):
        first = series.offsets[flow]
        last_size = 0
        last_step = 0
        for at in range(first, min(series.offsets[flow + 1], first + PACKETS_READ)):
            size = widen(series.sizes[at])
            step = (last_size * STEP_MULTIPLIER + size) % STEP_MODULUS
            if step != last_step:
                steps[count] = step
                count += 1
            last_size = size
            last_step = step
        offsets[flow + 1] = count
    return count


@dataclass(frozen=True)
class Profiles:
    steps: Array  # all that the classes have, sorted
    rarity: Array  # of each column
    class_shares: "csr_array"  # (columns, classes): the share of the class that a step covers

    @staticmethod
    def of(enrolled: Examples) -> "Profiles":
        class_count = enrolled.class_count
        flows = _first_captures(enrolled)
        captures = flows.select(pl.struct("label", "capture").rank("dense") - 1).to_series()
        capture_labels = np.zeros(captures.n_unique(), np.int64)
        capture_labels[captures.to_numpy()] = flows["label"].to_numpy()
        steps, owners, _ = _tallied(flows["steps"], captures.to_numpy())
        steps, labels, captures_with = _tallied_pairs(steps, capture_labels[owners])

        known, columns, classes_with = np.unique(steps, return_inverse=True, return_counts=True)
        if (background := enrolled.background) is not None:
            mixed = background.take(background.labels == 0)  # not base classes, which may be twins
            common = flat_values(_first_captures(mixed)["steps"], pl.Int32)
            classes_with += BACKGROUND_WORTH * np.isin(known, common)
        rarity = np.concatenate(
            [1 / classes_with, np.ones(FOREIGN_BUCKETS), np.zeros(class_count + 1)]
        )
        # What a class does in every capture is expected of a machine; the rest hardly is.
        steadiness = (captures_with / np.bincount(capture_labels)[labels]) ** 2
        weights = rarity[columns] * steadiness
        shares = weights / (np.bincount(labels, weights, class_count) + PRIOR_WEIGHT)[labels]
        return Profiles(known, rarity, sparse(columns, labels, shares, (len(rarity), class_count)))

    @property
    def _first_support_column(self) -> int:
        return len(self.steps) + FOREIGN_BUCKETS

    def counts_of(self, flows: pl.DataFrame, owners: Array, owner_count: int) -> "csr_array":
        """Add up, for each owner, the flows' `steps`, and their `support` for their `nearest`."""
        steps, step_owners, step_counts = _tallied(flows["steps"], owners)
        places = np.searchsorted(self.steps, steps)
        is_known = np.append(self.steps, -1)[places] == steps
        step_columns = np.where(is_known, places, len(self.steps) + steps % FOREIGN_BUCKETS)
        support_columns = self._first_support_column + flows["nearest"].to_numpy()
        support = (flows["support"].to_numpy() * FULL_SUPPORT).round()
        last_column = np.full(len(flows), len(self.rarity) - 1)
        return sparse(
            np.concatenate([step_owners, owners, owners]),
            np.concatenate([step_columns, support_columns, last_column]),
            np.concatenate([step_counts, support, np.full(len(flows), FULL_SUPPORT)]),
            (owner_count, len(self.rarity)),
        )

    def class_coverage(self, counts: "csr_array") -> "csr_array":
        """Return (owners, classes): the share of the class's steps that the owner has."""
        return counts.sign() @ self.class_shares

    def matches(self, counts: "csr_array") -> pl.DataFrame:
        """Return each owner's `nearest` class, with its `likeness` and `confidence`."""
        found = []
        step = LIKENESSES_AT_ONCE // self.class_shares.shape[1]
        for first in range(0, max(counts.shape[0], 1), step):
            likeness = self._likeness(counts[first : first + step])
            columns = {
                "nearest": likeness.argmax(axis=1),
                "likeness": likeness.max(axis=1),
                "confidence": softmax(likeness * SHARPNESS).max(axis=1),
            }
            found.append(pl.DataFrame(columns))
        return pl.concat(found)

    def _likeness(self, counts: "csr_array") -> Array:
        """Return (owners, classes): how far each side covers the other, and the flows agree."""
        weights = counts.sqrt()
        weights.data *= self.rarity[weights.indices]
        covered = (weights @ self.class_shares.sign()).toarray()
        own_coverage = covered / (weights.sum(axis=1)[:, None] + PRIOR_WEIGHT)
        mutual_coverage = np.sqrt(own_coverage * self.class_coverage(counts).toarray())
        support = counts[:, self._first_support_column :].toarray()
        mean_support = support[:, :-1] / (support[:, -1:] + FULL_SUPPORT)
        return np.asarray(mutual_coverage + SUPPORT_WEIGHT * mean_support)


def sparse(rows: Array, columns: Array, values: Array, shape: tuple[int, int]) -> "csr_array":
    from scipy.sparse import csr_array  # here, since it adds 0.2 s to the start of any command

    return csr_array((values.astype(np.float64), (rows, columns)), shape=shape)


def _first_captures(examples: Examples) -> pl.DataFrame:
    """Return the steps of each class's first captures, without what the model labelled itself."""
    most = max(FLOWS_PROFILED // examples.class_count, LEAST_FLOWS_A_CLASS)
    flows = pl.DataFrame({"label": examples.labels, "capture": examples.captures})
    flows = flows.with_row_index("row").filter(examples.weights == 1).sort("capture", "row")
    flows = flows.filter(pl.int_range(pl.len()).over("label") < most)
    return flows.with_columns(
        steps_of(examples.flows.take(flows["row"].to_numpy(), PACKETS_READ).series)
    )


def _tallied(steps: pl.Series, owners: Array) -> tuple[Array, Array, Array]:
    return _tallied_pairs(flat_values(steps, pl.Int32), owners.repeat(list_lengths(steps)))


def _tallied_pairs(steps: Array, owners: Array) -> tuple[Array, Array, Array]:
    """Return the distinct pairs, in order of step, and how often each occurs."""
    pairs = np.sort(steps.astype(np.int64) << OWNER_BITS | owners.astype(np.int64))
    firsts = np.flatnonzero(np.diff(pairs, prepend=-1))
    distinct = pairs[firsts]
    return distinct >> OWNER_BITS, distinct % 2**OWNER_BITS, np.diff(firsts, append=len(pairs))
