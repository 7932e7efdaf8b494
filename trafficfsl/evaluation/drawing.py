"""Splits the classes, and draws the episodes that all entrants meet."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from trafficfsl.errors import list_some
from trafficfsl.evaluation.results import Evaluation
from trafficfsl.evaluation.splits import LEAST_BASE_CLASSES, class_splits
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
