"""N-way K-shot episodes over classes that no entrant was trained on."""

import numpy as np
import polars as pl

from trafficfsl.evaluation import metrics
from trafficfsl.evaluation.drawing import choose_splits, drawn_splits
from trafficfsl.evaluation.episode_scores import Round, answers_to
from trafficfsl.evaluation.results import INPUT_ROW, SERIES_HASH, Detail, Evaluation, Score
from trafficfsl.evaluation.trainer import Entrants
from trafficfsl.kernels import Array
from trafficfsl.models.contract import Learner
from trafficfsl.models.data.episodes import Episodes
from trafficfsl.models.data.examples import Examples
from trafficfsl.models.data.labelled import examples_of
from trafficfsl.models.enrolling import enrolled_in, widened_for
from trafficfsl.models.options import Options
from trafficfsl.models.scoring import episode_logits, judgement_of
from trafficfsl.models.state import Base, ModelState
from trafficfsl.models.training import with_settings

CALIBRATED_EPISODES = 20
MAPPED_FLOWS = 1200


def evaluate_few_shot(
    frame: pl.DataFrame, entrants: Entrants, options: Options, result: Evaluation
) -> None:
    protocol = result.protocol
    entrants = choose_splits(frame, entrants, options, result)
    truth = np.arange(protocol.ways).repeat(protocol.queries)
    for number, (trainer, tested, drawn) in enumerate(drawn_splits(frame, options.seed, result)):
        rounds = {shots: _round(tested, number, shots, drawn[shots]) for shots in drawn}
        result.rounds += rounds.values()
        for name, entrant in entrants.items():
            if isinstance(entrant, ModelState):
                allowed = entrant.learner.reader.check(tested)
                base = widened_for(with_settings(entrant.base, allowed), tested)
            else:
                base = trainer.trained(name, entrant)
            classes, examples = examples_of(tested, base.learner.reader)
            for shots, episodes in drawn.items():
                logits = episode_logits(
                    base.learner, examples.flows, episodes.support, episodes.queries, protocol.ways
                )
                rounds[shots].answers[name] = answers_to(truth, logits.argmax(2), protocol.ways)
            if protocol.details and number == 0:
                most = max(protocol.shots)
                predicted = rounds[most].answers[name].predicted
                result.details[name] = _detail(base, classes, examples, drawn[most], predicted)
                result.tested_flows = tested
    result.scores = [
        _score(name, [one for one in result.rounds if one.shots == shots])
        for name in entrants
        for shots in protocol.shots
    ]


def _round(tested: pl.DataFrame, class_split: int, shots: int, episodes: Episodes) -> Round:
    input_rows = tested[INPUT_ROW].to_numpy()
    series = tested[SERIES_HASH].rank("dense").to_numpy().astype(np.int64)
    # With an offset for each episode, one search finds the repeats within all of them.
    offsets = np.arange(len(episodes.classes))[:, None] * (len(tested) + 1)
    is_repeat = np.isin(series[episodes.queries] + offsets, series[episodes.support] + offsets)
    return Round(
        class_split=class_split,
        shots=shots,
        class_names=sorted(tested["label"].unique()),
        classes=episodes.classes,
        support_rows=input_rows[episodes.support],
        query_rows=input_rows[episodes.queries],
        repeated_share=float(is_repeat.mean()),
        answers={},
    )


def _score(name: str, rounds: list[Round]) -> Score:
    f1s = {
        method: metrics.independent(np.array([one.answers[method].macro_f1 for one in rounds]))
        for method in rounds[0].answers
    }
    differences = f1s[name] - max(f1s.values(), key=np.mean)
    accuracies = np.array([one.answers[name].balanced_accuracy for one in rounds])
    accuracy = metrics.independent(accuracies)
    return Score(
        method=str(name),
        shots=rounds[0].shots,
        macro_f1=float(f1s[name].mean()),
        macro_f1_margin=metrics.margin(f1s[name]),
        balanced_accuracy=float(accuracy.mean()),
        balanced_accuracy_margin=metrics.margin(accuracy),
        repeated_share=float(np.mean([one.repeated_share for one in rounds])),
        difference=float(differences.mean()),
        difference_margin=metrics.margin(differences),
    )


def _detail(
    base: Base, classes: list[str], examples: Examples, episodes: Episodes, predicted: Array
) -> Detail:
    ways = episodes.classes.shape[1]
    support_labels = np.arange(ways).repeat(episodes.support.shape[1] // ways)
    query_labels = np.arange(ways).repeat(episodes.queries.shape[1] // ways)
    judgements = []
    for support, queries in zip(episodes.support[:CALIBRATED_EPISODES], episodes.queries):
        flows = examples.flows.take(support)
        enrolled = Examples(flows, support_labels, examples.captures[support], ways)
        model = enrolled_in(base, [""] * ways, enrolled)
        judgements.append(judgement_of(model, examples.flows.take(queries)))
    truth = examples.labels[episodes.queries].ravel()
    chosen = np.take_along_axis(episodes.classes, predicted, axis=1).ravel()
    return Detail(
        classes,
        metrics.confusions(truth, chosen, len(classes)),
        np.concatenate([judgement.confidence for judgement in judgements]),
        np.concatenate([judgement.nearest == query_labels for judgement in judgements]),
        *embedded_sample(base.learner, examples),
    )


def embedded_sample(learner: Learner, examples: Examples) -> tuple[Array, Array]:
    most = max(MAPPED_FLOWS // examples.class_count, 3)
    rows = examples.sample_rows(most, np.random.default_rng(0))
    return learner.embed(examples.flows.take(rows)), examples.labels[rows]
