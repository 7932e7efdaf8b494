"""Reads CESNET's per-packet information: its data sets, DataZoo's frames, and ipfixprobe's CSV.

Sizes are transport payloads, and directions 1 and -1, in all of them. Times differ: the data sets
have gaps in milliseconds, and ipfixprobe has each packet's time of day.
"""

import re
from collections.abc import Iterator

import numpy as np
import polars as pl

from trafficfsl.errors import TrafficError
from trafficfsl.extract.importers.cells import (
    converted,
    number_lists,
    with_numbered_columns_joined,
    with_values,
    words_in,
)
from trafficfsl.extract.importers.cleaning import without_first
from trafficfsl.extract.importers.meters import with_client_first
from trafficfsl.extract.importers.source import DataSet, Piece
from trafficfsl.extract.importers.tables import table_pieces

LEAST_PACKETS = 30  # ipfixprobe's PSTATS_MAXELEMCOUNT
MATRIX = "PPI"
MATRIX_ROWS = ("gaps", "directions", "sizes")  # a fourth, of TCP's push flags, is not read
SPLIT_MATRIX = {"PPI_IPT": "gaps", "PPI_DIRECTIONS": "directions", "PPI_SIZES": "sizes"}
FLATTENED_MATRIX = {"IPT": "gaps", "DIR": "directions", "SIZE": "sizes"}  # IPT_1, IPT_2, ...
PACKET_TIMES = "PPI_PKT_TIMES"
# BYTES and BYTES_REV count headers too, so they keep their own names.
SAME_MEANING = {
    "PPI_PKT_LENGTHS": "sizes",
    "PPI_PKT_DIRECTIONS": "directions",
    "APP": "label",
    "SRC_IP": "client_ip",
    "DST_IP": "server_ip",
    "SRC_PORT": "client_port",
    "DST_PORT": "server_port",
    "SRC_MAC": "client_mac",
    "DST_MAC": "server_mac",
    "PACKETS": "packets_up",
    "PACKETS_REV": "packets_down",
    "TIME_FIRST": "start_time",
    "TLS_SNI": "server_name",
}
# As in "uint16* PPI_PKT_LENGTHS" or "time TIME_FIRST"; but "Time first" is a whole heading.
UNIREC_TYPE = re.compile(
    r"^(u?int\d+|float|double|char|string|bytes|ipaddr|macaddr|time(?!\ (first|last)))\*? ", re.I
)
# ipfixprobe takes off only TCP's and UDP's headers. These are ICMP, ESP, ICMPv6, SCTP and UDP-Lite.
COUNTED_HEADER_BYTES = {1: 8, 50: 8, 58: 8, 132: 12, 136: 8}
TIME = pl.Datetime("us", "UTC")


def read(data_set: DataSet) -> Iterator[Piece]:
    known = (MATRIX, *SPLIT_MATRIX, PACKET_TIMES, *SAME_MEANING, "TIME_LAST", "QUIC_SNI")
    for piece in table_pieces(data_set, known, lambda heading: UNIREC_TYPE.sub("", heading)):
        piece = piece.renamed(SAME_MEANING | SPLIT_MATRIX)
        piece = _from_ipfixprobe(piece) if PACKET_TIMES in piece else _from_data_set(piece)
        piece.lists("directions")  # refuses what cannot be turned round
        piece = _with_server_name(_with_times(piece))
        yield with_client_first(piece).named_after_file()


