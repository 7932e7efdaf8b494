"""The columns of the flow table."""

import pyarrow as pa

VIEW_WIDTH = 32
VIEWS = ("flow", "temporal", "statistical", "protocol")
VIEW_COLUMNS = tuple(f"{view}_view" for view in VIEWS)
FEATURE_NAMES_KEY = "trafficfsl.features"
FRAME_COUNTS_KEY = "trafficfsl.frames"


def _list_of(element: pa.DataType, size: int = -1) -> pa.DataType:
    return pa.list_(pa.field("element", element, nullable=False), size)


SCHEMA = pa.schema(
    [
        ("capture", pa.string()),
        ("label", pa.string()),
        ("client_ip", pa.string()),
        ("server_ip", pa.string()),
        ("client_port", pa.int32()),
        ("server_port", pa.int32()),
        ("protocol", pa.int32()),
        ("start_time", pa.timestamp("us", "UTC")),
        ("duration", pa.float64()),
        ("end_reason", pa.string()),
        ("packets_up", pa.int64()),
        ("packets_down", pa.int64()),
        ("payload_bytes_up", pa.int64()),
        ("payload_bytes_down", pa.int64()),
        ("server_name", pa.string()),
        ("alpn", pa.string()),
        ("ja4", pa.string()),
        ("dns_name", pa.string()),
        ("http_host", pa.string()),
        ("community_id", pa.string()),
        ("client_mac", pa.string()),
        ("server_mac", pa.string()),
        ("vlan", pa.int32()),
        ("tunnel_id", pa.int64()),
        ("dns_query", pa.string()),
        ("client_name", pa.string()),
        ("process", pa.string()),
        *(pa.field(name, _list_of(pa.float32(), VIEW_WIDTH), False) for name in VIEW_COLUMNS),
        ("sizes", _list_of(pa.int32())),
        ("directions", _list_of(pa.int8())),
        ("gaps", _list_of(pa.float32())),
        ("tcp_windows", _list_of(pa.int32())),
        ("tcp_flags", _list_of(pa.uint8())),
        ("settings", pa.dictionary(pa.int32(), pa.string())),
    ]
)

ADDED_IN_FORMAT = {
    2: ("dns_name", "http_host", "community_id", "client_mac", "server_mac", "vlan"),
    3: ("tunnel_id", "dns_query", "client_name", "process"),
}

# What tells a reader which flow a prediction is about.
IDENTIFYING_COLUMNS = (
    "capture",
    "label",
    "client_ip",
    "server_ip",
    "client_port",
    "server_port",
    "protocol",
    "start_time",
    "server_name",
)
