"""N-way K-shot episodes over classes that no entrant was trained on."""

import collections

import numpy as np
import polars as pl

from trafficfsl.errors import list_some
from trafficfsl.evaluation import metrics
from trafficfsl.evaluation.protocol import Protocol
from trafficfsl.evaluation.results import Detail, Evaluation, Score
from trafficfsl.evaluation.splits import LEAST_BASE_CLASSES, class_splits
from trafficfsl.evaluation.trainer import Entrants, Trainer
from trafficfsl.kernels import Array
from trafficfsl.models.contract import Learner
from trafficfsl.models.data.episodes import ClassSampler, Episodes, draw_episodes
from trafficfsl.models.data.examples import Examples
from trafficfsl.models.data.labelled import capture_numbers, examples_of
from trafficfsl.models.enrolling import enrolled_in, restricted_to
from trafficfsl.models.methods.registry import DEFAULT_METHOD, options_for
from trafficfsl.models.options import Options
from trafficfsl.models.scoring import episode_logits, judgement_of
from trafficfsl.models.state import Base, ModelState

NEED_NO_TRAINING = (DEFAULT_METHOD, "random-forest", "input-nn")
CALIBRATED_EPISODES, MAPPED_FLOWS = 20, 1200


def evaluate_few_shot(
    frame: pl.DataFrame, entrants: Entrants, options: Options, result: Evaluation
) -> None:
    protocol, counts = result.protocol, dict(frame["label"].value_counts().iter_rows())
    models = [entrant for entrant in entrants.values() if isinstance(entrant, ModelState)]
    seen = {name for model in models for name in model.base.trained_on}
    trains = len(models) < len(entrants)
    result.splits = class_splits(counts, seen, trains, protocol, options.seed)
    needed = max(protocol.shots) + protocol.queries
    if small := sorted(name for name, count in counts.items() if count < needed):
        result.notes.append(f"Not tested, for fewer than {needed} flows: {', '.join(small)}.")
    if known := sorted(seen & counts.keys()):
        result.notes.append(f"Not tested, since a model was trained on them: {list_some(known)}.")
    if trains and len(result.splits[0].base) < LEAST_BASE_CLASSES:
        result.splits[0].base.clear()
        entrants = _without_training(entrants, Trainer(frame, frame), options, result)

    found: dict[tuple[str, int], list[Array]] = collections.defaultdict(list)
    by_time: set[str] = set()
    for number, split in enumerate(result.splits):
        tested = frame.filter(pl.col("label").is_in(split.tested))
        trainer = Trainer(frame.filter(pl.col("label").is_in(split.base)), frame)
        drawn = {
            k: _episodes(tested, k, protocol, (options.seed, number), by_time)
            for k in protocol.shots
        }
        series = tested["series"].to_numpy()
        for name, entrant in entrants.items():
            if isinstance(entrant, ModelState):
                base = restricted_to(entrant, tested).base
            else:
                base = trainer.trained(name, entrant)
            learner = base.learner
            classes, examples = examples_of(tested, learner.reader)
            for shots, episodes in drawn.items():
                scores = episode_logits(
                    learner, examples.flows, episodes.support, episodes.queries, protocol.ways
                )
                truth, predicted = (
                    np.arange(protocol.ways).repeat(protocol.queries),
                    scores.argmax(2),
                )
                f1, recall = metrics.scores_of(metrics.confusions(truth, predicted, protocol.ways))
                repeats = [np.isin(series[q], series[s]).mean() for s, q in zip(*episodes[1:])]
                found[name, shots].append(np.stack([f1.mean(axis=1), recall.mean(axis=1), repeats]))
            if protocol.details and number == 0:
                result.details[name] = _detail(base, classes, examples, episodes, predicted)
                result.tested_flows = tested
    if by_time:
        result.notes.append(
            "Too few captures, so support and queries come from different periods of time "
            f"instead: {', '.join(sorted(by_time))}."
        )
    result.scores = [_score(name, shots, splits) for (name, shots), splits in found.items()]


def _without_training(
    entrants: Entrants, trainer: Trainer, options: Options, result: Evaluation
) -> Entrants:
    kept = {
        name: entrant
        for name, entrant in entrants.items()
        if isinstance(entrant, ModelState)
        or not trainer.untrained(name, entrant).requirements().needs_base_classes
    }
    skipped = [name for name in entrants if name not in kept]
    result.notes.append(
        "There are too few classes to set some aside for training, so only methods that need "
        "none are evaluated" + (f", and not {', '.join(skipped)}." if skipped else ".")
    )
    return kept or {name: options_for(name, vars(options)) for name in NEED_NO_TRAINING}


def _episodes(
    tested: pl.DataFrame, shots: int, protocol: Protocol, seed: tuple[int, int], by_time: set[str]
) -> Episodes:
    random, captures = np.random.default_rng([*seed, shots]), capture_numbers(tested)
    samplers = []
    for name, listed in (
        tested.with_row_index("row").group_by("label").agg("row").sort("label").rows()
    ):
        rows = np.array(listed)
        apart = captures[rows] if protocol.split == "capture" else None
        samplers.append(ClassSampler(rows, apart, shots, protocol.queries, random))
        by_time.update([name] if samplers[-1].by_time else [])
    return draw_episodes(samplers, protocol.ways, protocol.episodes, random)


def _score(name: str, shots: int, splits: list[Array]) -> Score:
    """Across class splits, the interval is over their means: their episodes are not independent."""
    f1, accuracy, repeats = splits[0] if len(splits) == 1 else np.mean(splits, axis=2).T
    figures = (
        f1.mean(),
        metrics.margin(f1),
        accuracy.mean(),
        metrics.margin(accuracy),
        repeats.mean(),
    )
    return Score(name, shots, *map(float, figures))


def _detail(
    base: Base, classes: list[str], examples: Examples, episodes: Episodes, predicted: Array
) -> Detail:
    truth = examples.labels[episodes.queries].ravel()
    chosen = np.take_along_axis(episodes.classes, predicted, axis=1).ravel()
    ways, confidence, is_right = episodes.classes.shape[1], [], []
    for support, queries in list(zip(*episodes[1:]))[:CALIBRATED_EPISODES]:
        labels, asked = (np.arange(ways).repeat(len(rows) // ways) for rows in (support, queries))
        enrolled = Examples(examples.flows.take(support), labels, examples.captures[support], ways)
        model = enrolled_in(base, [""] * ways, enrolled)
        judgement = judgement_of(model, examples.flows.take(queries))
        confidence.append(judgement.confidence)
        is_right.append(judgement.nearest == asked)
    confusion = metrics.confusions(truth, chosen, len(classes))
    calibration = np.concatenate(confidence), np.concatenate(is_right)
    return Detail(classes, confusion, *calibration, *embedded_sample(base.learner, examples))


def embedded_sample(learner: Learner, examples: Examples) -> tuple[Array, Array]:
    most = max(MAPPED_FLOWS // examples.class_count, 3)
    rows = examples.sample_rows(most, np.random.default_rng(0))
    return learner.embed(examples.flows.take(rows)), examples.labels[rows]
