import numpy as np
import polars as pl
import pytest

from tests.support.mixed import joined, placed
from trafficfsl.models.groups import foreground as context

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
    likelihoods = random.random((6, 3), np.float32)
    stays = random.random(6, np.float32)
    stays[0] = 0
    found = np.empty(18, np.float32)
    context.follow_foreground(likelihoods.ravel(), stays, np.empty(3, np.float32), found)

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
