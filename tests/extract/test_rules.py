import collections
import fnmatch
import ipaddress
import random
from datetime import UTC, datetime

import polars as pl
import pytest

from trafficfsl import TrafficError
from trafficfsl.extract.labels.rules import Pattern
from trafficfsl.extract.labels.rules_file import read_rules


@pytest.fixture
def labels(tmp_path):
    def labels(rules, encoding="utf-8", **columns):
        (tmp_path / "rules.csv").write_bytes(rules.encode(encoding))
        frame = read_rules(tmp_path / "rules.csv").label_frame(pl.DataFrame(columns))
        return frame["label"].to_list()

    return labels


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le", "utf-8", "utf-8-sig"])
@pytest.mark.parametrize("label", ["café", "Büro", "µTorrent", "5 € – O\u2019Brien"])
def test_what_excel_saves_keeps_its_accents(labels, label, encoding):
    assert labels(f"label;protocol\r\n{label};tcp\r\n", encoding, protocol=[6]) == [label]


@pytest.mark.parametrize(
    "groups", [[1, 2, 12, None], [1.0, 2.0, 12.0, None], ["1", "2", "12", None]]
)
def test_groups_are_labelled_whatever_describes_them(labels, groups):
    rules = (
        "group,label,flows,ports,names\n1.0,tv,30,443 80,a.example\n2,,9,53,\n1.20E+01,cam,4,,\n"
    )
    assert labels(rules, group=groups, label=["old"] * 4) == ["tv", None, "cam", None]


def test_macs_vlans_and_looked_up_names(labels):
    rules = (
        "label,mac,vlan,DNS name,http_host\n"
        "one,02-00-5E-10-00-01,,,\nmaker,0200.5e*,10-20,,\nlooked up,,,*.Example.com.,\nweb,,,,h\n"
    )
    assert labels(
        rules,
        client_mac=[None, "02:00:5e:00:00:09", "02:00:5e:00:00:09", None, None],
        server_mac=["02:00:5e:10:00:01", None, None, None, None],
        vlan=[None, 20, None, None, 10],
        dns_name=[None, None, "a.example.com", None, None],
        http_host=[None, None, None, "H", "hh"],
    ) == ["one", "maker", "looked up", "web", None]


def test_no_flows_and_no_conditions(labels):
    nothing = pl.Series([], dtype=pl.String)
    rules = "label,capture,address\na,x,10.0.0.1\n"
    assert labels(rules, capture=nothing, client_ip=nothing, server_ip=nothing) == []
    assert labels("label\nall\n", protocol=[6, 17]) == ["all", "all"]


def holds(rule, flow):
    """Say what a rule means, in the plainest way."""
    addresses = [ipaddress.ip_address(flow[end]) for end in ("client_ip", "server_ip") if flow[end]]
    parts = flow["capture"].split("/")
    tails = ["/".join(parts[start:]) for start in range(len(parts))]
    checks = {
        "capture": lambda cell: any(fnmatch.fnmatchcase(tail, cell) for tail in tails),
        "address": lambda cell: any(a in ipaddress.ip_network(cell) for a in addresses),
        "port": lambda cell: int(cell) in (flow["client_port"], flow["server_port"]),
        "start": lambda cell: flow["start_time"].timestamp() >= int(cell),
        "end": lambda cell: flow["start_time"].timestamp() < int(cell),
    }
    return all(checks[heading](cell) for heading, cell in rule.items() if cell)


@pytest.mark.parametrize("seed", range(10))
def test_the_indexes_agree_with_a_plain_loop(tmp_path, seed):
    pick = random.Random(seed).choice
    second = 1_700_000_000
    cells = {
        "capture": ["", "", "a", "a*", "*b", "?/a", "b/ab", "??", "*a*b"],
        "address": ["", "", "10.0.0.0", "10.0.0.0/23", "0.0.0.0/0", "::/0", "a00::/8"],
        "port": ["", "0", "1", "2"],
        "start": ["", second, second + 1],
        "end": ["", second + 2, second + 3],
    }
    rules = [{heading: pick(options) for heading, options in cells.items()} for _ in range(30)]
    lines = [",".join(map(str, [number, *rule.values()])) for number, rule in enumerate(rules)]
    (tmp_path / "rules.csv").write_text("\n".join([",".join(["label", *cells]), *lines]))
    addresses = [None, "10.0.0.0", "10.0.1.255", "10.0.2.0", "a00::", "::1"]
    flows = [
        {
            "capture": pick(["a", "b", "ab", "ba", "b/a", "b/ab", "bb/ab", "c/b/ab"]),
            "client_ip": pick(addresses),
            "server_ip": pick(addresses),
            "client_port": pick([None, 0, 1, 2, 3]),
            "server_port": pick(range(4)),
            "start_time": datetime.fromtimestamp(second + pick(range(-1, 4)), UTC),
        }
        for _ in range(100)
    ]
    expected = [
        next((str(number) for number, rule in enumerate(rules) if holds(rule, flow)), None)
        for flow in flows
    ]
    matches = collections.Counter()
    found = read_rules(tmp_path / "rules.csv").label_frame(pl.DataFrame(flows), matches)
    assert found["label"].to_list() == expected
    assert matches == collections.Counter(int(label) + 2 for label in expected if label)


@pytest.mark.parametrize("pattern", ["unit-{}/*", "*unit-{}/*.pcap.gz", "unit-{}/day-1.pcap.gz"])
def test_a_capture_is_compared_with_few_of_many_rules(labels, monkeypatch, pattern):
    compared = []
    matches = Pattern.matches
    monkeypatch.setattr(Pattern, "matches", lambda *pair: compared.append(pair) or matches(*pair))
    rules = "label,capture\n" + "".join(f"{n},{pattern.format(n)}\n" for n in range(300))
    captures = [f"site/unit-{n}/day-1.pcap.gz" for n in range(600)]
    assert labels(rules, capture=captures) == [*map(str, range(300)), *[None] * 300]
    assert len(compared) <= len(captures)


@pytest.mark.parametrize("cell", ["2:0:0:a:1:15", "2-0-0-A-1-15", "2:0:0:a:*"])
def test_a_mac_may_lack_its_leading_zeros(labels, cell):
    macs = ["02:00:00:0a:01:15", "20:0a:11:50:00:00"]
    assert labels(f"label,client_mac\ncamera,{cell}", client_mac=macs) == ["camera", None]


@pytest.mark.parametrize("cell", ["NaN", "inf", "n/a", "ca. 1"])
def test_text_is_a_group_only_where_the_groups_are_text(labels, cell):
    rules = f"group,label\n1,tv\n{cell},cam\n"
    assert labels(rules, group=["1", cell]) == ["tv", "cam"]
    with pytest.raises(TrafficError, match=r"line 3.*groups are numbers"):
        labels(rules, group=[1, 2])
