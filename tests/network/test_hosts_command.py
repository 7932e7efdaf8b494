import csv
import json
import shutil
import subprocess

import polars as pl
import pytest

import trafficfsl
from tests.support.commands import run
from tests.support.mixed import ROUTER_MAC
from tests.support.sites import announce, mac, site, talk
from trafficfsl import TrafficError, UsageError
from trafficfsl.extract.labels.rules_file import read_rules


@pytest.fixture(scope="module")
def office(tmp_path_factory):
    run("demo", "--save", folder := tmp_path_factory.mktemp("office"))
    return folder / "office.pcap"


def fill_in(path, label_of):
    with path.open() as file:
        rows = [row | {"label": label_of(row)} for row in csv.DictReader(file)]
    with path.open("w") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def test_a_machine_has_its_name_vendor_and_domains():
    hosts = trafficfsl.hosts(
        site(
            announce("0.0.0.0", mac(1), client_name="hue"),
            talk("10.0.0.2", mac(1), flows=2, server_name="a.meethue.com"),
            talk("10.0.0.2", mac(1), flows=2, dns_name="b.meethue.com"),
            talk("10.0.0.2", mac(1), flows=3, dns_query="pool.ntp.org,www.bbc.co.uk"),
            talk("10.0.0.2", mac(1), flows=9, dns_query="printer.local"),
        )
    )
    assert hosts.select("name", "vendor", "is_random_mac", "domains").rows() == [
        ("hue", "Philips Lighting BV", False, ["meethue.com", "bbc.co.uk", "ntp.org"])
    ]


def test_the_rules_label_each_machines_own_flows(tmp_path):
    phone = [
        announce("0.0.0.0", mac(day, "06"), 100 * day, client_name="=phone", owner="10.0.0.3")
        + talk("10.0.0.3", mac(day, "06"), start=100 * day, owner="10.0.0.3")
        for day in range(2)
    ]
    tenants = [
        talk("10.1.0.2", mac(7), tunnel_id=number, owner=f"10.1.0.2 tunnel {number}")
        for number in (5001, 4_000_000_000)
    ]
    flows = site(
        *phone,
        *tenants,
        talk("10.0.0.2", mac(1), "10.0.0.1", owner="10.0.0.2"),
        talk("10.0.0.2", mac(1), owner="10.0.0.2"),
        talk("10.0.0.8", mac(9), owner="10.0.0.8"),
        talk("10.0.0.9", mac(9)),
        announce("10.0.0.1", ROUTER_MAC, owner="10.0.0.1"),
    )
    trafficfsl.hosts(flows, rules=(rules := tmp_path / "rules.csv"))
    assert "'=phone" in rules.read_text()
    fill_in(rules, lambda row: row["host"].replace("10.0.0.9", ""))
    assert read_rules(rules).label_frame(flows)["label"].to_list() == flows["owner"].to_list()
    with pytest.raises(TrafficError, match="has been edited"):
        trafficfsl.hosts(flows, rules=rules)


def test_three_commands_name_a_sites_machines(office, tmp_path):
    rules, model, output = (tmp_path / name for name in ("r.csv", "m.safetensors", "h.csv"))
    listed = run("hosts", office, "--rules", rules, "-o", output)
    assert "Found 10 machines" in listed.stderr
    fill_in(rules, lambda row: f"unit{row['host'][-2:]}")
    run("fit", office, "--labels", rules, "-o", model)
    named = run("hosts", office, "--model", model).stdout
    assert named == run("predict", model, office, "--by", "host").stdout
    rows = list(map(json.loads, named.splitlines()))
    assert [row["nearest"] for row in rows] == [f"unit{row['host'][-2:]}" for row in rows]
    run("hosts", office, "--model", model, "-o", output, "--rules", tmp_path / "again.csv")
    assert pl.read_csv(output)["host"].equals(pl.read_csv(tmp_path / "again.csv")["host"])
    assert "holds something else" in run("hosts", office, "-o", rules, status=1).stderr


def test_the_page_shows_names_as_text(tmp_path):
    parts = [
        announce(f"10.0.0.{n}", mac(n, "06" if n % 2 else "00"), client_name=f"<b>{n}")
        for n in range(1, 25)
    ]
    trafficfsl.hosts(site(*parts), report=tmp_path / "hosts.html")
    page = (tmp_path / "hosts.html").read_text()
    assert all(text in page for text in ("&lt;b&gt;7", "Philips", "random MAC", "<img"))
    assert "<b>" not in page


def test_slips_are_refused(tmp_path):
    with pytest.raises(TrafficError, match="no client_ip"):
        trafficfsl.hosts(site([{"server_ip": "10.0.0.1"}]))
    flows = site(talk("10.0.0.2"))
    with pytest.raises(UsageError, match="Give two names"):
        trafficfsl.hosts(flows, output=tmp_path / "a.csv", rules=tmp_path / "a.csv")
    assert trafficfsl.hosts(flows.clear(), rules=tmp_path / "a.csv").is_empty()


def test_a_homes_vendors_and_names_are_wiresharks(shared):
    if not shutil.which("tshark"):
        pytest.skip("tshark is not on PATH")
    names = {}
    for path in sorted(shared.glob("captures/sites/2023-*")):
        fields = ["-T", "fields", "-e", "eth.src", "-e", "eth.src.oui_resolved"]
        lines = subprocess.check_output(["tshark", "-r", path, "-Y", "!arp", *fields], text=True)
        hosts = trafficfsl.hosts(path)
        assert {*hosts.select("mac", "vendor").rows()} == {
            tuple(line.split("\t")) for line in lines.splitlines()
        }
        names |= dict(hosts.drop_nulls("name").select("host", "name").rows())
    assert names == {
        "192.168.1.115": "DCS-8000LH-B0C554435483",
        "192.168.1.141": "00178874c2dc",
        "192.168.1.222": "HUAWEI-P20-lite-lan",
    }
