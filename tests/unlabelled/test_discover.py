import csv
import json

import numpy as np
import polars as pl
import pyarrow.parquet as pq
import pytest

import trafficfsl
from tests.support.commands import run
from tests.support.days import FLOWS_A_LAUNCH, day, unlabelled
from tests.support.sites import announce, mac, site, talk
from trafficfsl.demo import SAMPLE
from trafficfsl.models.unlabelled import discovery
from trafficfsl.models.unlabelled.timeline import timeline_of
from trafficfsl.table.schema import SCHEMA

APPS = range(6)


@pytest.fixture(scope="module")
def flows():
    return day(APPS, launches=10)


def purity(groups, labels):
    pairs = pl.DataFrame([groups, labels]).drop_nulls("group").group_by("group", "label").len()
    return pairs.group_by("group").agg(pl.col("len").max())["len"].sum() / pairs["len"].sum()


def assert_one_group_an_app(groups, labels):
    assert groups.drop_nulls().n_unique() == labels.n_unique()
    assert purity(groups, labels) > 0.98
    assert groups.count() > 0.8 * len(groups)


def test_the_servers_of_an_app_make_one_group_and_a_shared_one_joins_none(flows):
    grouped = trafficfsl.discover(unlabelled(flows))
    assert_one_group_an_app(grouped["group"], flows["label"])
    assert grouped.drop("group").equals(unlabelled(flows))
    sizes = trafficfsl.describe_groups(grouped)
    assert sizes["group"].to_list() == [1, 2, 3, 4, 5, 6]
    assert sizes["flows"].is_sorted(descending=True)


def test_an_app_that_runs_alone_is_one_group():
    alone = day([0], launches=24)
    assert_one_group_an_app(trafficfsl.discover(alone)["group"], alone["label"])


def test_neither_labels_nor_captures_nor_the_order_of_rows_has_a_say(flows):
    shuffled = flows.sample(fraction=1, shuffle=True, seed=0)
    expected = trafficfsl.discover(unlabelled(flows)).sort("start_time")["group"]
    assert trafficfsl.discover(shuffled).sort("start_time")["group"].equals(expected)


def test_what_happens_at_once_at_different_clients_stays_apart():
    phones = pl.concat(day([app], 10, client=f"192.0.2.{app}") for app in range(3))
    grouped = trafficfsl.discover(unlabelled(phones))
    assert purity(grouped["group"], phones["label"]) > 0.95
    assert {*grouped["client_ip"].filter(grouped["group"].is_not_null())} == {*phones["client_ip"]}


