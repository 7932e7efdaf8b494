import os

import polars as pl
import pytest

import trafficfsl
from tests.support.announcements import pcapdroid_trailer
from tests.support.captures import CLIENT6, SERVER6, START, Connection, pcap, udp
from tests.support.commands import run
from tests.support.hellos import client_hello, record
from trafficfsl.extract.labels.iscx import iscx_labels

HOUR = 3600 * 10**9  # START is 2023-11-14 22:13:20 UTC
RULES = """label,server_name,address,port,protocol,start,end
web,*.example.com,,,,,
six,,2001:db8::/32,,,,
late,,,,udp,2023-11-14 23:00:00,2023-11-15 00:00:00
dns,,192.0.2.0/24,50-53,17,,
"""
SPOILED_GROUPS = ("#DIV/0!", "#WERT!", "###", "Err:502", "=A1", "1/3/1900", "3-Jan", "300%", "2.5")
LABELS = ["web", "dns", "six", "late", None]


@pytest.fixture
def labelled(tmp_path):
    packets = [Connection().send(0, payload=record(client_hello())), udp(ports=(5, 53))]
    packets += [udp(ends=(CLIENT6, SERVER6)), udp(ports=(6, 53)), udp()]
    (capture := tmp_path / "a [1].pcap").write_bytes(
        pcap(packets, [START] * 3 + [START + HOUR, START + 2 * HOUR])
    )

    def labelled(rules):
        (path := tmp_path / "rules.csv").write_bytes(
            rules if isinstance(rules, bytes) else rules.encode()
        )
        return trafficfsl.extract_flows(capture, labels=path)["label"].to_list()

    return labelled


@pytest.mark.parametrize(
    "rules",
    [
        RULES,
        "\ufeff" + RULES.replace(",", ";").replace("\n", "\r\n"),
        RULES.replace(",", "\t"),
        RULES.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
        "Rules, by label\r" + RULES.replace(",", "|").replace("\n", "\r"),
        RULES.replace("web,", ",,,443,,,\nweb,"),
        "sep=;\nOffice rules;;\n;;\n" + RULES.replace(",", " ; ").replace("\n", "\n;;;;;;\n\n"),
        RULES.replace("label,server_name,address", "Label,Server Name,NETWORK").replace(
            "udp", "UDP"
        ),
        RULES.replace("*.example", "*.Example").replace("17", "17.0"),
        *(
            RULES.replace("2023-11-14 23:00:00", time)
            for time in (
                "14/11/2023 23:00",
                "11/14/2023 11:00 PM",
                "14.11.23 23:00",
                "1700002800",
                "14 Nov 2023 23:00",
            )
        ),
        *(
            RULES.replace("2023-11-14 23:00:00", f"2023-11-15{time}")
            for time in ("T01:00+02:00", " 01:00 UTC+2")
        ),
    ],
)
def test_rules_as_people_save_them_give_the_same_labels(labelled, rules):
    assert labelled(rules) == LABELS


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ("label,start\na,01/02/2024", "line 2.*day or the month"),
        ("label,start\na,14:00", "line 2.*lacks the year"),
        ("label,start\na,45244.5", "line 2.*not of seconds"),
        ("label,start\na,2024-01-02 10:00 CET", "line 2.*zone CET"),
        ("label,start,end\na,2024-01-02,2024-01-02", "line 2.*not after"),
        ("title\nlabel,adress\na,1.2.3.4", "line 2.*Did you mean 'address'"),
        ("label,address\n\na,1.2.3", "line 3.*no address"),
        ('label,port\na,"80,443"', "line 2.*one port or two"),
        ("label,port\na,80,443", "line 2.*no heading"),
        ("label,port\n,80", "no rule with a label"),
        ("label,port\na,80\nExported today", "line 3.*no conditions"),
        ("name,port\na,80", "'label' column"),
        ("label,mac\na,02:00", "line 2.*no MAC"),
        ("label,ports\na,80", "line 1.*Did you mean 'port'"),
        ("group,label,flows\n,tv,30", "line 2.*no conditions"),
        *((f"label,group\na,{cell}", "line 2.*is no group") for cell in SPOILED_GROUPS),
        ("label,group,grouping\na,,g1", "line 2.*no conditions"),
        ("label,group\na,1", "'group', which these flows lack"),
        (pcap([udp()]), "no CSV text|'label' column"),
    ],
)
def test_an_unclear_rule_is_named_by_line_and_cause(labelled, rules, message):
    with pytest.raises(trafficfsl.TrafficError, match=message):
        labelled(rules)


def test_brackets_in_a_capture_pattern_are_plain_text(labelled):
    assert labelled("label,capture\nno,a 1.pcap\nyes,a [1].*") == ["yes"] * 5


def test_each_rule_reports_its_matches(labelled, tmp_path):
    labelled(RULES + "never,,,9,,,\n")
    out = run(
        "extract",
        tmp_path / "a [1].pcap",
        tmp_path / "o.parquet",
        "--labels",
        tmp_path / "rules.csv",
    ).stdout
    assert "line 2 (web) matched 1 flow." in out and "line 6 (never) matched 0 flows." in out


