import collections
import json

import pytest

import trafficfsl
from tests.support.captures import CLIENT


def test_every_format_agrees_with_wireshark(shared):
    answers = sorted((shared / "captures/formats").glob("*/*.json"))
    assert len(answers) >= 110
    for path in answers:
        answer, found = json.loads(path.read_text()), collections.defaultdict(lambda: [0, 0, set()])
        for flow in trafficfsl.extract_flows(path.with_suffix("")).iter_rows(named=True):
            if flow["protocol"] in (6, 17):
                ends = frozenset((flow[f"{e}_ip"], flow[f"{e}_port"]) for e in ("client", "server"))
                totals = found[ends, flow["protocol"]]
                totals[0] += flow["packets_up"] + flow["packets_down"]
                totals[1] += flow["payload_bytes_up"] + flow["payload_bytes_down"]
                totals[2] |= {flow["server_name"]} - {None}
        assert len(found) == len(answer["conversations"]), path.name
        for known in answer["conversations"]:
            packets, size, names = found[
                frozenset(map(tuple, (known["a"], known["b"]))), known["protocol"]
            ]
            assert (packets, names) == (known["packets"], {*known["server_names"]}), path.name
            if not (answer["fragments"] and known["protocol"] == 6):
                assert size == known["payload_bytes"], path.name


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
