"""Reads the CSV or the frame of NFStream 6, made with `splt_analysis`."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from trafficfsl.errors import TrafficError
from trafficfsl.extract.importers.cells import with_values
from trafficfsl.extract.importers.meters import with_client_first
from trafficfsl.extract.importers.source import DataSet, Piece
from trafficfsl.extract.importers.tables import table_pieces
from trafficfsl.extract.layers.numbers import Protocol
from trafficfsl.extract.names.dns import DNS_PORTS
from trafficfsl.features.summary import TCP, UDP

LEAST_PACKETS = 1  # each series is padded to the length that the user chose
LISTS = {"splt_ps": "sizes", "splt_direction": "directions", "splt_piat_ms": "gaps"}
MILLISECONDS = {
    "bidirectional_first_seen_ms": "start_time",
    "bidirectional_duration_ms": "duration",
}
SAME_MEANING = {
    "src_ip": "client_ip",
    "dst_ip": "server_ip",
    "src_port": "client_port",
    "dst_port": "server_port",
    "src_mac": "client_mac",
    "dst_mac": "server_mac",
    "src2dst_packets": "packets_up",
    "dst2src_packets": "packets_down",
    "src2dst_bytes": "payload_bytes_up",
    "dst2src_bytes": "payload_bytes_down",
    "tunnel_id": "tunnel_kind",  # GTP, CAPWAP or TZSP, by number
}
JA4 = r"^([tqd]\w{9}_[0-9a-f]{12}_[0-9a-f]{12})$"  # before 6.6 the fingerprint was JA3
PADDING = -1
FROM_SOURCE = 0
FROM_DESTINATION = 1
TCP_HEADER_BYTES = 20
UDP_HEADER_BYTES = 8  # and ICMP's
AROUND_DNS_NAME = (18, 29)  # the other bytes of a query, without and with an empty EDNS record
NTP_BYTES = 48
NAME = "requested_server_name"  # whatever the protocol calls a host
OTHERS = ("vlan_id", "client_fingerprint", "application_name", NAME)
KNOWN = (*LISTS, *MILLISECONDS, *SAME_MEANING, *OTHERS)
SETTINGS = "NFStreamer(..., splt_analysis=128, accounting_mode=3)"


def read(data_set: DataSet) -> Iterator[Piece]:
    for piece in table_pieces(data_set, KNOWN):
        piece.require_columns(*LISTS, "protocol", advice=f"Make it with {SETTINGS}.")
        piece = piece.renamed(LISTS | SAME_MEANING).with_number_lists()
        if piece.rows.before == 0 and not data_set.payload_sizes:
            _check_sizes_are_payloads(piece)
        piece = piece.with_columns(*_series(piece), *_other_columns(piece))
        piece = piece.without(*MILLISECONDS, "vlan_id")
        yield _with_names(with_client_first(piece)).named_after_file()


def _check_sizes_are_payloads(piece: Piece) -> None:
    """The file does not say what its sizes count, but a small packet or a well-known one shows it.

    Headers cannot be taken off afterwards: TCP's options and Ethernet's padding are not recorded.
    """
    sizes = piece.lists("sizes")
    protocols, ports, name_lengths = (
        np.repeat(column.fill_null(0).to_numpy(), sizes.lengths)
        for column in (
            piece.column("protocol", pl.Int32()),
            piece.column("server_port", pl.Int32()),
            piece.column(NAME, pl.String()).str.len_bytes(),
        )
    )
    header_bytes = np.select(
        [protocols == TCP, np.isin(protocols, (UDP, Protocol.ICMP, Protocol.ICMPV6))],
        [TCP_HEADER_BYTES, UDP_HEADER_BYTES],
    )
    is_small = (sizes.values != PADDING) & (sizes.values < header_bytes)
    is_query = (
        (ports == 53) & (name_lengths > 0) & np.isin(sizes.values - name_lengths, AROUND_DNS_NAME)
    )
    is_ntp = (ports == 123) & (sizes.values == NTP_BYTES)
    if not (is_small | ((protocols == UDP) & (is_query | is_ntp))).any():
        raise TrafficError(
            f"The sizes in {piece.rows.source} seem to include headers, as NFStream's do by "
            f"default, and models read payload sizes. Make it with {SETTINGS}; "
            "if you did, add --payload-sizes."
        )


def _with_names(piece: Piece) -> Piece:
    """Put the one name that NFStream gives into the column where `extract` would have it."""
    name = piece.column(NAME, pl.String())
    port = piece.column("server_port", pl.Int32())
    application = piece.column("application_name", pl.String())
    is_dns = port.is_in(DNS_PORTS)
    is_dhcp = (port == 67) & (piece.column("client_port", pl.Int32()) == 68)
    is_http = application.str.contains(r"^HTTP(\.|$|_)").fill_null(port == 80)
    has_hello = application.str.contains("TLS|QUIC").fill_null(~(is_dns | is_dhcp | is_http))
    has_hello |= piece.column("ja4", pl.String()).is_not_null()
    kinds = {
        "server_name": has_hello,
        "dns_query": is_dns,
        "client_name": is_dhcp,
        "http_host": is_http,
    }
    absent = [column for column in kinds if column not in piece]
    return piece.with_columns(pl.when(kinds[column]).then(name).alias(column) for column in absent)


def _series(piece: Piece) -> Iterator[pl.Series]:
    sizes, ways, gaps = map(piece.lists, LISTS.values())
    piece.rows.require(gaps.is_given, "splt_piat_ms is missing")
    is_known = np.isin(ways.values, (FROM_SOURCE, FROM_DESTINATION, PADDING))
    ways.require(is_known, "NFStream's 0, 1 and -1", piece.rows)
    is_packet = ways.values != PADDING
    directions = np.where(ways.values == FROM_SOURCE, 1, -1)
    yield with_values("sizes", sizes.values * is_packet, sizes.lengths)
    yield with_values("directions", directions * is_packet, sizes.lengths)
    yield with_values("gaps", gaps.values * is_packet / 1000, sizes.lengths)


def _other_columns(piece: Piece) -> Iterator[pl.Series]:
    for name, meaning in MILLISECONDS.items():
        if name in piece:
            yield (piece.column(name, pl.Float64()) / 1000).alias(meaning)
    if "vlan_id" in piece:
        yield piece.column("vlan_id", pl.Int32()).replace(0, None).alias("vlan")
    if "client_fingerprint" in piece:
        yield piece.column("client_fingerprint", pl.String()).str.extract(JA4).alias("ja4")
