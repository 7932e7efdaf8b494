"""Splits the classes into base and tested ones, and draws the episodes that all entrants meet."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from trafficfsl.errors import TrafficError, UsageError, list_some, suggest
from trafficfsl.evaluation.protocol import Protocol
from trafficfsl.evaluation.results import ClassSplit, Evaluation
from trafficfsl.evaluation.study import Study, group_numbers
from trafficfsl.evaluation.trainer import Entrants, Trainer
from trafficfsl.kernels import Array
from trafficfsl.models.data.episodes import ClassSampler, Episodes, Sides, draw_episodes
from trafficfsl.models.data.examples import rows_by_class
from trafficfsl.models.data.labelled import class_numbers
from trafficfsl.models.data.requirements import common_settings
from trafficfsl.models.methods.registry import DEFAULT_METHOD, new_learner, options_for
from trafficfsl.models.options import Options

NEED_NO_TRAINING = (DEFAULT_METHOD, "random-forest", "input-nn")
MOST_UNKNOWN_CLASSES = 50  # in an episode of an open set
LEAST_BASE_CLASSES = 2
UNKNOWN_CLASSES = 3  # that an open set tests beyond its ways, where there are enough


class DrawnSplit(NamedTuple):
    trainer: Trainer  # on the base classes
    tested: pl.DataFrame
    # By test and shots. In an open set, the enrolled classes come first.
    episodes: dict[tuple[str | None, int], Episodes]


class ShiftedSampler(ClassSampler):
    """Draws a class's support from before a shift, and its queries from after."""

    def __init__(self, sides: Sides, shots: int, queries: int, random: np.random.Generator) -> None:
        super().__init__(np.concatenate(sides), None, shots, queries, random)
        self._partitions = [sides]


def choose_splits(study: Study, result: Evaluation) -> Entrants:
    """Fill in the result's class splits, and return the entrants that those allow."""
    protocol = result.protocol
    entrants = study.entrants
    sizes = result.class_sizes
    models = [entrant for entrant in entrants.values() if not isinstance(entrant, Options)]
    seen = {name for model in models for name in model.base.trained_on}
    small = _too_small(study, result)
    result.splits = class_splits(sizes, seen, study.trains, protocol, study.options.seed, small)
    if known := sorted(seen & sizes.keys()):
        result.notes.append(f"Not tested, since a model was trained on them: {list_some(known)}.")
    if not study.trains or len(result.splits[0].base) >= LEAST_BASE_CLASSES:
        return entrants

    result.splits[0].base.clear()
    settings = common_settings(study.flows)
    skipped = [
        name
        for name, entrant in entrants.items()
        if isinstance(entrant, Options)
        and new_learner(name, entrant, settings).requirements().needs_base_classes
    ]
    result.notes.append(
        "There are too few classes to set some aside for training, so only methods that need "
        "none are evaluated" + (f", and not {', '.join(skipped)}." if skipped else ".")
    )
    kept = {name: entrant for name, entrant in entrants.items() if name not in skipped}
    return kept or {name: options_for(name, vars(study.options)) for name in NEED_NO_TRAINING}


def _too_small(study: Study, result: Evaluation) -> list[str]:
    protocol = result.protocol
    sizes = result.class_sizes
    small = {name for name, size in sizes.items() if size < protocol.flows_needed}
    lack = f"{protocol.flows_needed} flows"
    if study.tests:
        needs = [(study.is_own, max(protocol.shots))]
        needs += [(mask, protocol.queries) for mask in study.tests.values()]
        small = set()
        for mask, needed in needs:
            counts = dict(study.flows["label"].filter(mask).value_counts().iter_rows())
            small |= {name for name in sizes if counts.get(name, 0) < needed}
        lack = f"{max(protocol.shots)} flows to enrol or {protocol.queries} to test"
    if small:
        result.notes.append(f"Not tested, for fewer than {lack}: {', '.join(sorted(small))}.")
    return sorted(small)


def drawn_splits(study: Study, result: Evaluation) -> Iterator[DrawnSplit]:
    """Yield each of the result's class splits, and then note the classes with too few groups."""
    protocol = result.protocol
    most_classes = protocol.ways + (MOST_UNKNOWN_CLASSES if protocol.open_set else 0)
    split_by_time: set[str] = set()
    for number, split in enumerate(result.splits):
        is_tested = study.flows["label"].is_in(split.tested).to_numpy()
        tested = study.flows.filter(is_tested)
        classes, labels = class_numbers(tested)
        groups = group_numbers(tested)
        is_own = study.is_own[is_tested]
        tests: dict[str | None, Array] = {n: mask[is_tested] for n, mask in study.tests.items()}
        episodes = {}
        for test in tests or [None]:
            for shots in protocol.shots:
                random = np.random.default_rng([study.options.seed, number, shots])
                counts = shots, protocol.queries
                samplers: list[ClassSampler] = []
                for name, rows in zip(classes, rows_by_class(labels)):
                    if test is not None:
                        sides = Sides(rows[is_own[rows]], rows[tests[test][rows]])
                        samplers.append(ShiftedSampler(sides, *counts, random))
                        continue
                    apart = None if protocol.split == "flow" else groups[rows]
                    samplers.append(ClassSampler(rows, apart, *counts, random))
                    if samplers[-1].by_time:
                        split_by_time.add(name)
                ways = min(len(samplers), most_classes)
                episodes[test, shots] = draw_episodes(samplers, ways, protocol.episodes, random)
        is_base = study.flows["label"].is_in(split.base) & pl.Series(study.is_own)
        yield DrawnSplit(Trainer(study.flows, is_base), tested, episodes)
    if split_by_time:
        result.notes.append(
            f"Too few values of {protocol.unit}, so support and queries come from different "
            f"periods of time instead: {', '.join(sorted(split_by_time))}."
        )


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