@pytest.fixture
def folder(tmp_path):
    for name in (
        "b/deep/x.pcap07",
        "a é/y.tar.pcap.gz",
        "top",
        ".hidden/z.pcap",
        "__MACOSX/a/._y.pcap",
    ):
        (path := tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pcap([udp()]))
    (tmp_path / "in/notes.txt").write_text("no capture")
    os.symlink(tmp_path / "in", tmp_path / "in/b/loop")
    return tmp_path / "in"


@pytest.mark.parametrize(
    ("options", "labels"),
    [
        ({}, ["a é", "b", None]),
        ({"labels": "filename"}, ["y.tar", "x", "top"]),
        ({"labels": "none"}, [None] * 3),
        ({"label": "mine"}, ["mine"] * 3),
    ],
)
def test_labels_from_paths(folder, options, labels):
    flows = trafficfsl.extract_flows(folder, **options)
    assert flows["capture"].to_list() == ["a é/y.tar.pcap.gz", "b/deep/x.pcap07", "top"]
    assert flows["label"].to_list() == labels


def test_notes_and_hidden_files_are_counted(folder, tmp_path):
    assert "3 read, 3 ignored" in run("extract", folder, tmp_path / "o.parquet").stdout


def test_captures_that_would_clash_are_prefixed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for day in ("mon", "tue"):
        (tmp_path / day).mkdir()
        (tmp_path / day / "a.pcap").write_bytes(pcap([udp()]))
    flows = trafficfsl.extract_flows(["mon", "tue", "mon/a.pcap"])
    assert flows["capture"].to_list() == ["mon/a.pcap", "tue/a.pcap"]


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("/vpn_skype_files1a", ("skype", "file_transfer", "vpn")),
        ("/facebook_video2b", ("facebook", "voip", "none")),
        ("/gmailchat1", ("gmail", "chat", "none")),
        ("/Torrent01", ("torrent", "p2p", "none")),
        ("/sftpDown1", ("sftp", "file_transfer", "none")),
        ("/torYoutube1", ("youtube", "streaming", "tor")),
        ("Tor/spotify2-1", ("spotify", "streaming", "tor")),
        ("NonTor/spotify2-1", ("spotify", "streaming", "none")),
        ("x/MAIL_gate_POP_filetransfer", ("email", "email", "tor")),
    ],
)
def test_iscx_names(path, expected):
    assert iscx_labels(*path.split("/")[::-1]) == expected


def test_every_published_iscx_name_has_labels(shared):
    lines = (shared / "data/iscx-file-names.txt").read_text().splitlines()
    for folder, _, name in (line.rpartition("/") for line in lines if line and line[0] != "#"):
        assert None not in iscx_labels(name, folder), name


@pytest.mark.parametrize(
    ("scheme", "expected"),
    [("process", ["Chat", "Mail", None]), ("domain", ["example.com", "example.org", None])],
)
def test_flows_label_themselves_in_captures_tables_parts_and_frames(tmp_path, scheme, expected):
    request = Connection(ports=(5000, 80)).send(
        0, payload=b"GET / HTTP/1.1\r\nHost: a.example.org\r\n"
    )
    packets = [Connection().send(0, payload=record(client_hello())), request, udp()]
    (capture := tmp_path / "a.pcap").write_bytes(
        pcapdroid_trailer(packets, [b"Chat", b"Mail", b""])
    )
    assert trafficfsl.extract_flows(capture, labels=scheme)["label"].to_list() == expected
    for _ in range(2):
        run("extract", capture, f"{tmp_path}/parts/", "--labels", scheme)
    assert trafficfsl.read_flows(tmp_path / "parts")["label"].to_list() == expected
    run("extract", capture, table := tmp_path / "flows.parquet", "--label", "old")
    for flows in (capture, table, trafficfsl.read_flows(table).to_pandas()):
        assert trafficfsl.fit(flows, labels=scheme).classes == [*filter(None, expected)]


def test_a_capture_that_names_no_app_is_told_what_does(tmp_path):
    (tmp_path / "a.pcap").write_bytes(pcap([udp()]))
    with pytest.raises(trafficfsl.TrafficError, match=r"No flow has a process.*PCAPdroid"):
        trafficfsl.fit(tmp_path / "a.pcap", labels="process")


def test_a_model_of_domains_ignores_the_hello_whenever_they_were_labelled(sample, model, tmp_path):
    flows = sample.with_columns(server_name="www." + pl.col("label") + ".example")
    table = tmp_path / "flows.parquet"
    flows.with_columns(label=pl.col("label") + ".example").write_parquet(table)
    fitted = [trafficfsl.fit(flows, labels="domain"), trafficfsl.fit(table), trafficfsl.fit(flows)]
    assert [each.state.learner.options.ignore_hello for each in fitted] == [True, True, False]
    with pytest.warns(trafficfsl.TrafficWarning, match="reads the ClientHello's size"):
        model.enroll(flows.filter(label="ssh"), labels="domain", replace=True)
