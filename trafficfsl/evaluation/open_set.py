"""Some classes are enrolled. The others, and half of any background, are unknown traffic."""

import numpy as np
import polars as pl

from trafficfsl import progress
from trafficfsl.errors import TrafficError
from trafficfsl.evaluation.closed_set import resampled_units, unseen_by_models
from trafficfsl.evaluation.episodes import choose_splits, drawn_splits
from trafficfsl.evaluation.open_set_scores import open_set_score
from trafficfsl.evaluation.results import INPUT_ROW, ClassSplit, Enrolled, Evaluation
from trafficfsl.evaluation.study import Study, group_numbers
from trafficfsl.evaluation.trainer import Trainer, enrolled, verdicts_of, without_remarks
from trafficfsl.kernels import Array
from trafficfsl.models.state import ModelState

IS_BACKGROUND = pl.col("label").is_null()
KINDS_OF_UNKNOWN = {
    "other classes": ~pl.col("is_known") & ~IS_BACKGROUND,
    "background": IS_BACKGROUND,
}


def evaluate_open_set(study: Study, result: Evaluation) -> None:
    run = _episodes if result.protocol.episodic else _whole_tests
    run(study, result)
    for (method, shots, test), flows in result.open_set_flows().items():
        for kind, is_unknown in KINDS_OF_UNKNOWN.items():
            met = flows.filter(pl.col("is_known") | is_unknown)
            if met["is_known"].n_unique() == 2:
                which = {"method": method, "shots": shots, "test": test, "unknown": kind}
                age = study.ages.get(test or "")
                score = open_set_score(met, result.false_alarms, age_days=age, **which)
                result.open_set_scores.append(score)
    if not result.open_set_scores:
        raise TrafficError(
            "An open set needs tested flows both of the classes that were learned and of none of "
            "them. Add a --background, or set classes aside in episodes with --ways."
        )


@without_remarks()
def _episodes(study: Study, result: Evaluation) -> None:
    """Each is an `enroll --replace` of its classes, with the calibration that it brings."""
    protocol = result.protocol
    entrants = choose_splits(study, result)
    for number, (trainer, tested, drawn) in enumerate(drawn_splits(study, result)):
        for name, entrant in entrants.items():
            base, negatives = trainer.emptied(name, entrant, tested)
            for (test, shots), episodes in drawn.items():
                with progress.stage("Episodes", protocol.episodes) as advance:
                    for at, (support, queries) in enumerate(
                        zip(episodes.support, episodes.queries)
                    ):
                        known = tested[support[: protocol.ways * shots]]
                        given, held = _halves(study, number, at)
                        model = enrolled(base, known, given, negatives)
                        # The episodes of one class split say nothing of another split.
                        unit = pl.lit(number if len(result.splits) > 1 else at)
                        flows = _asked(model, tested[queries], held).with_columns(unit=unit)
                        rows = known[INPUT_ROW].to_numpy()
                        result.enrolled.append(
                            Enrolled(str(name), number, shots, test, at, model.classes, rows, flows)
                        )
                        advance(1)


def _whole_tests(study: Study, result: Evaluation) -> None:
    """One model of all classes meets each test."""
    tests = unseen_by_models(study, study.tests, result)
    trainer = Trainer(study.flows, pl.Series(study.is_own))
    rows = study.flows[INPUT_ROW].to_numpy()[study.is_own]
    given, held = _halves(study)
    for name, entrant in study.entrants.items():
        model = trainer.fitted(name, entrant, given)
        result.splits = [ClassSplit(model.classes, sorted(study.flows["label"].unique()))]
        for test, mask in tests.items():
            tested = study.flows.filter(mask)
            units: list[Array] = [
                resampled_units(part) for part in (tested, held) if part is not None
            ]
            flows = _asked(model, tested, held).with_columns(unit=np.concatenate(units))
            result.enrolled.append(
                Enrolled(str(name), 0, None, test, 0, model.classes, rows, flows)
            )


def _halves(study: Study, *episode: int) -> tuple[pl.DataFrame | None, pl.DataFrame | None]:
    """Split the background into what the model is given and what it is tested on.

    Its groups are shuffled, and cut nearest the middle. A single one is cut in time.
    """
    if (background := study.background) is None:
        return None, None
    if len(background) < 2:
        raise TrafficError("The background has one flow, and half of it must be held out.")
    random = np.random.default_rng([study.options.seed, *episode])
    groups = np.unique(group_numbers(background), return_inverse=True)[1]
    if not groups.any():
        groups = np.arange(len(groups)) * 2 // len(groups)
    places = random.permutation(groups.max() + 1)[groups]
    cut = np.abs(np.bincount(places).cumsum()[:-1] - len(places) / 2).argmin()
    return background.filter(places <= cut), background.filter(places > cut)


def _asked(
    model: ModelState, queries: pl.DataFrame, background: pl.DataFrame | None
) -> pl.DataFrame:
    parts = [queries]
    if background is not None:
        parts.append(background.with_columns(label=pl.lit(None, pl.String)))
    answers = []
    for part in parts:
        verdicts = verdicts_of(model, part)
        answers.append(
            part.select(
                row=INPUT_ROW,
                label="label",
                is_known=pl.col("label").is_in(model.classes).fill_null(False),
                nearest=verdicts.nearest,
                score=pl.Series(verdicts.score),
                p_value=pl.Series(verdicts.p_value),
            )
        )
    return pl.concat(answers)
