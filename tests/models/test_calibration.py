"""The rule itself, on made-up scores."""

import numpy as np
import pytest

from trafficfsl.models.verdicts.calibration import Calibration, Prior, support
from trafficfsl.models.verdicts.expectation import expectation_of
from trafficfsl.models.verdicts.held_out import HeldOutScores, Role, logit_gaps
from trafficfsl.models.verdicts.rule import calibration_from
from trafficfsl.models.verdicts.sharpness import fit_sharpness, softmax
from trafficfsl.models.verdicts.thresholds import LEVELS, USUAL

# Unknown evidence that is exponential with a mean of 0.1 passes 0.39 once in 50 times.
PRIOR = Prior(1.0, -0.1 * np.log(LEVELS)[None])
PRIOR_THRESHOLD = PRIOR.curves[0, USUAL]


def held(role, evidence, sources=10):
    evidence = np.reshape(evidence, (len(evidence), -1))
    numbers = np.arange(len(evidence)) % sources
    gaps = logit_gaps(np.tile([1.0, 0.0], (len(evidence), 1)))
    return HeldOutScores(np.full(len(evidence), role), numbers, numbers, evidence, numbers, gaps)


def exponential(mean, count, seed=0):
    return np.random.default_rng(seed).exponential(mean, count)


def calibrated(*parts, prior=PRIOR, classes=10):
    measures = 1 if prior is None else len(prior.curves)
    return calibration_from(HeldOutScores.join(parts, measures), prior, classes)


def chance(calibration, evidence, nearest=0):
    evidence = np.reshape(evidence, (-1, 1))
    return calibration.chance(evidence, np.full(len(evidence), nearest))


def test_with_nothing_held_out_the_prior_stands():
    calibration = calibrated()
    np.testing.assert_allclose(chance(calibration, [0, 0.23, 0.46]), [1, 0.1, 0.01], rtol=0.02)
    assert "built-in threshold" in str(expectation_of(calibration, 0.02))


@pytest.mark.parametrize(
    "parts",
    [
        [],
        [held(Role.KNOWN, np.ones(50))],
        [held(Role.OTHER_CLASS, exponential(1, 4))],
        [held(Role.BASE_CLASS, exponential(1, 500))],
    ],
    ids=["nothing", "known flows", "four negatives", "base classes of any kind"],
)
def test_without_a_prior_or_negatives_nothing_is_named(parts):
    calibration = calibrated(*parts, prior=None)
    assert chance(calibration, 1e9) == 1
    assert "names nothing" in str(expectation_of(calibration, 0.02))


@pytest.mark.parametrize("prior", [PRIOR, None], ids=["prior", "none"])
@pytest.mark.parametrize("mean", [0.01, 0.09])
@pytest.mark.parametrize("role", [Role.BACKGROUND, Role.OTHER_CLASS])
def test_many_negatives_set_every_level(role, mean, prior):
    calibration = calibrated(held(role, exponential(mean, 20_000), sources=500), prior=prior)
    chances = chance(calibration, exponential(mean, 100_000, seed=1))
    for level in (0.005, 0.02, 0.03, 0.1):
        assert 0.65 * level < np.mean(chances <= level) < 1.15 * level


@pytest.mark.parametrize("count", [6, 20, 100])
def test_few_negatives_err_on_the_safe_side(count):
    passed = []
    for seed in range(100):
        negatives = held(Role.OTHER_CLASS, exponential(1, count, seed), sources=3)
        passed.append(np.exp(-calibrated(negatives, prior=None).curve[USUAL]))
    assert 0.001 < np.mean(passed) < 0.025


def test_two_other_classes_lower_the_prior_less_than_twenty():
    evidence = exponential(0.005, 400)
    two, twenty = (calibrated(held(Role.OTHER_CLASS, evidence, n)).curve[USUAL] for n in (2, 20))
    assert twenty < 0.03
    assert 0.15 < two < PRIOR_THRESHOLD


def test_a_background_unlike_the_other_classes_does_not_let_them_in():
    others = exponential(0.05, 2000)
    background = held(Role.BACKGROUND, exponential(0.001, 2000), sources=10)
    calibration = calibrated(background, held(Role.OTHER_CLASS, others))
    assert np.mean(chance(calibration, others) <= 0.02) < 0.09


@pytest.mark.parametrize(("unaided_mean", "low", "high"), [(0.08, 0.02, 0.06), (0.002, 0.38, 0.4)])
def test_base_classes_count_as_far_as_they_are_of_the_same_kind(unaided_mean, low, high):
    base = held(Role.BASE_CLASS, exponential(0.01, 3000), sources=24)
    unaided = held(Role.BASE_UNAIDED, exponential(unaided_mean, 3000), sources=24)
    assert low < calibrated(base, unaided).curve[USUAL] < high


