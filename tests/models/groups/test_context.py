import numpy as np
import polars as pl
import pytest

import trafficfsl
from tests.support.mixed import joined, placed
from trafficfsl.models.groups import foreground as context
from trafficfsl.models.groups.context import prior_odds

CLASSES = 12


def phone(random, launches=60):
    """Return labels and times: launches of 12 flows in 25 s, and some stray flows."""
    labels = random.integers(CLASSES, size=launches).repeat(12)
    is_stray = random.random(len(labels)) < 0.15
    labels[is_stray] = random.integers(CLASSES, size=is_stray.sum())
    starts = (np.arange(launches) * 40 + random.uniform(0, 40)).repeat(12)
    return labels, starts + random.uniform(0, 25, len(labels))


def calibrated_guesses(labels, random, skill=1.7):
    signals = random.normal(size=(len(labels), CLASSES)) + skill * np.eye(CLASSES)[labels]
    likelihoods = np.exp(skill * signals)
    return likelihoods / likelihoods.sum(axis=1, keepdims=True)


@pytest.mark.parametrize(("phones", "least_gain"), [(1, 0.15), (10, 0.0)])
def test_it_helps_a_phone_and_does_no_harm_behind_a_nat(phones, least_gain):
    random = np.random.default_rng(0)
    flows = np.hstack([phone(random, 300 // phones) for _ in range(phones)])
    labels, seconds = flows[:, flows[1].argsort()]
    alone = calibrated_guesses(labels.astype(int), random)
    informed = context.in_context(alone, np.zeros(len(labels), int), seconds)
    accuracy = (informed.argmax(axis=1) == labels).mean()
    assert accuracy >= (alone.argmax(axis=1) == labels).mean() + least_gain
    assert informed.max(axis=1).mean() == pytest.approx(accuracy, abs=0.07)


def test_the_kernel_is_forward_backward():
    random = np.random.default_rng(0)
    votes = random.random((6, 3), np.float32)
    shares = np.array([0.7, 0.1], np.float32)
    likelihoods = 0.7 * votes + 0.1
    stays = random.random(6, np.float32)
    stays[0] = 0
    found = np.empty(18, np.float32)
    context.follow_foreground(votes.ravel(), shares, stays, np.empty(3, np.float32), found)

    expected = np.zeros((6, 3))
    for path in np.ndindex(*[3] * 6):
        moves = [stays[i] * (path[i] == path[i - 1]) + (1 - stays[i]) / 3 for i in range(6)]
        seen = likelihoods[range(6), path]
        expected[range(6), path] += np.prod(moves) * np.prod(seen) / seen
    found = found.reshape(6, 3)
    assert found / found.sum(1)[:, None] == pytest.approx(expected / expected.sum(1)[:, None], 1e-4)


def test_only_neighbours_at_the_same_client_count(apps_model, launch):
    cut = launch(0, 3).with_columns(pl.col("sizes", "directions", "gaps").list.head(1))
    faint = cut[apps_model.predict(cut)["confidence"].arg_min()]
    silent = faint.with_columns(pl.col("sizes", "directions", "gaps").list.head(0))
    flows = joined(
        placed(faint, start=9.5),
        placed(faint, "10.0.0.6", start=9.5),
        placed(faint, start=9000),
        placed(silent, start=9.5),
        placed(launch(0)),
    )
    alone = apps_model.predict(flows)
    informed = apps_model.predict(flows, context=True)
    assert informed.schema == alone.schema
    assert informed["start_time"].equals(flows["start_time"])
    assert informed["nearest"][0] == "app00"
    assert informed["confidence"][0] > alone["confidence"][0]
    assert informed["confidence"][1:3].to_list() == pytest.approx(alone["confidence"][1:3], 1e-4)
    assert informed["nearest"][3] is None


def notes_of(*flows):
    """Each flow is (second, server, credit). Those of full credit are in an activity."""
    seconds, servers, credits = zip(*flows)
    return pl.DataFrame(
        {
            "start": [int(second * 1e6) for second in seconds],
            "server_ip": pl.Series(servers, dtype=pl.String),
            "credit": credits,
            "landmarks": pl.Series([[c] if c else [] for c in credits], dtype=pl.List(pl.UInt16)),
        }
    ).with_columns(
        *(pl.lit(0).alias(name) for name in ("client", "machine", "nearest", "protocol")),
        server_port=443,
        end="start",
        p_value=0.05,
        belief=1.0,
        confidence=1.0,
    )


def test_a_flows_weight_is_the_odds_of_its_moment_times_those_of_its_server(monkeypatch):
    monkeypatch.setattr(
        "trafficfsl.models.groups.context.in_activities", lambda notes, *_: notes.filter(credit=255)
    )

    def weight_of_last(*flows):
        return prior_odds(notes_of(*flows), None, 0.02)[-1]

    launch = [(0, "a", 255), (1, "a", 255), (2, "b", 255), (2, "c", 0)]
    assert weight_of_last(*launch, (2.5, "d", 1)) == (1 + 3) / (1 + 1)
    assert weight_of_last(*launch, (2.5, "a", 1)) == (1 + 3) / (1 + 1) * (1 + 2)
    assert weight_of_last(*launch, (2.5, "a", 0)) == 1  # it matches nothing
    assert weight_of_last(*launch, (9, "a", 1)) == 1  # it comes too late
    assert weight_of_last(*launch, *[(2, "c", 0)] * 3, (2.5, "a", 1)) == 1  # in a crowd
    assert weight_of_last(*[(0, None, 255)] * 3, (1, None, 1)) == 1 + 3  # no server is known


@pytest.mark.filterwarnings("ignore:The background looks like")
def test_it_names_more_of_a_launch_and_no_more_of_the_background(applications, launch):
    taught = applications.filter(pl.col("capture").str.contains("^app0[0-4]/0$"))
    others = (placed(launch(app), start=100 * app, pace=0.1) for app in range(5, 20))
    background = joined(*others, placed(launch(0, 1), pace=0.1))  # with a launch that looks known
    model = trafficfsl.fit(taught, background=background)
    known = joined(*(placed(launch(app), start=100 * app, pace=0.1) for app in range(1, 5)))

    def named(flows, **options):
        return model.predict(flows, **options)["prediction"].count()

    assert named(known, context=True) > named(known)
    assert named(background, context=True) <= min(named(background), 0.02 * len(background))


def test_among_many_classes_only_the_likeliest_are_kept_and_blocks_agree(
    apps_model, launch, monkeypatch
):
    flows = joined(*(placed(launch(n % 7), start=30 * n) for n in range(300)))
    whole = apps_model.predict(flows, context=True)
    monkeypatch.setattr("trafficfsl.models.groups.context.LIKELIEST_CLASSES", 4)  # of 5: exact
    monkeypatch.setattr("trafficfsl.models.groups.context.PROBABILITIES_AT_ONCE", 1)
    monkeypatch.setattr("trafficfsl.models.groups.context.MOST_PROBABILITIES", 1)
    frugal = apps_model.predict(flows, context=True)
    assert frugal["prediction"].equals(whole["prediction"])
    assert frugal["confidence"].to_list() == pytest.approx(whole["confidence"].to_list(), abs=1e-3)
