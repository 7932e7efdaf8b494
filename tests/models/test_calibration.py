"""The rule itself, on made-up scores."""

import numpy as np
import pytest

from trafficfsl.models.data.scores import Best
from trafficfsl.models.verdicts.calibration import Calibration, support
from trafficfsl.models.verdicts.expectation import expectation_of
from trafficfsl.models.verdicts.held_out import HeldOutScores, Role, logit_gaps
from trafficfsl.models.verdicts.priors import Prior
from trafficfsl.models.verdicts.rule import calibration_from
from trafficfsl.models.verdicts.sharpness import fit_sharpness, softmax
from trafficfsl.models.verdicts.tails import Logistic

PRIOR = Prior(Logistic(centre=0, width=1), relatives_gap=1)
PRIOR_THRESHOLD = np.log(49)  # which 2% pass


def held(role, evidence, sources=10, logits=None):
    numbers = np.arange(len(evidence)) % sources
    gaps = logit_gaps(np.tile([1.0, 0.0], (len(evidence), 1)))
    logits = np.zeros(len(evidence)) if logits is None else logits
    roles = np.full(len(evidence), role)
    return HeldOutScores(roles, numbers, numbers, evidence, numbers, logits, gaps)


def drawn(centre, count, seed=0):
    """Evidence like the prior's, moved to this centre."""
    return np.random.default_rng(seed).logistic(centre, 1, count)


def background(centre, unaided_centre=0, count=5000, sources=100):
    unaided = held(Role.BACKGROUND_UNAIDED, drawn(unaided_centre, count, seed=2), sources)
    return held(Role.BACKGROUND, drawn(centre, count), sources), unaided


def calibrated(*parts, prior=PRIOR, classes=10):
    return calibration_from(HeldOutScores.join(parts), prior, classes)


def chance(calibration, evidence, nearest=0, logit=100.0):
    evidence = np.atleast_1d(evidence)
    count = len(evidence)
    return calibration.chance(Best(np.full(count, nearest), np.full(count, logit), evidence))


def threshold(calibration):
    return calibration.grid[np.argmax(calibration.chances <= 0.02)]


def test_with_nothing_held_out_the_prior_stands():
    calibration = calibrated()
    found = chance(calibration, [-50, 0, PRIOR_THRESHOLD])
    np.testing.assert_allclose(found, [1, 0.5, 0.02], rtol=0.01)
    assert "built-in threshold" in str(expectation_of(calibration, 0.02))


@pytest.mark.parametrize(
    "parts",
    [
        [],
        [held(Role.KNOWN, np.ones(50))],
        [held(Role.OTHER_CLASS, drawn(0, 4))],
        [held(Role.BASE_CLASS, drawn(0, 500))],
    ],
    ids=["nothing", "known flows", "four negatives", "base classes of any kind"],
)
def test_without_a_prior_or_negatives_nothing_is_named(parts):
    calibration = calibrated(*parts, prior=None)
    assert chance(calibration, 1e9) == 1
    assert "names nothing" in str(expectation_of(calibration, 0.02))


@pytest.mark.parametrize("prior", [PRIOR, None], ids=["prior", "none"])
@pytest.mark.parametrize("centre", [-1.5, 0, 3])
def test_many_classes_set_every_level(centre, prior):
    negatives = held(Role.OTHER_CLASS, drawn(centre, 20_000), sources=500)
    chances = chance(calibrated(negatives, prior=prior), drawn(centre, 100_000, seed=1))
    for level in (0.005, 0.02, 0.1):
        assert 0.5 * level < np.mean(chances <= level) < 1.1 * level


@pytest.mark.parametrize("count", [12, 30, 100])
def test_few_negatives_err_on_the_safe_side(count):
    passed = []
    for seed in range(50):
        negatives = held(Role.OTHER_CLASS, drawn(0, count, seed), sources=3)
        passed.append(PRIOR.unknown.above(threshold(calibrated(negatives, prior=None))))
    assert 0.001 < np.mean(passed) < 0.025


def test_two_other_classes_lower_the_prior_less_than_fifty():
    evidence = drawn(-5, 1000)
    two, fifty = (threshold(calibrated(held(Role.OTHER_CLASS, evidence, n))) for n in (2, 50))
    assert two == pytest.approx(PRIOR_THRESHOLD, abs=0.2)
    assert fifty < 1


def test_one_pair_of_siblings_among_four_classes_does_not_silence_them():
    evidence = drawn(-2, 400)
    evidence[np.arange(400) % 4 < 2] += 5
    assert threshold(calibrated(held(Role.OTHER_CLASS, evidence, 4))) < PRIOR_THRESHOLD + 0.2


def test_classes_that_all_resemble_each_other_raise_the_prior():
    evidence = 7 + drawn(0, 60) / 10
    assert threshold(calibrated(held(Role.OTHER_CLASS, evidence, sources=3))) > 7


def test_a_background_unlike_the_other_classes_does_not_let_them_in():
    others = drawn(-1, 2000)
    calibration = calibrated(*background(-6), held(Role.OTHER_CLASS, others))
    assert np.mean(chance(calibration, others) <= 0.02) < 0.045


