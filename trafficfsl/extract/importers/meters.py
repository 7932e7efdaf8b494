"""What the tables of flow meters have in common."""

import polars as pl

from trafficfsl.extract.flows.clients import IS_SERVICE_PORT
from trafficfsl.extract.importers.cells import converted
from trafficfsl.extract.importers.source import Piece

MIRRORED_COLUMNS = (
    ("client_ip", "server_ip"),
    ("client_port", "server_port"),
    ("client_mac", "server_mac"),
    ("packets_up", "packets_down"),
    ("payload_bytes_up", "payload_bytes_down"),
)


def with_client_first(piece: Piece) -> Piece:
    """Turn round the flows that seem to start at the server.

    A meter's source is whoever sent first, which is the server if the start was missed. A flow
    that got no answer stays: it may go to a multicast or broadcast address, which is no client.
    """
    frame = piece.frame
    if not {"client_port", "server_port", "packets_down"} <= {*frame.columns}:
        return piece
    service_ports = IS_SERVICE_PORT.nonzero()[0].tolist()
    source_serves, destination_serves = (
        converted(frame[name], pl.Int32(), piece.rows).is_in(service_ports)
        for name in ("client_port", "server_port")
    )
    is_answered = converted(frame["packets_down"], pl.Int64(), piece.rows) > 0
    is_reversed = (source_serves & ~destination_serves & is_answered).fill_null(False)
    if not is_reversed.any():
        return piece
    turned = {"directions": pl.col("directions") * -1}
    for one, other in MIRRORED_COLUMNS:
        if one in frame.columns and other in frame.columns:
            turned[one] = pl.col(other)
            turned[other] = pl.col(one)
    return piece.holding(
        frame.with_columns(
            pl.when(is_reversed).then(mirror).otherwise(name).alias(name)
            for name, mirror in turned.items()
        )
    )
