"""The tables of NFStream and ipfixprobe, and CESNET's data sets."""

import gzip
import io
from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest
from scapy.layers.dns import DNS, DNSQR
from scapy.layers.inet import ICMP

from tests.support.announcements import dhcp
from tests.support.captures import Connection, ip, udp
from trafficfsl import TrafficError, import_flows

# NFStream 6.6.0's output for `Connection().whole()`, with accounting_mode=3, less some columns.
NFSTREAM = (
    "id,src_ip,src_port,dst_ip,dst_port,protocol,vlan_id,bidirectional_first_seen_ms,"
    "bidirectional_duration_ms,src2dst_packets,src2dst_bytes,dst2src_packets,dst2src_bytes,"
    "splt_direction,splt_ps,splt_piat_ms,application_name,requested_server_name\n"
    "0,192.0.2.1,40000,198.51.100.2,443,6,0,1700000000000,70,5,100,3,1000,"
    '"[0, 1, 0, 0, 1, 0, 1, 0, -1, -1]","[0, 0, 0, 100, 1000, 0, 0, 0, -1, -1]",'
    '"[0, 10, 10, 10, 10, 10, 10, 10, -1, -1]",TLS,\n'
)
PAYLOADS = "0, 0, 0, 100, 1000, 0, 0, 0"
FRAME_SIZES = "54, 54, 54, 154, 1054, 54, 54, 54"
SHARED_COLUMNS = (
    *("client_ip", "server_ip", "client_port", "server_port", "protocol", "start_time"),
    *("duration", "packets_up", "packets_down", "payload_bytes_up", "payload_bytes_down"),
    *("server_name", "sizes", "directions", "gaps", "flow_view"),
)


@pytest.mark.parametrize("series", ["payload", "all"])
def test_nfstream_gives_what_extract_gives(extract, saved, series):
    (extracted,) = extract(Connection(ports=(40000, 443)).whole(), series=series)
    for source in (saved(NFSTREAM), pl.read_csv(io.StringIO(NFSTREAM))):
        flows = import_flows(source, "nfstream", series=series, label_column="application_name")
        (flow,) = flows.to_dicts()
        assert [flow[name] for name in SHARED_COLUMNS] == [extracted[n] for n in SHARED_COLUMNS]
        assert flow["label"] == "TLS"


def test_nfstreams_own_frame_is_read_as_its_file(saved):
    frame = pytest.importorskip("pandas").read_csv(saved(NFSTREAM))
    flows = [import_flows(one, "nfstream") for one in (frame, saved(NFSTREAM))]
    assert flows[0].select(SHARED_COLUMNS).equals(flows[1].select(SHARED_COLUMNS))


def test_nfstream_sizes_with_headers_are_refused(imported, saved):
    source = saved(NFSTREAM.replace(PAYLOADS, FRAME_SIZES))
    assert "accounting_mode=3" in imported("nfstream", source, status=1)


def test_nfstream_sizes_that_show_nothing_must_be_vouched_for(imported, saved):
    source = saved(NFSTREAM.replace(PAYLOADS, FRAME_SIZES).replace("443,6", "443,17"))
    assert "--payload-sizes" in imported("nfstream", source, status=1)
    assert imported("nfstream", source, "--payload-sizes")["sizes"][0][3] == 154


def nfstream_row(ports, sizes, application, name):
    return {
        "src_port": ports[0],
        "dst_port": ports[1],
        "protocol": 17,
        "tunnel_id": 0,
        "splt_direction": [0, -1],
        "splt_ps": [sizes, -1],
        "splt_piat_ms": [0, -1],
        "application_name": application,
        "requested_server_name": name,
    }


def test_nfstream_names_and_udp_sizes_are_those_of_extract(extract):
    query = bytes(DNS(qd=[DNSQR(qname="a.example")]))
    packets = [udp(query, ports=(5000, 53)), dhcp(("hostname", b"desk")), udp(ports=(5000, 1900))]
    rows = [
        nfstream_row((5000, 53), 27, "DNS", "a.example"),
        nfstream_row((68, 67), 250, "DHCP", "desk"),
        nfstream_row((5000, 1900), 100, "SSDP", "239.255.255.250"),
    ]
    columns = ("sizes", "server_name", "dns_query", "client_name", "http_host", "tunnel_id")
    flows = import_flows(pl.DataFrame(rows), "nfstream")
    assert flows.select(columns).rows() == [tuple(map(f.get, columns)) for f in extract(packets)]
    with_udp_headers = [row | {"splt_ps": [row["splt_ps"][0] + 8, -1]} for row in rows]
    with pytest.raises(TrafficError, match="accounting_mode=3"):
        import_flows(pl.DataFrame(with_udp_headers), "nfstream")


def test_nfstream_without_series_names_the_setting(imported, saved):
    assert "splt_analysis" in imported("nfstream", saved("id,src_ip\n0,192.0.2.1\n"), status=1)


def test_a_flow_first_seen_from_the_server_is_turned_round(imported, saved):
    source = saved(NFSTREAM.replace("40000,198.51.100.2,443", "443,198.51.100.2,40000"))
    flows = imported("nfstream", source)
    found = flows.select("client_ip", "server_port", "directions", "payload_bytes_up").rows()
    assert found == [("198.51.100.2", 443, [-1, 1], 1000)]


def test_an_unanswered_announcement_keeps_its_sender(imported, saved):
    text = NFSTREAM.replace("40000,198.51.100.2,443", "1900,239.255.255.250,40000")
    flows = imported("nfstream", saved(text.replace(",3,1000,", ",0,0,")))
    assert flows["client_ip"].to_list() == ["192.0.2.1"]