def test_other_classes_may_raise_the_prior_but_a_background_that_holds_a_class_may_not():
    evidence = exponential(0.2, 5000)
    others = calibrated(held(Role.OTHER_CLASS, evidence, sources=100))
    background = calibrated(held(Role.BACKGROUND, evidence, sources=100))
    assert others.curve[USUAL] == pytest.approx(2 * PRIOR_THRESHOLD, rel=0.15)
    assert background.curve[USUAL] == PRIOR_THRESHOLD


def test_twin_classes_do_not_silence_the_others():
    evidence = exponential(0.02, 1000)
    evidence[np.arange(1000) % 10 < 4] = 0.95
    assert calibrated(held(Role.OTHER_CLASS, evidence)).curve[USUAL] < PRIOR_THRESHOLD


def test_classes_that_all_resemble_each_other_raise_the_prior():
    evidence = 0.3 + exponential(0.05, 15)
    assert calibrated(held(Role.OTHER_CLASS, evidence, sources=3)).curve[USUAL] > evidence.max()


def test_a_class_of_like_flows_turns_away_those_that_are_less_like():
    tight_and_loose = np.column_stack([np.linspace(0.8, 0.9, 20), np.linspace(0, 0.9, 20)])
    calibration = calibrated(held(Role.KNOWN, tight_and_loose.ravel(), sources=2), classes=2)
    assert chance(calibration, 0.8, nearest=0) < 0.02 < chance(calibration, 0.6, nearest=0)
    assert chance(calibration, 0.6, nearest=1) < 0.02


def test_evidence_that_only_equals_the_negatives_is_not_enough():
    calibration = calibrated(held(Role.BACKGROUND, np.ones(500)), prior=None)
    assert chance(calibration, 1.0) == 1


@pytest.mark.parametrize("better", [0, 1])
def test_the_measure_that_names_more_is_taken(better):
    known = np.full((100, 2), 0.01)
    known[:, better] = 0.7
    negatives = np.column_stack([exponential(0.05, 500), exponential(0.05, 500, seed=1)])
    prior = Prior(1.0, PRIOR.curves.repeat(2, axis=0), measures=(0, 1))
    calibration = calibrated(held(Role.KNOWN, known), held(Role.BACKGROUND, negatives), prior=prior)
    assert calibration.measure == [better]


def test_the_expectation_is_a_mean_over_classes_at_the_share_asked_for():
    large = held(Role.KNOWN, np.full(90, 0.8), sources=1)
    small = held(Role.KNOWN, np.full(20, 0.3), sources=2)
    small.labels[:] = small.nearest[:] = 1
    calibration = calibrated(large, small)
    assert expectation_of(calibration, 0.02).known_named == pytest.approx(0.5)
    assert expectation_of(calibration, 0.1).known_named == pytest.approx(1)


def test_copies_of_one_flow_are_hardly_surer_than_it():
    chances = np.array([0.001, 0.3])
    alone = calibrated().group_chance(support(chances), np.array(1))
    many = calibrated().group_chance(100_000 * support(chances), np.array(100_000))
    np.testing.assert_allclose(alone, chances)
    assert (many > 0.7 * chances).all()


@pytest.mark.parametrize("count", [1, 5, 30, 1000])
def test_groups_of_unknown_flows_keep_to_the_share_at_any_length(count):
    chances = np.random.default_rng(0).random((3000, count))
    found = calibrated().group_chance(support(chances).sum(axis=1), np.array(count))
    assert np.mean(found <= 0.02) < 0.03


def test_the_sharpness_is_that_of_the_true_probabilities():
    random = np.random.default_rng(0)
    logits = random.normal(size=(5000, 4))
    truth = (softmax(3 * logits).cumsum(axis=1) < random.random((5000, 1))).sum(axis=1)
    found = fit_sharpness(logit_gaps(logits), logits.argmax(axis=1) == truth)
    assert found == pytest.approx(3, rel=0.1)


@pytest.mark.parametrize(
    "damage",
    [
        {"sharpness": np.array([-1.0])},
        {"sharpness": np.ones((1, 1))},
        {"measure": np.array([1])},
        {"measure": np.array([0.0])},
        {"curve": PRIOR.curves[0, ::-1]},
        {"curve": PRIOR.curves[0, :-1]},
        {"curve": PRIOR.curves[0].astype(complex)},
        {"class_extras": np.ones(9)},
        {"class_extras": np.full(10, np.nan)},
    ],
    ids=lambda damage: "".join(damage),
)
def test_a_damaged_calibration_is_refused(damage):
    arrays = calibrated().to_arrays()
    assert Calibration.from_arrays(arrays, 10, 1).curve[USUAL] == PRIOR_THRESHOLD
    with pytest.raises(ValueError, match="".join(damage)):
        Calibration.from_arrays(arrays | damage, 10, 1)
