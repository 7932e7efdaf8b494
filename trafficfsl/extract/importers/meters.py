"""What the tables of flow meters have in common."""

import itertools
import re

import polars as pl

from trafficfsl.extract.flows.clients import IS_SERVICE_PORT
from trafficfsl.extract.importers.source import Piece

# What a column's name has for one end or direction, and its counterpart's for the other.
COUNTERPARTS = (
    ("^client_", "server_"),
    ("_up$", "_down"),
    ("^src2dst_", "dst2src_"),
    ("^src_", "dst_"),
    (r"(\b|(?<=_))SRC_", "DST_"),
    ("$", "_REV"),
)
ROLES = {"client_name", "client_fingerprint"}  # which meters take from the payload, not the order


def with_client_first(piece: Piece) -> Piece:
    """Turn round the flows that seem to start at the server.

    A meter's source is whoever sent first, which is the server if the start was missed. A flow
    that got no answer stays: it may go to a multicast or broadcast address, which is no client.
    """
    service_ports = IS_SERVICE_PORT.nonzero()[0].tolist()
    source_serves, destination_serves = (
        piece.column(name, pl.Int32()).is_in(service_ports)
        for name in ("client_port", "server_port")
    )
    is_answered = piece.column("packets_down", pl.Int64()) > 0
    is_reversed = (source_serves & ~destination_serves & is_answered).fill_null(False)
    if not is_reversed.any():
        return piece
    turned = {"directions": pl.col("directions") * -1}
    for one, (pattern, counterpart) in itertools.product(piece.frame.columns, COUNTERPARTS):
        other = re.sub(pattern, counterpart, one)
        if other != one and other in piece and one not in ROLES:
            turned[one] = pl.col(other)
            turned[other] = pl.col(one)
    return piece.with_columns(
        pl.when(is_reversed).then(mirror).otherwise(name).alias(name)
        for name, mirror in turned.items()
    )
