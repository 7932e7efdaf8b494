"""A background may hold the class, and is chosen by conditions like any other flows."""

import logging
import re

import polars as pl
import pytest

import trafficfsl
from tests.support.mixed import joined, placed
from trafficfsl import TrafficWarning

NO_LABEL = pl.lit(None, pl.String).alias("label")


@pytest.fixture(scope="module")
def launch(applications):
    return lambda app, capture: applications.filter(capture=f"app{app:02}/{capture}")


@pytest.fixture(scope="module")
def examples(launch):
    return joined(launch(0, 0), launch(0, 1))


@pytest.fixture(scope="module")
def site(launch):
    """Ten clients, of which 10.0.0.20 runs the class."""
    clients = [placed(launch(app, 2), f"10.0.0.{20 + app}", start=100 * app) for app in range(10)]
    return joined(*clients).with_columns(NO_LABEL)


def alerts(model, flows):
    return model.predict(flows, by="activity")["prediction"].to_list()


def test_a_lookalike_is_named_with_its_cost_and_the_way_to_leave_it_out(examples, site, launch):
    with pytest.warns(TrafficWarning, match=r"app00 at 10\.0\.0\.20 from 2024-03-01") as caught:
        blinded = trafficfsl.fit(examples, background=site)
    message = str(caught[0].message)
    recall, _, other_recall, _ = map(int, re.findall(r"(\d+)%", message))
    assert recall < other_recall
    assert alerts(blinded, site) == []

    condition = re.search(r'--background-except "(.*)"', message)[1]
    mended = trafficfsl.fit(examples, background=site, background_except=condition)
    assert mended.expectation.background_flows == pytest.approx(180, abs=2)
    assert alerts(mended, placed(launch(0, 3))) == ["app00"]


def test_a_class_that_is_enrolled_after_the_background_wins(examples, site, launch, caplog):
    earlier = trafficfsl.fit(launch(15, 0), background=site)
    with caplog.at_level(logging.INFO):
        model = earlier.enroll(examples)
    assert "app00 looks like the background" in caplog.text
    assert alerts(model, site) == ["app00"]
    assert model.forget("app00").predict(site).equals(earlier.predict(site))


def test_conditions_choose_among_unlabelled_flows(launch, site):
    model = trafficfsl.fit(launch(15, 0), label="app15")
    chosen = model.enroll(site, label="app00", where="client_ip = '10.0.0.20'")
    assert chosen.enrolments[1].flows == 20
    both = model.enroll(site, label="app00", background_where="client_ip != '10.0.0.20'")
    assert (both.enrolments[1].flows, both.enrolments[1].background_flows) == (20, 180)
    assert model.enroll(site, background_where="client_ip > '10.0.0.27'").classes == ["app15"]


def test_fit_tells_what_the_background_gave_and_calls_the_rest_an_estimate(examples, site):
    ordinary = site.filter(pl.col("client_ip") != "10.0.0.20")
    measured = trafficfsl.fit(examples, background=ordinary).expectation
    assert (measured.background_flows, measured.background_activities) == (180, 0)
    assert f"{measured.background_named} of the background's 180 flows" in str(measured)
    assert "is an estimate" in str(trafficfsl.fit(examples, label="app00").expectation)
    one_capture = trafficfsl.fit(examples.filter(capture="app00/0"), label="app00")
    assert "Recall cannot be estimated" in str(one_capture.expectation)
