import base64
import html
import re
import shutil
import subprocess

import numpy as np
import polars as pl
import pytest

import trafficfsl
from tests.support.commands import run
from tests.support.mixed import ROUTER_MAC, joined, placed
from trafficfsl.evaluation.reports import charts, pages


@pytest.fixture(scope="module")
def morning(model_path, tmp_path_factory):
    folder = tmp_path_factory.mktemp("morning")
    run("demo", "--save", folder)
    run(
        "predict",
        model_path,
        folder / "morning.pcap",
        "--by",
        "capture",
        "--report",
        folder / "m.html",
    )
    return folder


def page_of(model, flows, folder):
    list(trafficfsl.iter_predictions(model, flows, report=folder / "page.html"))
    return (folder / "page.html").read_text()


def drawings(page, title):
    found = re.findall(f'alt="{title}[^"]*" src="[^,]+,([^"]+)', page)
    return [base64.b64decode(image).decode() for image in found]


def filter_in(page, *cells):
    row = next(line for line in page.splitlines() if all(f">{cell}<" in line for cell in cells))
    return html.unescape(re.search("<code>(.*)</code>", row)[1])


def test_the_page_has_every_section_whatever_is_asked_for(morning):
    page = (morning / "m.html").read_text()
    (timeline,) = drawings(page, "Timeline")
    assert all(text in timeline for text in ("192.168.1.10", "192.168.1.12", "sftp", "09:03"))
    assert len(drawings(page, "Named against unknown")) == 1
    assert all(text in page for text in ("Inventory", "unknown talkers", "as enrolled"))
    assert "3, of which" in page


def test_wireshark_finds_each_findings_packets(morning, model):
    if not shutil.which("tshark"):
        pytest.skip("tshark is not on PATH")

    def packets(display_filter):
        command = ["tshark", "-n", "-r", morning / "morning.pcap", "-Y", display_filter]
        return len(subprocess.check_output(command, stderr=subprocess.DEVNULL).splitlines())

    page = (morning / "m.html").read_text()
    flows = trafficfsl.extract_flows(morning / "morning.pcap").filter(client_ip="192.168.1.10")
    counts = flows["packets_up"] + flows["packets_down"]
    last_program = counts.filter(flows["server_ip"] == flows.sort("start_time")["server_ip"][-1])
    assert packets(filter_in(page, "192.168.1.10", "rsync", "8")) == last_program.sum()
    assert packets(filter_in(page, "02:00:00:00:00:0a")) == counts.sum()


def test_an_activity_opens_to_its_flows(morning):
    page = (morning / "m.html").read_text()
    flows = trafficfsl.extract_flows(morning / "morning.pcap").filter(server_port=8883)
    behind = re.search(">mqtt<.*?<details>(.*?)</details>", page, re.DOTALL)[1]
    assert (
        re.findall("<code>(.*?)</code>", behind)
        == flows.sort("start_time")["community_id"].to_list()
    )
    assert f">{flows['server_ip'][0]}<" in behind


def test_a_lane_is_a_machine_and_its_filter_has_all_its_addresses(model, sample, tmp_path):
    git, quic = (sample.filter(label=name, number=3) for name in ("git", "quic"))
    macs = {"client_mac": "02:00:00:00:00:0a", "server_mac": ROUTER_MAC}
    flows = joined(
        placed(git[:4], vlan=10, **macs),
        placed(git[4:], "fd00::5", start=4, vlan=10, **macs),
        placed(quic, vlan=20, client_mac=None),
    )
    page = page_of(model, flows, tmp_path)
    (timeline,) = drawings(page, "Timeline")
    assert re.findall(r">(10\.0.*?|02:00.*?|fd00.*?)<", timeline) == [
        macs["client_mac"],
        "10.0.0.5 vlan 20",
    ]
    found = filter_in(page, "git", "8")
    assert all(test in found for test in ("10.0.0.5", "fd00::5", "vlan.id == 10"))


def test_every_one_of_many_clients_has_a_lane(model, sample, tmp_path):
    launches = sample.filter(pl.col("label").is_in(["git", "quic"])).partition_by("capture")
    flows = joined(*(placed(launches[n % 8], f"10.0.0.{n // 2}", start=n) for n in range(1, 140)))
    page = page_of(model, flows, tmp_path)
    lanes = re.findall(r">10\.0\.0\.(\d+)<", "".join(drawings(page, "Timeline")))
    assert lanes == [str(number) for number in range(70)]


def test_text_from_the_network_stays_text(model, sample, tmp_path):
    noise = sample.head(2).with_columns(pl.col("sizes", "directions", "gaps").list.head(1))
    page = page_of(model, placed(noise, "<b>x</b>", server_name="<script>\x1b"), tmp_path)
    assert "&lt;script&gt;" in page
    assert not re.search("<script|<b>|\x1b", page)


def test_flows_without_addresses_or_no_flows_give_a_page_that_says_so(model, sample, tmp_path):
    for flows in (sample.drop("client_ip", "server_ip", "start_time"), sample.clear()):
        assert "No class was evidently active" in page_of(model, flows, tmp_path)


def test_a_typical_flow_is_no_look_up_and_one_bar_is_no_chart():
    look_ups = [[30, -90, 0, 0, 0, 0, 0, 0]] * 7
    connections = [[517, -1400, 80, -300, 90, -40, 70, -50]] * 3
    assert pages._typical_series(np.array(look_ups + connections)).tolist() == connections[0]
    assert charts.bars(["only"], np.ones(1), "Flows") is None
