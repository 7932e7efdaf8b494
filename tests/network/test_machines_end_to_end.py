"""Made-up captures of networks that confuse simple rules, from packets to verdicts."""

import pytest

import trafficfsl

ONE, TWO, OTHER = "192.168.1.21", "192.168.1.22", "192.168.1.40"
BRANCHES = [(ONE, 10, "mqtt"), (ONE, 20, "ssh"), (TWO, 10, "git"), (TWO, 20, "https")]
HOSTS = {
    "repeater": {ONE: "mqtt", TWO: "ssh", OTHER: "git"},
    "two_branches_vlan": {f"{address} vlan {vlan}": name for address, vlan, name in BRANCHES},
    "visited_over_ipv6": {ONE: "ssh", OTHER: "git"},
    "nat_any_interface": {"100.72.0.9": None, ONE: "mqtt", TWO: "ssh"},
    "random_mac": {ONE: "quic", OTHER: "git"},
    "privacy_addresses": {ONE: "https"},
}
ACTIVITIES = {
    "repeater": [(ONE, None, "mqtt"), (TWO, None, "ssh"), (OTHER, None, "git")],
    "two_branches_vlan": BRANCHES,
    "visited_over_ipv6": [
        (ONE, None, "ssh"),
        (OTHER, None, "git"),
        ("2001:db8:beef::9", None, "ssh"),
    ],
    "nat_any_interface": [(ONE, None, "mqtt"), (TWO, None, "ssh")],
    "random_mac": [(ONE, None, "quic")] * 3 + [(OTHER, None, "git")],
    "privacy_addresses": [(ONE, None, "https")],
    "pcapdroid_trailer": [("10.215.173.1", None, "https"), ("10.215.173.1", None, "quic")],
}


@pytest.mark.parametrize("name", HOSTS)
def test_each_machine_is_one_host(shared, model, name):
    hosts = trafficfsl.hosts(shared / f"captures/machines/{name}.pcap.gz", model)
    assert dict(hosts.select("host", "prediction").rows()) == HOSTS[name]


@pytest.mark.parametrize("name", ACTIVITIES)
def test_each_machine_is_one_client(shared, model, name):
    path = shared / f"captures/machines/{name}.pcap.gz"
    columns = ("client_ip", "vlan", "prediction")
    activities = model.predict(path, by="activity")
    assert activities.select(columns).sort(columns).rows() == ACTIVITIES[name]
    assert {*activities["flows"]} == {8}
    clients = model.predict(path, by="client").drop_nulls("prediction")
    assert clients.select(columns).sort(columns).rows() == sorted({*ACTIVITIES[name]})


@pytest.mark.filterwarnings("ignore:These flows tell less")
def test_anonymised_macs_give_named_hosts(shared, model):
    flows = trafficfsl.import_flows(
        shared / "captures/machines/nfstream_hashed_macs.csv", "nfstream"
    )
    names = trafficfsl.hosts(flows, model)["prediction"].to_list()
    assert names == ["git", "http2", "https", "mqtt", "quic", "rsync", "sftp", "ssh"]


def test_two_phones_captures_give_a_warning(shared, model):
    paths = sorted(shared.glob("captures/machines/pcapdroid_*"))
    with pytest.warns(trafficfsl.TrafficWarning, match="every phone the same address"):
        model.predict(paths, by="client")
