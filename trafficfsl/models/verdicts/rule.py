"""The rule: a calibration as a pure function of held-out scores.

A prior says what evidence unknown traffic shows. It stands unless negatives, which are held-out
flows of none of a head's classes, show it to be too low or too high. A class's near relatives, of
which there may be none to hold out, are told by falling short of its own flows.
"""

import dataclasses

import numpy as np

from trafficfsl.kernels import Array
from trafficfsl.models.data.scores import Best
from trafficfsl.models.verdicts.calibration import LEAST_CHANCE, LEVELS, Calibration
from trafficfsl.models.verdicts.held_out import HeldOutScores, Role
from trafficfsl.models.verdicts.negatives import Negatives, negatives_of
from trafficfsl.models.verdicts.priors import Prior, from_negatives, lowered
from trafficfsl.models.verdicts.relatives import relatives_of
from trafficfsl.models.verdicts.sharpness import fit_sharpness
from trafficfsl.models.verdicts.tails import Logistic, lower_bound, tails_by_source

GRID = np.linspace(-6, 26, 257)  # in widths of the prior, from its centre
BLUR = 0.25  # likewise
RELATIVES_SHARE = 0.14  # of unknown traffic, which may be near relatives of a class
MADE_UP_SHARE = 0.4  # of unknown traffic, which may be as odd as the made-up flows


def calibration_from(held: HeldOutScores, built_in: Prior | None, class_count: int) -> Calibration:
    known = held.of(Role.KNOWN)
    negatives = negatives_of(held, None if built_in is None else built_in.unknown)
    prior = from_negatives(negatives) if built_in is None else lowered(built_in, held, negatives)
    expected_sharpness = None if built_in is None else built_in.sharpness
    sharpness = fit_sharpness(known.gaps, known.nearest == known.labels, expected_sharpness)
    if prior is None:
        return Calibration.naming_nothing(sharpness, class_count)
    grid = prior.unknown.centre + prior.unknown.width * GRID
    relatives = relatives_of(held, class_count, prior.relatives_gap)
    # Negatives that could have held a near relative leave less room for one.
    trusts = [sample.trust for sample in negatives if sample.role != Role.BASE_CLASS]
    calibration = Calibration(
        sharpness=np.array([sharpness]),
        grid=grid,
        chances=_chances_on(grid, prior.unknown, negatives, held.of(Role.MADE_UP)),
        relatives_share=np.array([RELATIVES_SHARE * (1 - max(trusts, default=0))]),
        relatives_centres=np.asarray(relatives.logits.centre),
        relatives_widths=np.asarray(relatives.logits.width),
        looseness=relatives.looseness**prior.independence,
        known_named=np.empty(0),
        flow_counts=np.bincount(held.roles, minlength=len(Role)).astype(np.int64),
        known_counts=np.array([class_count, len(np.unique(known.sources))], np.int64),
    )
    return dataclasses.replace(calibration, known_named=_named_right(calibration, known))


def _chances_on(
    grid: Array, expected: Logistic, negatives: list[Negatives], made_up: HeldOutScores
) -> Array:
    """Return the expected tail, raised to what each kind of negative shows at least."""
    blur = BLUR * float(expected.width)
    tails = [expected.above(grid)]
    # As far as a background is trusted to stand for the unknown, base classes do not.
    trust = sum(sample.trust for sample in negatives if sample.role == Role.BACKGROUND)
    for sample in negatives:
        share = 1 - trust if sample.role == Role.BASE_CLASS else 1
        by_source = tails_by_source(sample.evidence, sample.sources, grid, blur)
        tails.append(share * lower_bound(by_source))
    if len(made_up):
        by_kind = tails_by_source(made_up.evidence, made_up.sources, grid, blur)
        tails.append(MADE_UP_SHARE * by_kind.mean(axis=0))
    chances = np.max(tails, axis=0).clip(LEAST_CHANCE, 1)
    return np.maximum.accumulate(chances[::-1])[::-1].copy()


def _named_right(calibration: Calibration, known: HeldOutScores) -> Array:
    """Return for each of `LEVELS` the share of a class's flows, as a mean over classes."""
    if len(known) == 0:
        return np.empty(0)
    chances = calibration.chance(Best(known.nearest, known.best_logits, known.evidence))
    is_named_right = (chances <= LEVELS[:, None]) & (known.nearest == known.labels)
    weights = 1 / np.bincount(known.labels)[known.labels]
    return np.asarray(np.average(is_named_right, axis=1, weights=weights).clip(max=1))
