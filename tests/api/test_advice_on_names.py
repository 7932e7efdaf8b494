import logging
import re

import polars as pl
import pytest

import trafficfsl


@pytest.fixture(scope="module")
def alike(applications):
    """Three classes whose sizes tell nothing, since each has flows of all the applications."""
    label = pl.format("class{}", pl.int_range(pl.len()) % 3)
    flows = applications.head(480).with_columns(label=label)
    return flows.with_columns(server_name=pl.format("www.{}.example", "label"))


def test_fit_says_where_names_would_help_and_keeps_none(alike, caplog, tmp_path):
    trafficfsl.fit(alike).save(tmp_path / "silent.safetensors")
    with caplog.at_level(logging.INFO, "trafficfsl"):
        advised = trafficfsl.fit(alike)
    figures = re.search(r"--read-names would name more: (\d+)%.* against (\d+)%", caplog.text)
    real = trafficfsl.fit(alike, read_names=True).expectation.known_named
    assert int(figures[1]) == round(100 * real)
    assert int(figures[2]) == round(100 * advised.expectation.known_named)
    silent = trafficfsl.load_model(tmp_path / "silent.safetensors")
    assert advised.predict(alike).equals(silent.predict(alike))
    assert advised.state.support.members.flows.names.size == 0


def test_it_is_silent_where_they_would_not_or_nobody_can_tell(alike, applications, caplog):
    with caplog.at_level(logging.INFO, "trafficfsl"):
        trafficfsl.fit(alike, read_names=True)
        trafficfsl.fit(alike.with_columns(server_name=None))
        trafficfsl.fit(alike.filter(label="class0"), label="class0")
        trafficfsl.fit(alike.with_columns(capture=pl.lit("one")))
        trafficfsl.fit(applications.head(480).with_columns(server_name=pl.lit("cdn.example")))
    assert "--read-names" not in caplog.text
