import collections
import json

import pytest

import trafficfsl
from tests.support.captures import CLIENT
from tests.support.hellos import JA4


def conversations_of(path):
    """Return what Wireshark's answers hold: packets, payload bytes and names by endpoints."""
    packets = collections.Counter()
    sizes = collections.Counter()
    names = collections.defaultdict(set)
    for flow in trafficfsl.extract_flows(path, duplicates="keep").iter_rows(named=True):
        if flow["protocol"] in (6, 17):
            ends = [(flow[f"{end}_ip"], flow[f"{end}_port"]) for end in ("client", "server")]
            key = (frozenset(ends), flow["protocol"])
            packets[key] += flow["packets_up"] + flow["packets_down"]
            sizes[key] += flow["payload_bytes_up"] + flow["payload_bytes_down"]
            names[key] |= {flow["server_name"]} - {None}
    return packets, sizes, names


@pytest.mark.filterwarnings("ignore::trafficfsl.TrafficWarning")
@pytest.mark.parametrize(("pattern", "count"), [("formats/*/*", 110), ("more-formats/*", 12)])
def test_every_format_agrees_with_wireshark(shared, pattern, count):
    answers = sorted((shared / "captures").glob(f"{pattern}.json"))
    assert len(answers) >= count
    for path in answers:
        answer = json.loads(path.read_text())
        packets, sizes, names = conversations_of(path.with_suffix(""))
        assert len(packets) == len(answer["conversations"]), path.name
        for known in answer["conversations"]:
            key = (frozenset([tuple(known["a"]), tuple(known["b"])]), known["protocol"])
            assert packets[key] == known["packets"], path.name
            assert names[key] == set(known["server_names"]), path.name
            if not (answer["fragments"] and known["protocol"] == 6):
                assert sizes[key] == known["payload_bytes"], path.name


@pytest.mark.parametrize(
    "name",
    [
        "more-formats/zeek_vntag.pcap",
        "more-formats/tcpdump_macsec-integonly.pcap",
        "phone-other/slack.pcap",
    ],
)
def test_the_files_without_an_answer_give_flows(shared, name):
    assert len(trafficfsl.extract_flows(shared / "captures" / name)) > 0


CONNECTION = {"packets": [8], "duration": [0.07], "sizes": [[100, 1000]], "client_ip": [CLIENT]}


@pytest.mark.filterwarnings("ignore:.*truncated")
@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        *(
            (name, {}, CONNECTION)
            for name in ("teardown", "padding", "snap96", "ng_tsresol", "synack_first")
        ),
        ("rot_", {"join": True}, CONNECTION),
        ("sub_ms", {}, {"gaps": [pytest.approx([0, 0.0001])]}),
        ("port_reuse", {}, {"packets": [8, 8]}),
        ("single", {}, {"packets": [1]}),
        ("tso", {}, {"sizes": [[4000, 1000]]}),
        ("frag", {}, {"sizes": [[3000, 100]]}),
        ("hello_split", {}, {"server_name": ["split.example.com"]}),
        ("arp_icmp", {}, {"protocol": [1]}),
        ("ng_mixed", {}, {"packets": [8, 4]}),
        ("truncated", {}, {"packets": [7]}),
    ],
)
def test_the_faults_reported_of_other_meters(shared, name, options, expected):
    flows = trafficfsl.extract_flows(
        sorted((shared / "captures/reported").glob(f"{name}*")), **options
    )
    flows = flows.with_columns(packets=flows["packets_up"] + flows["packets_down"])
    assert flows.select(list(expected)).to_dict(as_series=False) == expected


@pytest.mark.parametrize("options", [{}, {"active_timeout": 300}, {"idle_timeout": 1}])
def test_a_long_download_keeps_its_client(shared, options):
    flows = trafficfsl.extract_flows(shared / "captures/reported/long_flip.pcap", **options)
    assert flows["client_ip"].unique().to_list() == [CLIENT]


PLAIN = {
    "client_ip": ["192.0.2.10"],
    "client_port": [50000],
    "server_port": [443],
    "packets_up": [4],
    "packets_down": [2],
    "sizes": [[97, 700, 60]],
    "server_name": ["app.example.com"],
}
OVER_QUIC = {"server_name": ["www.example.com"]}
SITES = {
    "duplicated_udp": {"sizes": [[300, 900, 80, 500]]},
    "any_interface": {"sizes": [[1200, 300, 50]]},
    "wifi_retry": {"sizes": [[1200]]},
    "wifi_bad_checksum": {"sizes": [[1200]]},
    "keep_alive_after_idle": {"sizes": [[97, 700, 60], [], []]},
    "keep_alive_first": {"sizes": [[]]},
    "same_addresses_in_two_vlans": {
        "sizes": [[97, 700, 60], [98, 700, 60]],
        "server_name": ["app.example.com", "mail.example.org"],
        "vlan": [10, 20],
    },
    "broadcast_from_service_port": {"client_ip": ["192.0.2.10"] * 2},
    "hello_from_service_port": {"client_port": [8080]},
    "client_on_tunnel_port": {"packets": [1000]},
    "udp_lite": {"client_port": [40000, 40001]},
    "tzsp": PLAIN,
    "l2tp": PLAIN,
    "vntag_in_vlan": PLAIN,
    "cisco_metadata_one_way": PLAIN,
    "loopback_with_ether_type": PLAIN,
    "pktmon_wifi": PLAIN,
    "geneve_on_another_port": PLAIN,
    "hello_after_proxy_line": {"server_name": ["app.example.com"], "has_ja4": [True]},
    "dtls_hello": {"server_name": ["app.example.com"], "has_ja4": [True]},
    "quic_short_number": OVER_QUIC,
    "quic_merged_initials": OVER_QUIC,
    "quic_mvfst": OVER_QUIC,
    "quic_two_handshakes": OVER_QUIC | {"ja4": ["q" + JA4[1:]]},
    "header_checksum": {"packets": [8]},
}


@pytest.mark.parametrize("name", SITES)
def test_the_faults_reported_from_sites(shared, name):
    (path,) = (shared / "captures/more-reported").glob(f"{name}.*")
    flows = trafficfsl.extract_flows(path, tunnel_ports="geneve=7081")
    flows = flows.with_columns(
        packets=flows["packets_up"] + flows["packets_down"], has_ja4=flows["ja4"].is_not_null()
    )
    assert flows.select(list(SITES[name])).to_dict(as_series=False) == SITES[name]