@pytest.mark.parametrize(
    ("role", "unaided"),
    [(Role.BACKGROUND, Role.BACKGROUND_UNAIDED), (Role.BASE_CLASS, Role.BASE_UNAIDED)],
)
def test_a_background_counts_as_far_as_it_is_of_the_same_kind(role, unaided):
    def beside(unaided_centre):
        aided = held(role, drawn(-6, 3000), sources=24)
        return threshold(calibrated(aided, held(unaided, drawn(unaided_centre, 3000))))

    assert beside(unaided_centre=0) < 1
    assert beside(unaided_centre=-4) == pytest.approx(PRIOR_THRESHOLD, abs=0.2)


def test_a_background_of_ten_flows_shows_less_than_one_of_thousands():
    few, many = (calibrated(*background(-6, 1, count, sources=5)) for count in (10, 5000))
    assert threshold(many) + 1 < threshold(few) < PRIOR_THRESHOLD


@pytest.mark.parametrize("role", [Role.KNOWN, Role.MADE_UP])
def test_beside_any_background_the_threshold_follows_what_is_left_of_the_evidence(role):
    def beside(left):
        return threshold(calibrated(*background(-9, -9), held(role, np.full(50, left), 1)))

    assert beside(left=-6) + 1 == pytest.approx(beside(left=-5), abs=0.2)
    assert beside(left=-6) < 0
    assert PRIOR_THRESHOLD <= beside(left=2) < PRIOR_THRESHOLD + 0.2


def test_strong_known_flows_buy_a_margin_for_what_a_background_lacks():
    alone = threshold(calibrated(*background(-9)))
    beside_strong = threshold(calibrated(*background(-9), held(Role.KNOWN, np.full(50, 9.0))))
    assert alone + 1.5 < beside_strong < alone + 3


def test_made_up_flows_raise_the_prior_and_never_lower_it():
    high, low = (calibrated(held(Role.MADE_UP, drawn(centre, 450), 3)) for centre in (4, -4))
    assert threshold(high) > PRIOR_THRESHOLD + 2
    assert threshold(low) == threshold(calibrated())


def test_a_class_of_like_flows_turns_away_those_that_are_less_like():
    tight_and_loose = np.column_stack([np.linspace(0.8, 0.9, 20), np.linspace(0, 0.9, 20)])
    known = held(Role.KNOWN, np.full(40, 9.0), sources=2, logits=tight_and_loose.ravel())
    calibration = calibrated(known, classes=2)
    assert chance(calibration, 9, 0, logit=0.88) < 0.02 < chance(calibration, 9, 0, logit=0.7)
    assert chance(calibration, 9, 1, logit=0.7) < 0.02
    many_others = held(Role.OTHER_CLASS, drawn(0, 1000), sources=100)
    assert chance(calibrated(known, many_others), 9, 0, logit=0.7) < 0.02


@pytest.mark.parametrize(("independence", "expected"), [(1, 0.005), (0, 0.1)])
def test_a_logit_within_a_tight_class_is_evidence_unless_it_was_counted(independence, expected):
    tight = held(Role.KNOWN, np.zeros(40), sources=1, logits=np.linspace(0.99, 1, 40))
    made_up = held(Role.MADE_UP, np.full(30, -9.0), sources=3)
    calibration = calibrated(tight, made_up, prior=PRIOR._replace(independence=independence))
    assert chance(calibration, np.log(9), nearest=0) == pytest.approx(expected, rel=0.05)
    assert chance(calibration, np.log(9), nearest=1) == pytest.approx(0.1, rel=0.05)


def test_evidence_that_only_equals_the_negatives_is_not_enough():
    calibration = calibrated(held(Role.BACKGROUND, np.ones(500)), prior=None)
    assert chance(calibration, 1.0) > 0.4


def test_the_expectation_is_a_mean_over_classes_at_the_share_asked_for():
    large = held(Role.KNOWN, np.full(2, 9.0), sources=1)
    small = held(Role.KNOWN, np.full(1, 3.0), sources=1)
    small.labels[:] = small.nearest[:] = 1
    calibration = calibrated(large, small, classes=2)
    assert expectation_of(calibration, 0.02).known_named == pytest.approx(0.5)
    assert expectation_of(calibration, 0.1).known_named == pytest.approx(1)
    assert "before the latest classes" in str(expectation_of(calibration.for_classes(5), 0.02))


def test_copies_of_one_flow_are_hardly_surer_than_it():
    chances = np.array([0.001, 0.3])
    alone = calibrated().group_chance(support(chances), np.array(1))
    many = calibrated().group_chance(100_000 * support(chances), np.array(100_000))
    np.testing.assert_allclose(alone, chances)
    assert (many > 0.5 * chances).all()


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
        {"grid": calibrated().grid[::-1]},
        {"grid": calibrated().grid.astype(complex)},
        {"chances": calibrated().chances[::-1]},
        {"chances": calibrated().chances[:-1]},
        {"chances": 0 * calibrated().chances},
        {"relatives_centres": np.ones(9)},
        {"relatives_centres": np.full(10, np.nan)},
        {"relatives_widths": np.zeros(10)},
    ],
    ids=lambda damage: "".join(damage),
)
def test_a_damaged_calibration_is_refused(damage):
    arrays = calibrated().to_arrays()
    assert threshold(Calibration.from_arrays(arrays, 10)) == threshold(calibrated())
    with pytest.raises(ValueError, match="".join(damage)):
        Calibration.from_arrays(arrays | damage, 10)