CESNET = (
    "ID,SRC_IP,DST_IP,SRC_PORT,DST_PORT,PROTOCOL,QUIC_SNI,TIME_FIRST,TIME_LAST,DURATION,BYTES,"
    "PACKETS,PACKETS_REV,PPI,PPI_LEN,APP\n"
    "1,192.0.2.1,198.51.100.2,40000,443,17,example.com,2022-10-31T10:00:00.250000,"
    "2022-10-31T10:00:02.250000,2.0,9999,7,8,"
    '"[[0, 250, 1500], [1, -1, 1], [1250, 1200, 45]]",3,web\n'
)
IPFIXPROBE = (
    "ipaddr DST_IP,ipaddr SRC_IP,uint64 BYTES,time TIME_FIRST,time TIME_LAST,uint32 PACKETS,"
    "uint32 PACKETS_REV,uint16 DST_PORT,uint16 SRC_PORT,uint8 PROTOCOL,string TLS_SNI,"
    "string QUIC_SNI,int8* PPI_PKT_DIRECTIONS,uint8* PPI_PKT_FLAGS,uint16* PPI_PKT_LENGTHS,"
    "time* PPI_PKT_TIMES\n"
    "198.51.100.2,192.0.2.1,9999,2022-10-31T10:00:00.250000,2022-10-31T10:00:02.250000,7,8,443,"
    '40000,17,"","example.com",[1|-1|1],[0|0|0],[1250|1200|45],'
    "[2022-10-31T10:00:00.250000|2022-10-31T10:00:00.500000|2022-10-31T10:00:02.000000]\n"
)
SERIES = ([1250, 1200, 45], [1, -1, 1], [0, 0.25, 1.5])


@pytest.mark.parametrize(
    "text",
    [
        CESNET,
        CESNET.replace("45]]", "45], [0, 1, 1]]").replace("T10:00:", "T10-00-"),
        IPFIXPROBE,
        IPFIXPROBE.replace(",", ", ").replace("uint16* PPI_PKT_LENGTHS", "UINT16* ppi_pkt_lengths"),
    ],
)
def test_cesnet_and_ipfixprobe_in_their_own_units(imported, saved, text):
    flows = imported("ppi", saved(gzip.compress(text.encode()), "flows-20221031.csv.gz"))
    (flow,) = flows.to_dicts()
    assert (flow["sizes"], flow["directions"], flow["gaps"]) == SERIES
    assert flow["start_time"] == datetime(2022, 10, 31, 10, 0, 0, 250_000, UTC)
    assert (flow["duration"], flow["packets_down"], flow["payload_bytes_up"]) == (2, 8, 1295)
    assert (flow["client_ip"], flow["server_name"]) == ("192.0.2.1", "example.com")
    assert flow["capture"] == "flows-20221031.csv.gz"
    assert flow["label"] == ("web" if "APP" in text else None)


def test_ipfixprobe_counts_the_header_of_icmp_and_extract_does_not(extract, saved):
    pings = [ip() / ICMP(seq=n) / bytes(size - 8) for n, size in enumerate(SERIES[0])]
    flows = import_flows(saved(IPFIXPROBE.replace("443,40000,17", "0,0,1")), "ppi")
    assert flows["sizes"].to_list() == [flow["sizes"] for flow in extract(pings)]


def test_a_flow_is_turned_round_with_all_its_counts(saved):
    text = IPFIXPROBE.replace("443,40000", "40000,443").replace("9999,", "9999,1111,")
    flows = import_flows(saved(text.replace("BYTES,", "BYTES,uint64 BYTES_REV,")), "ppi")
    assert flows.select("server_port", "packets_up", "BYTES", "BYTES_REV").rows() == [
        (443, 8, 1111, 9999)
    ]


def test_ipfixprobe_leaves_the_series_of_a_scan_empty(saved):
    scan = IPFIXPROBE.splitlines()[1].partition("[")[0] + "[],[],[],[]\n"
    flows = import_flows(saved(IPFIXPROBE + scan + IPFIXPROBE.splitlines()[1]), "ppi")
    assert flows["gaps"].to_list() == [SERIES[2], [], SERIES[2]]


def test_datazoo_frames_whole_or_flattened():
    pd = pytest.importorskip("pandas")
    matrix = np.zeros((3, 30), np.float32)
    matrix[:, :3] = [[0, 250, 1500], [1, -1, 1], [1250, 1200, 45]]
    names = [f"{row}_{packet}" for row in ("IPT", "DIR", "SIZE") for packet in range(1, 31)]
    for frame in (pd.DataFrame({"PPI": [matrix]}), pd.DataFrame([matrix.ravel()], columns=names)):
        flows = import_flows(frame.assign(APP=7), "ppi")
        assert flows.select("sizes", "directions", "gaps", "label").rows() == [(*SERIES, "7")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CESNET.replace(", [1250, 1200, 45]]", ""), "row 1: PPI must be"),
        (CESNET.replace("1250", "0.37"), "row 1: sizes must hold whole numbers"),
        (IPFIXPROBE.replace("00.500000", "soon"), "row 1: PPI_PKT_TIMES must hold times"),
        (IPFIXPROBE.splitlines()[1] + "\n" + IPFIXPROBE.splitlines()[1], "logger with `-t`"),
    ],
)
def test_ppi_that_cannot_be_read_says_why(saved, text, message):
    with pytest.raises(TrafficError, match=message):
        import_flows(saved(text), "ppi")
