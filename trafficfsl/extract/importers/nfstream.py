"""Reads the CSV or the frame of NFStream 6, made with `splt_analysis`."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from trafficfsl.errors import TrafficError
from trafficfsl.extract.importers.cells import converted, with_values
from trafficfsl.extract.importers.cleaning import with_number_lists
from trafficfsl.extract.importers.meters import with_client_first
from trafficfsl.extract.importers.source import DataSet, Piece
from trafficfsl.extract.importers.tables import table_pieces
from trafficfsl.features.summary import TCP
from trafficfsl.table.checking import lists_in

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
    "requested_server_name": "server_name",
}
JA4 = r"^([tqd]\w{9}_[0-9a-f]{12}_[0-9a-f]{12})$"  # before 6.6 the fingerprint was JA3
PADDING = -1
FROM_SOURCE = 0
FROM_DESTINATION = 1
TCP_HEADER_BYTES = 20
ETHERNET_IP_UDP_HEADER_BYTES = 42
SETTINGS = "NFStreamer(..., splt_analysis=128, accounting_mode=3)"


def read(data_set: DataSet) -> Iterator[Piece]:
    known = (*LISTS, *MILLISECONDS, *SAME_MEANING, "vlan_id", "client_fingerprint")
    for piece in table_pieces(data_set, known):
        piece.require_columns(*LISTS, "protocol", advice=f"Make it with {SETTINGS}.")
        piece = with_number_lists(piece.renamed(LISTS | SAME_MEANING))
        if piece.rows.before == 0 and not data_set.payload_sizes:
            _check_sizes_are_payloads(piece)
        frame = piece.frame.with_columns(*_series(piece), *_other_columns(piece))
        piece = piece.holding(frame.drop(*MILLISECONDS, "vlan_id", strict=False))
        yield with_client_first(piece).named_after_file()


def _check_sizes_are_payloads(piece: Piece) -> None:
    """The file does not say what its sizes count. A packet smaller than its headers shows it.

    Headers cannot be taken off afterwards: TCP's options and Ethernet's padding are not recorded.
    """
    sizes = lists_in(piece.frame, "sizes", piece.rows)
    protocols = converted(piece.frame["protocol"], pl.Int32(), piece.rows).to_numpy()
    is_tcp = np.repeat(protocols == TCP, sizes.lengths)
    is_packet = sizes.values != PADDING
    if is_tcp.any():
        is_too_small = is_tcp & (sizes.values < TCP_HEADER_BYTES)
    else:
        is_too_small = sizes.values < ETHERNET_IP_UDP_HEADER_BYTES
    if not (is_packet & is_too_small).any():
        raise TrafficError(
            f"The sizes in {piece.rows.source} seem to include headers, as NFStream's do by "
            f"default, and models read payload sizes. Make it with {SETTINGS}; "
            "if you did, add --payload-sizes."
        )


def _series(piece: Piece) -> Iterator[pl.Series]:
    sizes, ways, gaps = (lists_in(piece.frame, name, piece.rows) for name in LISTS.values())
    piece.rows.require(gaps.is_given, "splt_piat_ms is missing")
    is_known = np.isin(ways.values, (FROM_SOURCE, FROM_DESTINATION, PADDING))
    ways.require(is_known, "NFStream's 0, 1 and -1", piece.rows)
    is_packet = ways.values != PADDING
    directions = np.where(ways.values == FROM_SOURCE, 1, -1)
    yield with_values("sizes", sizes.values * is_packet, sizes.lengths)
    yield with_values("directions", directions * is_packet, sizes.lengths)
    yield with_values("gaps", gaps.values * is_packet / 1000, sizes.lengths)


def _other_columns(piece: Piece) -> Iterator[pl.Series]:
    frame = piece.frame
    for name, meaning in MILLISECONDS.items():
        if name in frame.columns:
            yield (converted(frame[name], pl.Float64(), piece.rows) / 1000).alias(meaning)
    if "vlan_id" in frame.columns:
        yield converted(frame["vlan_id"], pl.Int32(), piece.rows).replace(0, None).alias("vlan")
    if "client_fingerprint" in frame.columns:
        yield (
            converted(frame["client_fingerprint"], pl.String(), piece.rows)
            .str.extract(JA4)
            .alias("ja4")
        )
