import bz2
import gzip
import importlib
import lzma
import os
import struct
import zlib

import lz4.frame
import pytest

import trafficfsl
from tests.support import captures
from tests.support.captures import (
    START,
    Connection,
    block,
    ether,
    interface,
    packet_block,
    pcap,
    section,
)
from trafficfsl.extract.reading.streams import ZSTD

PACKETS = Connection().whole()
CODECS = {
    "gzip": gzip.compress,
    "zstd": importlib.import_module(ZSTD).compress,
    "lz4": lz4.frame.compress,
    "bzip2": bz2.compress,
    "xz": lzma.compress,
}


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("magic", [0xA1B2C3D4, 0xA1B23C4D, 0xA1B2CD34, "pcapng"])
def test_each_format_in_each_byte_order(extract, order, magic):
    content = (
        captures.pcapng(PACKETS, order=order)
        if magic == "pcapng"
        else pcap(PACKETS, order=order, magic=magic)
    )
    (flow,) = extract(content)
    assert (flow["sizes"], flow["duration"]) == ([100, 1000], 0.07)
    assert flow["start_time"].timestamp() == START / 1e9


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize(
    ("magic", "extra"),
    [(0xA1B2C3D4, 8), (0xA1B2C3D4, 4), (0xA1B2CD34, 12)],
    ids=["Red Hat 6.1", "Nokia", "SuSE 6.3"],
)
@pytest.mark.parametrize("count", [2, 8])
def test_vendors_longer_record_headers(extract, order, magic, extra, count):
    content = pcap(PACKETS[:count], order=order, magic=magic, extra=extra)
    assert extract(content) == extract(PACKETS[:count])


def test_a_gzip_header_may_have_a_checksum_of_its_own(extract):
    def member(content):
        header = b"\x1f\x8b\x08\x0a" + bytes(6) + b"name\0"
        checksum = struct.pack("<H", zlib.crc32(header) & 0xFFFF)
        return header + checksum + gzip.compress(content)[10:]

    content = pcap(PACKETS)
    assert extract(member(content[:99]) + member(content[99:])) == extract(content)


def test_sections_interfaces_and_clocks_can_be_mixed(extract):
    seconds = START // 10**9
    content = b"".join(
        [
            section("<") + interface(101, 6) + interface(1, 0x80 | 10, offset=seconds),
            packet_block(PACKETS[0], START // 1000),
            block(0xBAD, b"unknown"),
            packet_block(ether() / PACKETS[1], 512, number=1),
            section(">") + interface(101, 3, order=">"),
            packet_block(PACKETS[3], START // 10**6 + 750, order=">"),
            block(3, struct.pack(">I", 1040) + bytes(PACKETS[4]), ">"),  # a simple packet
        ]
    )
    (flow,) = extract(content, series="all")
    assert (flow["gaps"], flow["sizes"]) == ([0, 0.5, 0.25, 0], [0, 0, 100, 1000])


@pytest.mark.parametrize("codec", CODECS)
def test_compression_is_known_by_content_and_may_have_several_members(extract, codec):
    content = pcap(PACKETS)
    assert extract(CODECS[codec](content[:99]) + CODECS[codec](content[99:])) == extract(content)


@pytest.mark.parametrize("codec", CODECS)
def test_a_compressed_file_cut_short_keeps_its_whole_packets(extract, codec):
    packets = [captures.udp(os.urandom(30_000)) for _ in range(80)]
    content = CODECS[codec](pcap(packets))
    with pytest.warns(trafficfsl.TrafficWarning, match="cut short"):
        (flow,) = extract(content[: len(content) * 9 // 10])
    assert 55 <= flow["packets_up"] <= 72  # bzip2 loses its last block of 900 kB


@pytest.mark.parametrize("content", [pcap(PACKETS), captures.pcapng(PACKETS)])
def test_a_file_cut_short_keeps_its_whole_packets(extract, content):
    with pytest.warns(trafficfsl.TrafficWarning, match="cut short"):
        (flow,) = extract(content[:-5])
    assert flow["packets_up"] + flow["packets_down"] == 7


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"these are notes", "not a capture"),
        (pcap(PACKETS) + struct.pack("<4I", 0, 0, 2**32 - 1, 2**32 - 1), "stated length"),
        (pcap(PACKETS, link_type=220), "link type 220"),
        (section() + packet_block(PACKETS[0], 0), "interface"),
        (captures.pcapng(PACKETS)[:-4] + b"\1\0\0\0", "lengths contradict"),
        (section() + interface() * 4097, "4096 interfaces"),
        (gzip.compress(pcap(PACKETS))[:-8] + bytes(8), "cannot be read to its end"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_its_cause(extract, content, cause):
    with pytest.raises(trafficfsl.TrafficError, match=f"capture.pcap .*{cause}"):
        extract(content)


def test_an_empty_capture_gives_the_full_schema(tmp_path, sample):
    (tmp_path / "empty.pcap").write_bytes(pcap([]))
    flows = trafficfsl.extract_flows(tmp_path)
    assert flows.is_empty() and flows.schema == sample.drop("number").schema


def test_scapy_packets_are_an_input():
    packets = [ether() / PACKETS[3], PACKETS[4]]
    packets[0].time = 1_700_000_000.25
    packets[1].time = 1_700_000_000.75
    (flow,) = trafficfsl.extract_flows(packets).to_dicts()
    assert (flow["sizes"], flow["duration"]) == ([100, 1000], 0.5)
