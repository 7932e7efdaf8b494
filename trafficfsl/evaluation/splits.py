"""Which classes are trained on and which are tested, and which flows a closed set holds out."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from trafficfsl.errors import TrafficError, UsageError, list_some, suggest
from trafficfsl.evaluation.protocol import Protocol
from trafficfsl.kernels import Array
from trafficfsl.models.data.examples import rows_by_class

LEAST_BASE_CLASSES = 2
UNKNOWN_CLASSES = 3  # that an open set tests beyond its ways, where there are enough
HELD_OUT_SHARE = 0.2
# Where a capture goes. Classes may share one, and the first to meet it decides.
UNDECIDED = 0
HELD_OUT = 1
TRAINED_ON = 2


class ClassSplit(NamedTuple):
    base: list[str]
    tested: list[str]


def class_splits(
    counts: Mapping[str, int],
    seen: Collection[str],
    trains: bool,
    protocol: Protocol,
    seed: int,
    small: Collection[str] = (),
) -> list[ClassSplit]:
    """Split the classes. Saved models have `seen` some; `trains` says if a method is to train.

    The `small` ones have too few flows for an episode.
    """
    by_popularity = sorted(counts, key=lambda name: (-counts[name], name))
    large = [name for name in by_popularity if name not in small]
    candidates = [name for name in large if name not in seen]
    for name in protocol.test_classes:
        if name not in counts:
            raise UsageError(f"There is no class {name!r}. {suggest(name, counts)}")
    if named := [name for name in protocol.test_classes if name in seen]:
        raise TrafficError(f"The model was trained on {list_some(named)}, so they are not unseen.")
    if protocol.test_classes:
        candidates = [name for name in candidates if name in protocol.test_classes]
    _check_enough(candidates, large, protocol)
    wanted = protocol.ways + _unknown_count(candidates, protocol)
    if protocol.test_classes or not (trains or protocol.class_counts):
        return [ClassSplit([name for name in by_popularity if name not in candidates], candidates)]

    base, validation, test = protocol.class_counts or _default_counts(len(counts), wanted)
    if base + validation + test > len(counts) and protocol.class_counts:
        raise UsageError(f"class_counts add up to more than the {len(counts)} classes.")
    if base < LEAST_BASE_CLASSES:
        return [ClassSplit([], candidates)]
    random = np.random.default_rng(seed)
    splits = []
    for _ in range(protocol.class_splits):
        order = candidates[::-1]
        if protocol.class_split == "random" or protocol.class_splits > 1:
            order = [order[index] for index in random.permutation(len(order))]
        unseen = {"test": order[:test], "validation": order[test : test + validation]}
        if len(unseen[protocol.on]) < wanted:
            raise TrafficError(
                f"That leaves {len(unseen[protocol.on])} {protocol.on} classes, fewer than the "
                f"{wanted} that an episode needs. Change --class-counts or --ways."
            )
        set_aside = {*unseen["test"], *unseen["validation"]}
        rest = [name for name in by_popularity if name not in set_aside]
        splits.append(ClassSplit(rest[:base], sorted(unseen[protocol.on])))
    return splits


def _default_counts(classes: int, ways: int) -> tuple[int, int, int]:
    """A fifth to test; and a fifth left alone for tuning, if that makes an episode."""
    fifth = round(classes / 5)
    validation = fifth if fifth >= ways else 0
    test = max(fifth, ways)
    return classes - validation - test, validation, test


def _unknown_count(candidates: Sequence[str], protocol: Protocol) -> int:
    """Return how many of the tested classes must be left to stand for unknown traffic."""
    if not protocol.open_set or (protocol.has_background and len(candidates) == protocol.ways):
        return 0
    if len(candidates) == protocol.ways:
        raise TrafficError(
            f"An open set needs unseen classes beyond the {protocol.ways} that are enrolled, to "
            "stand for unknown traffic. Lower --ways, or give a --background."
        )
    return 1 if protocol.class_counts else min(len(candidates) - protocol.ways, UNKNOWN_CLASSES)


def _check_enough(candidates: Sequence[str], large: Sequence[str], protocol: Protocol) -> None:
    if len(candidates) >= protocol.ways:
        return
    if len(large) >= protocol.ways and not protocol.test_classes:
        raise TrafficError(
            f"The model was trained on all but {len(candidates)} of these classes, so they are not "
            "unseen. Score it on its own classes with --closed-set, or name its method to train "
            "afresh."
        )
    raise TrafficError(
        f"Only {len(candidates)} classes have the {protocol.flows_needed} flows that an episode "
        f"needs, fewer than the {protocol.ways} ways. Lower --ways, --shots or --queries, or "
        "compare methods on all classes with --closed-set."
    )


def closed_split(
    labels: Array, captures: Array, by_capture: bool, seed: int
) -> tuple[Array, list[int]]:
    """Return a mask of a fifth of the flows, and the classes that had to be split by time.

    The flows are in order of time.
    """
    random = np.random.default_rng(seed)
    held = np.zeros(len(labels), bool)
    place = np.full(captures.max() + 1, UNDECIDED, np.int8)
    by_time = []
    for label, rows in enumerate(rows_by_class(labels)):
        last_fifth = slice(len(rows) - round(len(rows) * HELD_OUT_SHARE), None)
        if not by_capture:
            held[random.permutation(rows)[last_fifth]] = True
            continue
        own = random.permutation(np.unique(captures[rows]))
        if len(own) > 1:
            wanted = max(round(len(own) * HELD_OUT_SHARE), 1)
            lacking = wanted - (place[own] == HELD_OUT).sum()
            undecided = own[place[own] == UNDECIDED]
            place[undecided] = np.where(np.arange(len(undecided)) < lacking, HELD_OUT, TRAINED_ON)
            held[rows] = place[captures[rows]] == HELD_OUT
        if held[rows].all() or not held[rows].any():
            held[rows] = False
            held[rows[last_fifth]] = True
            by_time.append(label)
    return held, by_time