def test_flows_past_the_sample_get_the_groups_of_the_sample(flows, monkeypatch):
    monkeypatch.setattr(discovery, "MOST_SAMPLED", len(flows) * 2 // 3)
    monkeypatch.setattr(discovery, "FLOWS_AT_ONCE", 100)
    assert_one_group_an_app(trafficfsl.discover(unlabelled(flows))["group"], flows["label"])


def test_names_tell_apart_what_sizes_cannot():
    labelled = [day([0], 12, seed).with_columns(label=pl.lit(f"twin{seed}")) for seed in range(2)]
    server = pl.int_range(pl.len()) % FLOWS_A_LAUNCH
    twins = pl.concat(labelled).with_columns(
        server_name=pl.format("s{}.{}.example", server, "label")
    )
    assert purity(trafficfsl.discover(twins)["group"], twins["label"]) > 0.95
    assert purity(trafficfsl.discover(twins.drop("server_name"))["group"], twins["label"]) < 0.8


def test_without_clients_and_times_each_server_is_a_group(flows):
    grouped = trafficfsl.discover(flows.drop("client_ip", "start_time"))
    is_ad = np.arange(len(flows)) % FLOWS_A_LAUNCH == 0
    assert grouped["group"].n_unique() > 2 * len(APPS)
    assert purity(grouped["group"].filter(~is_ad), flows["label"].filter(~is_ad)) > 0.98


@pytest.mark.parametrize("count", [0, 1, 5])
def test_too_few_flows_make_no_group(flows, count, tmp_path):
    outputs = {"output": "g.parquet", "rules": "g.csv", "report": "g.html"}
    grouped = trafficfsl.discover(
        flows.head(count), **{name: tmp_path / file for name, file in outputs.items()}
    )
    assert grouped["group"].to_list() == [None] * count
    assert trafficfsl.describe_groups(grouped).is_empty()
    assert len(trafficfsl.read_flows(tmp_path / "g.parquet")) == count


def test_flows_without_a_payload_get_no_group(flows):
    empty = pl.col("sizes", "directions", "gaps").list.head(0)
    silent = flows.head(20).with_columns(empty)
    assert trafficfsl.discover(pl.concat([silent, flows]))["group"][:20].count() == 0
    assert trafficfsl.discover(silent)["group"].count() == 0


@pytest.mark.parametrize("method", ["fingerprint", "protonet"])
def test_a_model_marks_the_groups_that_it_knows(flows, method):
    known = day([0, 1, 2], launches=4, seed=1)
    background = day([7, 8, 9], launches=4, seed=2)
    model = trafficfsl.fit(known, method=method, background=background)
    grouped = trafficfsl.discover(unlabelled(flows), model).with_columns(flows["label"])
    assert_one_group_an_app(grouped["group"], flows["label"])
    marks = grouped.drop_nulls("group").group_by("group").agg(pl.col("label", "known_as").mode())
    marks = marks.explode("label", "known_as")
    assert (
        marks.drop_nulls("known_as").select(pl.col("label") == pl.col("known_as")).to_series().all()
    )
    if method == "fingerprint":
        assert {*marks["known_as"]} == {"app0", "app1", "app2", None}


def test_a_filled_in_rules_file_gives_a_model_and_is_never_replaced(flows, tmp_path):
    table = tmp_path / "grouped.parquet"
    rules = tmp_path / "groups.csv"
    unlabelled(flows).write_parquet(day_table := tmp_path / "day.parquet")
    arguments = ("discover", day_table, "-o", table, "--rules", rules)
    run(*arguments)
    assert "Found 6 groups" in run(*arguments).stdout

    truth = trafficfsl.read_flows(table).with_columns(flows["label"]).drop_nulls("group")
    names = dict(truth.group_by("group").agg(pl.col("label").mode().first()).rows())
    rows = list(csv.DictReader(rules.open()))
    assert [row["label"] for row in rows] == [""] * 6
    with rules.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0].keys(), delimiter=";")
        writer.writeheader()
        writer.writerows([row | {"label": names[int(row["group"])]} for row in rows[:3]] + rows[3:])
    filled = rules.read_bytes()

    run("fit", table, "--labels", rules, "-o", model_path := tmp_path / "model.safetensors")
    model = trafficfsl.load_model(model_path)
    assert {*model.classes} == {names[1], names[2], names[3]}
    later = day(APPS, launches=2, seed=5).filter(pl.col("label").is_in(model.classes))
    assert (model.predict(later)["nearest"] == later["label"]).mean() > 0.85
    assert "has been edited" in run(*arguments, status=1).stderr
    assert rules.read_bytes() == filled


def test_a_group_is_described_by_what_is_typical_of_it():
    flows = pl.DataFrame(
        {
            "group": [1] * 40 + [2] * 20 + [None],
            "dns_name": ["b.example"] * 9 + ["A.example"] * 30 + ["rare"] * 2 + [None] * 20,
            "server_port": [443] * 40 + [0] * 21,
            "protocol": [6] * 40 + [1] * 21,
            "client_ip": ["192.0.2.1", "192.0.2.2"] * 20 + [None] * 21,
        }
    )
    groups = trafficfsl.describe_groups(flows)
    assert groups.select("group", "flows", "names", "ports", "hosts", "host_count").rows() == [
        (1, 40, ["a.example", "b.example"], ["443/tcp"], ["192.0.2.1", "192.0.2.2"], 2),
        (2, 20, [], ["icmp"], [], 0),
    ]


