"""`--explain` with `--by`, and what else makes a prediction's rows easier to read."""

import io
import json
import re

import polars as pl
import pytest

import trafficfsl
from tests.support.commands import run, start
from tests.support.mixed import joined, placed
from tests.support.sensing import HEADER, content_of
from tests.support.sensing import launch as recorded_launch
from trafficfsl.cli.predict import show_rows
from trafficfsl.models.predicting import named_rows

EXPLAINING = ["deciding_flows", "nearest_flows", "deciding_sizes"]


@pytest.fixture(scope="module")
def site(launch):
    """Each launch has a server and a capture of its own. Two machines share an address."""
    plan = [(0, 2, 0, 10), (0, 3, 500, 10), (1, 2, 0, 20), (9, 2, 0, 30)]
    return joined(
        *(
            placed(launch(app, take), start=second, vlan=vlan, capture=f"c{number}").with_columns(
                server_ip=pl.lit(f"198.51.100.{number}"), server_name=None, server_port=443
            )
            for number, (app, take, second, vlan) in enumerate(plan)
        )
    )


@pytest.mark.parametrize(
    ("by", "servers"),
    [
        ("activity", [{0}, {2}, {1}]),
        ("capture", [{0}, {1}, {2}]),
        ("client", [{0, 1}, {2}]),
        ("host", [{0, 1}, {2}]),
    ],
)
def test_a_finding_is_explained_by_its_own_flows(apps_model, site, by, servers):
    rows = apps_model.predict(site, by, explain=True)
    assert rows.drop(EXPLAINING).equals(apps_model.predict(site, by))
    assert rows.filter(pl.col("prediction").is_null())["deciding_flows"].count() == 0
    named = rows.drop_nulls("prediction")
    named = named if by in ("activity", "capture") else named.sort("prediction")
    assert len(named) == len(servers)
    for row, own in zip(named.to_dicts(), servers):
        found = [re.search(r"198.51.100.(\d):443 \[", text) for text in row["deciding_flows"]]
        assert 1 <= len(found) == len({*row["nearest_flows"]}) <= 3
        assert {int(each[1]) for each in found} <= own
        assert all(text.startswith(f"{row['prediction']} #") for text in row["nearest_flows"])
        assert 1 <= len(row["deciding_sizes"]) <= 5


@pytest.mark.parametrize("by", ["activity", "capture", "client", "host"])
def test_explanations_owe_nothing_to_order_and_need_no_finding(apps_model, site, by):
    def explained(flows):
        return sorted(map(str, apps_model.predict(flows, by, True).select(EXPLAINING).rows()))

    assert explained(site.reverse()) == explained(site)
    for flows in (site.filter(capture="c3"), site.clear()):
        assert apps_model.predict(flows, by, True)["deciding_flows"].count() == 0


@pytest.mark.parametrize("by", [None, "client"])
def test_named_only_leaves_out_the_rows_without_a_class(apps_model, site, tmp_path, by):
    everything = apps_model.predict(site, by)
    expected = everything.drop_nulls("prediction")
    assert 0 < len(expected) < len(everything)
    assert apps_model.predict(site, by, named_only=True).equals(expected)
    frames = trafficfsl.iter_predictions(apps_model, site, by=by, named_only=True)
    assert pl.concat(frames).equals(expected)

    apps_model.save(tmp_path / "model.safetensors")
    site.write_parquet(tmp_path / "site.parquet")
    command = ("predict", tmp_path / "model.safetensors", tmp_path / "site.parquet")
    command += ("--by", by) if by else ()
    output = run(*command, "--named-only").stdout
    assert pl.read_ndjson(io.StringIO(output))["prediction"].equals(expected["prediction"])
    summaries = [
        json.loads(run(*command, *more, "--json", "-o", tmp_path / "out.csv").stdout)
        for more in ([], ["--named-only"])
    ]
    assert summaries[1]["rows"] == len(expected) == len(pl.read_csv(tmp_path / "out.csv"))
    assert summaries[1]["labelled"] == summaries[0]["labelled"]


def test_on_a_pipe_it_keeps_the_events_that_take_a_class_back(model_path):
    events = pl.DataFrame({"event": ["new", "changed", "ended", "final"]})
    events = events.with_columns(prediction=None, first_seen=0)
    assert named_rows(events)["event"].to_list() == ["changed", "ended"]

    process = start("predict", model_path, "-", "--by", "activity", "--named-only")
    output, _ = process.communicate(HEADER + content_of(recorded_launch("git")))
    assert [json.loads(line)["event"] for line in output.splitlines()] == ["started", "ended"]
    refused = run("predict", model_path, "-", "--by", "activity", "--explain", status=2)
    assert "Add -o FILE" in refused.output


@pytest.mark.parametrize("by", [None, "activity", "client", "host"])
def test_the_table_shows_the_vlan_where_it_tells_clients_apart(apps_model, site, capsys, by):
    apart = site.with_columns(client_ip=pl.format("10.0.0.{}", "vlan"))
    for flows, is_shown in ((site, True), (apart, False)):
        show_rows(iter([apps_model.predict(flows, by)]))
        assert ("vlan" in capsys.readouterr().out) == is_shown
