"""What holds for every method and every grouping."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import trafficfsl
from tests.support.mixed import joined, placed
from trafficfsl.models.methods.neural import stages
from trafficfsl.models.methods.registry import METHODS

GROUPINGS = ("capture", "host", "activity", "client")
CLASSES = ["git", "https", "redis"]
OTHERS = ["http2", "mqtt", "rsync", "sftp", "ssh"]
VERDICT = ["prediction", "novelty"]


@pytest.fixture(
    scope="module",
    params=[pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in METHODS],
)
def fitted(request, of):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stages, "EPISODES_AN_EPOCH", 10)
        return trafficfsl.fit(of(CLASSES, 1, 2), request.param, epochs=2)


@pytest.fixture(scope="module")
def of(sample):
    def of(labels, *numbers):
        flows = sample.filter(pl.col("label").is_in(labels), pl.col("number").is_in(numbers))
        return flows.drop("client_mac", "server_mac", "number")

    return of


def exchanges(like, sizes):
    """Return flows of a request and an answer, of these sizes, with the other columns of `like`."""
    return like.head(1)[np.zeros(len(sizes), int)].with_columns(
        sizes=pl.Series(sizes, dtype=like["sizes"].dtype),
        directions=pl.lit([1, -1], like["directions"].dtype),
        gaps=pl.lit([0, 0.01], like["gaps"].dtype),
        protocol=pl.lit(17, like["protocol"].dtype),
        label=None,
    )


def findings(model, flows, by):
    return model.predict(flows, by=by).drop_nulls("prediction")


def test_a_flow_that_matches_nothing_adds_nothing(fitted, of):
    launch = placed(of(["redis"], 3))
    strangers = placed(exchanges(launch, [[40_001 + n, 50_001 + n] for n in range(50)]), pace=0.1)
    for by in GROUPINGS:
        assert findings(fitted, strangers, by).is_empty()
        alone = findings(fitted, launch, by)
        beside = findings(fitted, joined(launch, strangers), by)
        assert alone["prediction"].to_list() == ["redis"]
        if by in ("activity", "client"):
            assert_frame_equal(beside.select("flows", *VERDICT), alone.select("flows", *VERDICT))
        else:  # these judge all of the traffic, of which less is now explained
            assert (beside["novelty"] > alone["novelty"][0]).all()


def test_one_lucky_size_in_a_short_flow_is_no_finding(fitted, of):
    hello, answer = of(["redis"], 1)["sizes"][0][:2]
    lucky = placed(exchanges(of(CLASSES, 1), [[hello, answer - 43]]))
    for by in GROUPINGS:
        assert findings(fitted, lucky, by).is_empty()


def test_no_amount_of_random_traffic_makes_a_finding(fitted, of):
    count = 5000 if fitted.method == "fingerprint" else 300
    sizes = np.random.default_rng(count).integers(20, 1400, (count, 2)).tolist()
    noise = placed(exchanges(of(CLASSES, 1), sizes), pace=60 / count)
    for by in GROUPINGS:
        assert findings(fitted, noise, by).is_empty()


@pytest.mark.filterwarnings("ignore:The background looks like")
def test_a_model_finds_nothing_in_its_own_background(fitted, of):
    """One source in eleven runs an enrolled class, and is no outlier to be discarded."""
    sources = joined(of(OTHERS, 3, 4), of(["redis"], 3)).partition_by("capture")
    background = joined(
        *(
            placed(own, f"10.0.0.{number + 2}", capture=str(number), label=None)
            for number, own in enumerate(sources)
        )
    )
    model = fitted.enroll(background=background)
    assert model.predict(background)["prediction"].count() <= model.false_alarms * len(background)
    for by in GROUPINGS:
        assert findings(model, background, by).is_empty()
    found = findings(model, placed(of(["https"], 3)), "activity")
    assert found["prediction"].to_list() == ["https"]


def test_the_order_and_steps_of_enrolment_do_not_matter(fitted, of):
    first, second = of(["mqtt", "quic"], 1), of(["quic", "postgresql"], 2)
    at_once = fitted.enroll(joined(first, second))
    stepwise = fitted.enroll(second.reverse()).enroll(first)
    asked = of([*CLASSES, "mqtt", "quic", "postgresql", "http2"], 3).with_columns(
        client_ip=pl.format("10.0.0.{}", pl.col("capture").rank("dense") + 1)
    )
    for by in (None, *GROUPINGS):
        one, other = (model.predict(asked, by=by).select(VERDICT) for model in (at_once, stepwise))
        assert_frame_equal(one, other, abs_tol=0.05)


def test_another_sample_of_the_same_classes_names_about_as_much(fitted, of):
    asked = of(CLASSES, 4)
    shares = []
    for numbers in ((1, 2), (1, 3), (2, 3)):
        verdicts = fitted.enroll(of(CLASSES, *numbers), replace=True).predict(asked)
        shares.append(verdicts["prediction"].eq_missing(asked["label"]).mean())
    assert max(shares) - min(shares) <= 0.25
    assert min(shares) > 0.5
