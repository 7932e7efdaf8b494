"""Reads the host in an HTTP/1 request (RFC 9112, section 3.2)."""

import numpy as np

from trafficfsl.extract.layers.packet import leading
from trafficfsl.extract.names.state import SearchStage
from trafficfsl.extract.names.texts import MAX_NAME_BYTES, SPACE, Name, keep_name
from trafficfsl.extract.wire import lower_case, read_u8
from trafficfsl.kernels import Bytes, Record, kernel, outlined_kernel, widen
from trafficfsl.kernels.memory import read_u32

METHODS = (
    *("GET", "POST", "HEAD", "PUT", "DELETE", "OPTIONS", "CONNECT", "PATCH", "TRACE"),
    *("PROPFIND", "MKCOL", "COPY", "MOVE", "LOCK", "UNLOCK", "REPORT"),  # WebDAV
    *("SUBSCRIBE", "UNSUBSCRIBE", "NOTIFY"),  # UPnP
)
METHOD_STARTS = np.array([int.from_bytes(f"{name} "[:4].encode()) for name in METHODS], np.uint32)
HOST_FIELD = int.from_bytes(b"host")
PROXY_START = int.from_bytes(b"PROX")
LOWER_CASE_BITS = 0x20202020
NEWLINE = ord("\n")
CARRIAGE_RETURN = ord("\r")
COLON = ord(":")
CLOSING_BRACKET = ord("]")


@kernel
def is_method(first_four_bytes: int) -> bool:
    found = False
    for start in METHOD_STARTS:
        found |= start == first_four_bytes
    return found


@kernel
def may_start_request(lead: int) -> bool:
    return is_method(leading(lead, 4)) or leading(lead, 4) == PROXY_START


@outlined_kernel
def try_request(shared: Record, search: Record, request: Bytes, is_cut: bool) -> SearchStage:
    """Keep the request's host if its line is whole. A PROXY line may come first."""
    line_at = _after_line(request, 0)
    if len(request) >= 4 and read_u32(request, 0) == PROXY_START:
        if line_at + 4 <= len(request) and not is_method(read_u32(request, line_at)):
            return SearchStage.SEARCHING
        line_at = _after_line(request, line_at)
    while True:
        end = _after_line(request, line_at)
        if end > len(request):
            return SearchStage.SEARCHING if is_cut else SearchStage.COLLECTING_REQUEST
        line = request[line_at:end]
        if read_u8(line, 0) in (CARRIAGE_RETURN, NEWLINE):
            return SearchStage.SEARCHING
        is_host = len(line) > 5 and read_u32(line, 0) | LOWER_CASE_BITS == HOST_FIELD
        if is_host and read_u8(line, 4) == COLON:
            _keep_host(shared, search, line[5:])
            return SearchStage.SEARCHING
        line_at = end


@kernel
def _after_line(text: Bytes, at: int) -> int:
    """Return where the next line starts, which is past the text if this one does not end."""
    while at < len(text) and read_u8(text, at) != NEWLINE:
        at += 1
    return at + 1


@kernel
def _keep_host(shared: Record, search: Record, value: Bytes) -> None:
    """Keep it in lower case and without its port, as the other names are."""
    length = 0
    port_at = MAX_NAME_BYTES
    for index in range(min(len(value), MAX_NAME_BYTES)):
        byte = read_u8(value, index)
        if byte == COLON:
            port_at = length
        elif byte == CLOSING_BRACKET:  # the colons so far were an IPv6 address's
            port_at = MAX_NAME_BYTES
        if byte > SPACE:
            shared.name[length] = lower_case(byte)
            length += 1
    host = shared.name[: min(length, port_at)]
    keep_name(shared.texts, search.names, widen(Name.HTTP_HOST.value), host)
