import numpy as np
import polars as pl
import pytest
from distributed import LocalCluster
from polars.testing import assert_frame_equal

import trafficfsl
from tests.support.mixed import joined, placed
from trafficfsl.models.groups import activities, context
from trafficfsl.table import spool, totals

QUESTIONS = [{"by": "activity"}, {"by": "client"}, {"by": "host"}, {"context": True}]


@pytest.fixture(scope="module")
def site(launch):
    launches = (
        placed(launch(n % 7, 2 + n % 4), f"10.0.0.{n % 7 + n % 2}", start=9 * n) for n in range(40)
    )
    return joined(*launches).with_row_index("ticket")


@pytest.fixture(scope="module")
def shuffled_parts(site, tmp_path_factory):
    folder = tmp_path_factory.mktemp("parts")
    for number, part in enumerate(site.sample(fraction=1, shuffle=True, seed=0).iter_slices(150)):
        part.write_parquet(folder / f"{number}.parquet")
    return folder


def assert_same(found, expected):
    assert expected["prediction"].count() > 0
    in_order = found.sort("ticket") if "ticket" in found.columns else found
    assert_frame_equal(in_order, expected, rel_tol=1e-3, abs_tol=1e-5)


@pytest.mark.parametrize("question", QUESTIONS, ids=str)
def test_order_batches_and_spilling_change_nothing(
    apps_model, site, shuffled_parts, question, monkeypatch
):
    expected = apps_model.predict(site, **question)
    monkeypatch.setattr(spool, "BYTES_IN_MEMORY", 9000)
    monkeypatch.setattr(spool, "BLOCKS_A_RUN", 4)
    monkeypatch.setattr(totals, "MOST_PIECES", 2)
    monkeypatch.setattr(activities, "FLOWS_AT_ONCE", 70)
    monkeypatch.setattr(context, "ROWS_AT_ONCE", 110)
    assert_same(apps_model.predict(shuffled_parts, **question), expected)


def test_a_client_that_fills_many_blocks_gets_the_verdicts_of_one(apps_model, site, monkeypatch):
    long_day = placed(joined(*[site] * 4).drop("ticket"))
    expected = apps_model.predict(long_day, context=True)
    monkeypatch.setattr(context, "PROBABILITIES_AT_ONCE", 1)
    monkeypatch.setattr(context, "MARGIN", 640)
    monkeypatch.setattr(context, "MARGINS_A_BLOCK", (2, 2))
    assert_same(apps_model.predict(long_day, context=True), expected)


def test_a_cluster_gives_the_same(apps_model, site, shuffled_parts):
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
    with LocalCluster(n_workers=1, processes=False, **options) as cluster:
        for question in QUESTIONS:
            frames = trafficfsl.iter_predictions(
                apps_model, shuffled_parts, scheduler=cluster.scheduler_address, **question
            )
            assert_same(pl.concat(frames), apps_model.predict(site, **question))


@pytest.mark.parametrize("question", QUESTIONS, ids=str)
def test_no_flows_give_no_rows_of_the_same_columns(apps_model, site, question):
    found = apps_model.predict(site.clear(), **question)
    assert found.is_empty()
    assert found.schema == apps_model.predict(site, **question).schema


def test_a_spool_sorts_what_it_cannot_hold(monkeypatch):
    monkeypatch.setattr(spool, "BYTES_IN_MEMORY", 20_000)
    monkeypatch.setattr(spool, "BLOCKS_A_RUN", 16)
    rows = pl.DataFrame(np.random.default_rng(0).integers(40, size=(20_000, 2)), ["a", "b"])
    kept = spool.Spool(["a", "b"])
    for part in rows.iter_slices(300):
        kept.add(part)
    frames = list(kept)
    assert_frame_equal(pl.concat(frames), rows.sort("a", "b"))
    assert max(map(len, frames)) < len(rows) / 8


def test_predictions_keep_duration_bytes_and_a_users_own_columns(model, sample, tmp_path):
    flows = sample.with_columns(prediction=pl.lit("an older one"))
    flows.write_parquet(tmp_path / "flows.parquet")
    found = model.predict(tmp_path / "flows.parquet")
    kept = ["duration", "payload_bytes_up", "payload_bytes_down", "number"]
    assert found.columns[-8:] == [*kept, "prediction", "nearest", "confidence", "novelty"]
    assert_frame_equal(found.select(kept), flows.select(kept))
    assert "an older one" not in found["prediction"]