def test_the_input_is_not_replaced(flows, tmp_path):
    flows.write_parquet(table := tmp_path / "day.parquet")
    refusal = run("discover", table, "-o", table, "--where", "label = 'app0'", status=1)
    assert "holds something else" in refusal.stderr
    assert len(trafficfsl.read_flows(table)) == len(flows)


def test_captures_give_a_table_like_that_of_extract(tmp_path):
    shown = run("discover", SAMPLE, "-o", table := tmp_path / "g.parquet", "--json").stdout
    groups = json.loads(shown)
    assert [group["flows"] for group in groups] == [32] * 10
    assert ["8883/tcp"] in [group["ports"] for group in groups]
    assert pq.read_schema(table).types[:-2] == SCHEMA.types
    grouped = trafficfsl.read_flows(table)
    assert purity(grouped["group"], grouped["label"]) == 1


def test_names_from_traffic_stay_text(flows, tmp_path):
    name = "=cmd|<script>\x1b[2j$x^$"
    flows.with_columns(server_name=pl.lit(name)).write_parquet(table := tmp_path / "day.parquet")
    rules = tmp_path / "g.csv"
    report = tmp_path / "g.html"
    shown = run(
        "discover", table, "-o", tmp_path / "g.parquet", "--rules", rules, "--report", report
    )
    assert "=cmd" in shown.stdout
    assert "\x1b" not in shown.stdout
    assert {row["names"][:5] for row in csv.DictReader(rules.open())} == {"'=cmd"}
    assert "&lt;script&gt;" in report.read_text()
    assert "<script>" not in report.read_text()


def test_a_group_is_described_by_its_machines_and_what_they_ask_for():
    asking = {"server_port": 53, "protocol": 17, "dns_query": "time.example.org"}
    groups = trafficfsl.describe_groups(
        site(
            announce("0.0.0.0", mac(1), client_name="kitchen"),
            talk("10.0.0.2", mac(1), group=1, **asking),
            talk("2001:db8:1::2", mac(1), group=1, **asking),
            talk("10.0.0.3", mac(2), group=2, server_port=8443, protocol=6),
            *(talk(f"10.0.0.{n}", mac(n), group=3, **asking) for n in (4, 5)),
        )
    )
    assert groups["title"].to_list() == [
        "kitchen: DNS, example.org",
        "Philips Lighting: 8443/tcp, 198.51.100.7",
        "2 hosts: DNS, example.org",
    ]
    facts = groups.select("hosts", "host_count", "host_names", "vendors", "domains")
    assert facts.row(0) == (["10.0.0.2"], 1, ["kitchen"], ["Philips Lighting BV"], ["example.org"])


def test_a_machines_addresses_are_one_client_and_two_vlans_are_two():
    flows = site(
        talk("10.0.0.2", mac(1), flows=1, vlan=10),
        talk("2001:db8:1::2", mac(1), flows=1, vlan=10),
        talk("10.0.0.2", mac(2), flows=1, vlan=20),
    )
    rows, timeline = timeline_of(flows)
    first, second, third = timeline.clients[rows.argsort()]
    assert first == second != third


def test_the_rules_of_one_run_refuse_the_table_of_another(sample, tmp_path):
    rules = tmp_path / "groups.csv"
    own = trafficfsl.discover(sample.head(200), rules=rules)
    rules.write_text(rules.read_text().replace("\n1,,", "\n1,a,").replace("\n2,,", "\n2,b,"))
    assert trafficfsl.fit(own, labels=rules).classes == ["a", "b"]
    trafficfsl.discover(sample.tail(200), output=tmp_path / "other.parquet")
    with pytest.raises(trafficfsl.TrafficError, match="another run of `discover`"):
        trafficfsl.fit(tmp_path / "other.parquet", labels=rules)