def _from_ipfixprobe(piece: Piece) -> Piece:
    piece = piece.with_number_lists()
    piece.require_columns("sizes", "directions", advice="Export all of the pstats plugin's fields.")
    sizes = piece.lists("sizes")
    lengths = sizes.lengths
    times = words_in(piece.frame[PACKET_TIMES])
    if times.dtype == pl.List(pl.String):
        parsed = pl.element().str.to_datetime("%Y-%m-%dT%H:%M:%S%.f", time_unit="us", strict=False)
        times = times.list.eval(parsed)
    if not (isinstance(times.dtype, pl.List) and times.dtype.inner in (pl.Datetime, pl.Null)):
        raise piece.rows.error(0, f"{PACKET_TIMES} must be a list of times, not {times.dtype}")
    microseconds = times.cast(pl.List(pl.Datetime("us"))).cast(pl.List(pl.Int64))
    stamps = piece.with_columns(gaps=microseconds).lists("gaps")._replace(name=PACKET_TIMES)
    piece.rows.require(stamps.is_given, f"{PACKET_TIMES} is missing")
    stamps.require(np.isfinite(stamps.values), "times such as 2024-03-01T14:30:00.25", piece.rows)
    gaps = without_first(np.diff(stamps.values, prepend=0), lengths) / 1e6
    protocols = piece.column("protocol", pl.Int32())
    headers = protocols.replace_strict(COUNTED_HEADER_BYTES, default=0).to_numpy()
    payloads = sizes.values - np.minimum(np.repeat(headers, lengths), sizes.values.clip(min=0))
    series = with_values("gaps", gaps, lengths), with_values("sizes", payloads, lengths)
    return piece.with_columns(series).without(PACKET_TIMES, "PPI_PKT_FLAGS")


def _from_data_set(piece: Piece) -> Piece:
    frame = piece.frame
    if MATRIX in frame.columns:
        frame = frame.with_columns(_matrix_rows(frame[MATRIX], piece)).drop(MATRIX)
    frame = with_numbered_columns_joined(frame, FLATTENED_MATRIX)
    if not {*MATRIX_ROWS} <= {*frame.columns}:
        raise TrafficError(
            f"{piece.rows.source} has neither CESNET's column {MATRIX} nor ipfixprobe's "
            f"{PACKET_TIMES}. Run ipfixprobe with `-p pstats`, and its logger with `-t`."
        )
    piece = piece.holding(frame).with_number_lists()
    piece.lists("gaps")  # refuses what cannot be divided
    return piece.with_columns(pl.col("gaps").cast(pl.List(pl.Float64)) / 1000)


def _matrix_rows(matrix: pl.Series, piece: Piece) -> Iterator[pl.Series]:
    if matrix.dtype == pl.String:
        matrix = matrix.str.strip_chars_end("] ").str.split("]")
    elif isinstance(matrix.dtype, pl.Array):
        matrix = matrix.arr.to_list()
    form = f"{MATRIX} must be [[inter-packet times], [directions], [sizes]]"
    if matrix.dtype != pl.List:
        raise piece.rows.error(0, form)
    piece.rows.require((matrix.list.len() >= len(MATRIX_ROWS)).fill_null(False).to_numpy(), form)
    for position, name in enumerate(MATRIX_ROWS):
        yield number_lists(matrix.list.get(position)).alias(name)


def _with_times(piece: Piece) -> Piece:
    frame = piece.frame
    for name in (name for name in ("start_time", "TIME_LAST") if name in frame.columns):
        times = frame[name]
        if times.dtype == pl.String:  # the data sets' own description has 14-30-00 for 14:30:00
            times = times.str.replace(r"T(\d\d)-(\d\d)-", "T$1:$2:")
        frame = frame.with_columns(converted(times, TIME, piece.rows))
    if {"start_time", "TIME_LAST"} <= {*frame.columns} and "duration" not in frame.columns:
        microseconds = (pl.col("TIME_LAST") - pl.col("start_time")).dt.total_microseconds()
        frame = frame.with_columns(duration=microseconds.clip(0) / 1e6)
    return piece.holding(frame)


def _with_server_name(piece: Piece) -> Piece:
    """With both of its plugins, ipfixprobe has a column for TLS and another for QUIC."""
    names = (piece.column(name, pl.String()) for name in ("server_name", "QUIC_SNI"))
    return piece.with_columns(server_name=pl.coalesce(names)).without("QUIC_SNI")
