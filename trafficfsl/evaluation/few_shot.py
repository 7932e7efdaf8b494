"""N-way K-shot episodes over classes that no entrant was trained on."""

import numpy as np
import polars as pl

from trafficfsl.evaluation import metrics
from trafficfsl.evaluation.episodes import choose_splits, drawn_splits
from trafficfsl.evaluation.results import (
    INPUT_ROW,
    SERIES_HASH,
    Detail,
    Evaluation,
    Round,
    Score,
    answers_to,
)
from trafficfsl.evaluation.study import Study
from trafficfsl.evaluation.trainer import enrolled, verdicts_of, without_remarks
from trafficfsl.kernels import Array
from trafficfsl.models.contract import Learner
from trafficfsl.models.data.episodes import Episodes
from trafficfsl.models.data.examples import Examples
from trafficfsl.models.data.labelled import examples_of
from trafficfsl.models.scoring import episode_logits
from trafficfsl.models.state import Base

CALIBRATED_EPISODES = 20
MAPPED_FLOWS = 1200


def evaluate_few_shot(study: Study, result: Evaluation) -> None:
    protocol = result.protocol
    entrants = choose_splits(study, result)
    for number, (trainer, tested, drawn) in enumerate(drawn_splits(study, result)):
        rounds = {key: _round(tested, number, *key, episodes) for key, episodes in drawn.items()}
        result.rounds += rounds.values()
        for name, entrant in entrants.items():
            base = trainer.for_episodes(name, entrant, tested)
            _, examples = examples_of(tested, base.learner.reader)
            for key, episodes in drawn.items():
                logits = episode_logits(
                    base.learner, examples.flows, episodes.support, episodes.queries, protocol.ways
                )
                own = rounds[key]
                own.answers[name] = answers_to(own.truth, logits.argmax(2), protocol.ways)
            if protocol.details and number == 0:
                key = next(iter(study.tests), None), max(protocol.shots)
                result.details[name] = _detail(
                    name, base, tested, examples, drawn[key], rounds[key]
                )
                result.detailed_test = key[0]
                result.tested_flows = tested
    result.scores = [
        _score(name, [one for one in result.rounds if (one.test, one.shots) == key])
        for name in entrants
        for key in drawn
    ]


def _round(
    tested: pl.DataFrame, class_split: int, test: str | None, shots: int, episodes: Episodes
) -> Round:
    input_rows = tested[INPUT_ROW].to_numpy()
    series = tested[SERIES_HASH].rank("dense").to_numpy().astype(np.int64)
    # With an offset for each episode, one search finds the repeats within all of them.
    offsets = np.arange(len(episodes.classes))[:, None] * (len(tested) + 1)
    is_repeat = np.isin(series[episodes.queries] + offsets, series[episodes.support] + offsets)
    ways = episodes.classes.shape[1]
    return Round(
        class_split=class_split,
        shots=shots,
        test=test,
        class_names=sorted(tested["label"].unique()),
        classes=episodes.classes,
        support_rows=input_rows[episodes.support],
        query_rows=input_rows[episodes.queries],
        truth=np.arange(ways).repeat(episodes.queries.shape[1] // ways),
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
        test=rounds[0].test,
        macro_f1=float(f1s[name].mean()),
        macro_f1_margin=metrics.margin(f1s[name]),
        balanced_accuracy=float(accuracy.mean()),
        balanced_accuracy_margin=metrics.margin(accuracy),
        repeated_share=float(np.mean([one.repeated_share for one in rounds])),
        difference=float(differences.mean()),
        difference_margin=metrics.margin(differences),
    )


@without_remarks()
def _detail(
    name: str, base: Base, tested: pl.DataFrame, examples: Examples, episodes: Episodes, own: Round
) -> Detail:
    confidences = []
    are_right = []
    for support, queries in zip(episodes.support[:CALIBRATED_EPISODES], episodes.queries):
        verdicts = verdicts_of(enrolled(base, tested[support]), tested[queries])
        confidences.append(verdicts.confidence)
        are_right.append(verdicts.nearest == tested["label"][queries])
    truth = examples.labels[episodes.queries].ravel()
    chosen = np.take_along_axis(episodes.classes, own.answers[name].predicted, axis=1).ravel()
    return Detail(
        own.class_names,
        metrics.confusions(truth, chosen, len(own.class_names)),
        np.concatenate(confidences),
        pl.concat(are_right).to_numpy(),
        *embedded_sample(base.learner, examples),
    )


def embedded_sample(learner: Learner, examples: Examples) -> tuple[Array, Array]:
    most = max(MAPPED_FLOWS // examples.class_count, 3)
    rows = examples.sample_rows(most, np.random.default_rng(0))
    return learner.embed(examples.flows.take(rows)), examples.labels[rows]
