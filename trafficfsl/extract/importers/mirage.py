"""Reads MIRAGE-2019: its archive, a folder of its JSON files, or one of them."""

import json
import math
import os
import re
import tarfile
from collections.abc import Iterator
from typing import Any

import polars as pl

from trafficfsl.errors import TrafficError
from trafficfsl.extract.importers.source import DataSet, Piece
from trafficfsl.extract.importers.tables import files_below
from trafficfsl.storage import Location
from trafficfsl.table.series_rules import Rows

LEAST_PACKETS = 32  # a flow has no more in the release, empty ones included
DIRECTIONS = {0: 1, 1: -1}  # 0 is from the source in the flow's key
COLUMNS = {
    **dict.fromkeys(("sizes", "directions", "gaps", "tcp_windows"), pl.List(pl.Float64)),
    **dict.fromkeys(("capture", "label", "client_ip", "server_ip", "labelling"), pl.String()),
    **dict.fromkeys(("client_port", "server_port", "protocol"), pl.Int32()),
    **dict.fromkeys(("start_time", "duration"), pl.Float64()),
    **dict.fromkeys(
        ("packets_up", "packets_down", "payload_bytes_up", "payload_bytes_down"), pl.Int64()
    ),
}


def read(data_set: DataSet) -> Iterator[Piece]:
    for name, content in _json_files(data_set.location):
        key = "the start"
        try:
            flows = []
            for key, flow in json.loads(content).items():
                flows.append(_row(name, key, flow))
            frame = pl.DataFrame(flows, COLUMNS, strict=False)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise TrafficError(f"{name} is not in MIRAGE's form at {key}: {error!r}.") from None
        if flows:
            yield Piece(frame, Rows(name))


def _json_files(location: Location) -> Iterator[tuple[str, bytes]]:
    if location.is_folder() or location.path.endswith(".json"):
        for name, file in files_below(location, re.compile(r"\.json$")):
            yield name, file.read()
        return
    try:
        with location.open() as file, tarfile.open(fileobj=file, mode="r:*") as archive:
            for member in archive:
                if member.isfile() and _is_data(member.name):
                    content = archive.extractfile(member)
                    yield member.name.removeprefix("./"), content.read() if content else b""
    except (tarfile.TarError, EOFError):
        raise TrafficError(f"{location} is no whole tar archive, folder or .json file.") from None


def _is_data(name: str) -> bool:
    return name.endswith(".json") and not os.path.basename(name).startswith(".")


def _row(name: str, key: str, flow: dict[str, Any]) -> dict[str, Any]:
    client, client_port, server, server_port, protocol = key.split(",")
    packets = flow["packet_data"]
    about = flow["flow_metadata"]
    started = re.match(r"\d{10}(?=_)", os.path.basename(name))
    return {
        "sizes": packets["L4_payload_bytes"],
        "directions": [DIRECTIONS[direction] for direction in packets["packet_dir"]],
        "gaps": _without_nan(packets["iat"]),
        "tcp_windows": _without_nan(packets["TCP_win_size"]),
        "capture": name,
        "label": about["BF_label"],  # not the file's app: a phone has background traffic too
        "labelling": about.get("BF_labeling_type"),
        "client_ip": client,
        "server_ip": server,
        "client_port": int(client_port),
        "server_port": int(server_port),
        "protocol": int(protocol),
        "start_time": started and int(started[0]),  # of the capture; a flow's own is not given
        "duration": about.get("BF_duration"),
        "packets_up": about.get("UF_num_packets"),
        "packets_down": about.get("DF_num_packets"),
        "payload_bytes_up": about.get("UF_L4_payload_bytes"),
        "payload_bytes_down": about.get("DF_L4_payload_bytes"),
    }


def _without_nan(values: list[float | None]) -> list[float]:
    return [0 if value is None or math.isnan(value) else value for value in values]
