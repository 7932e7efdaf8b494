"""Splits the classes, and draws the episodes that all entrants meet."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from trafficfsl.errors import list_some
from trafficfsl.evaluation.results import Evaluation
from trafficfsl.evaluation.splits import LEAST_BASE_CLASSES, class_splits
from trafficfsl.evaluation.trainer import Entrants, Trainer
from trafficfsl.models.data.episodes import ClassSampler, Episodes, draw_episodes
from trafficfsl.models.data.labelled import capture_numbers
from trafficfsl.models.data.requirements import common_settings
from trafficfsl.models.methods.registry import DEFAULT_METHOD, new_learner, options_for
from trafficfsl.models.options import Options
from trafficfsl.models.state import ModelState

NEED_NO_TRAINING = (DEFAULT_METHOD, "random-forest", "input-nn")
MOST_UNKNOWN_CLASSES = 50  # in an episode of an open set


class DrawnSplit(NamedTuple):
    trainer: Trainer  # on the base classes
    tested: pl.DataFrame
    episodes: dict[int, Episodes]  # by shots; in an open set, the enrolled classes come first


def choose_splits(
    frame: pl.DataFrame, entrants: Entrants, options: Options, result: Evaluation
) -> Entrants:
    """Fill in the result's class splits, and return the entrants that those allow."""
    sizes = result.class_sizes
    models = [entrant for entrant in entrants.values() if isinstance(entrant, ModelState)]
    seen = {name for model in models for name in model.base.trained_on}
    trains = len(models) < len(entrants)
    result.splits = class_splits(sizes, seen, trains, result.protocol, options.seed)
    needed = result.protocol.flows_needed
    if small := sorted(name for name, size in sizes.items() if size < needed):
        result.notes.append(f"Not tested, for fewer than {needed} flows: {', '.join(small)}.")
    if known := sorted(seen & sizes.keys()):
        result.notes.append(f"Not tested, since a model was trained on them: {list_some(known)}.")
    if not trains or len(result.splits[0].base) >= LEAST_BASE_CLASSES:
        return entrants

    result.splits[0].base.clear()
    settings = common_settings(frame)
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
    return kept or {name: options_for(name, vars(options)) for name in NEED_NO_TRAINING}


def drawn_splits(frame: pl.DataFrame, seed: int, result: Evaluation) -> Iterator[DrawnSplit]:
    """Yield each of the result's class splits, and then note the classes with too few captures."""
    protocol = result.protocol
    most_classes = protocol.ways + (MOST_UNKNOWN_CLASSES if protocol.open_set else 0)
    split_by_time: set[str] = set()
    for number, split in enumerate(result.splits):
        tested = frame.filter(pl.col("label").is_in(split.tested))
        captures = capture_numbers(tested)
        by_class = tested.select("label").with_row_index("row").group_by("label").agg("row")
        episodes = {}
        for shots in protocol.shots:
            random = np.random.default_rng([seed, number, shots])
            samplers = []
            for name, listed in zip(*by_class.sort("label")):
                rows = listed.to_numpy()
                apart = captures[rows] if protocol.split == "capture" else None
                samplers.append(ClassSampler(rows, apart, shots, protocol.queries, random))
                if samplers[-1].by_time:
                    split_by_time.add(name)
            ways = min(len(samplers), most_classes)
            episodes[shots] = draw_episodes(samplers, ways, protocol.episodes, random)
        yield DrawnSplit(Trainer(frame, pl.col("label").is_in(split.base)), tested, episodes)
    if split_by_time:
        result.notes.append(
            "Too few captures, so support and queries come from different periods of time instead: "
            f"{', '.join(sorted(split_by_time))}."
        )
