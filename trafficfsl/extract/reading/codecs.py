"""Decompresses a stream that starts like gzip, zstd, lz4, bzip2 or xz."""

import importlib
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

ReadInto = Callable[[Any], int]

GZIP_MAGIC = b"\x1f\x8b"
GZIP_FLAGS_AT = 3
GZIP_HAS_HEADER_CHECKSUM = 0x02
LONGEST_GZIP_HEADER = 1 << 17
ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
# Decompressor objects and not file objects: some of those drop what they had read before a cut.
CODECS: dict[bytes, tuple[str, Callable[[Any], Any]]] = {
    GZIP_MAGIC: ("isal.igzip_lib", lambda module: module.IgzipDecompressor(module.DECOMP_GZIP)),
    b"\x28\xb5\x2f\xfd": (ZSTD, lambda module: module.ZstdDecompressor()),
    b"\x50\x2a\x4d\x18": (ZSTD, lambda module: module.ZstdDecompressor()),  # as pzstd starts
    b"\x04\x22\x4d\x18": ("lz4.frame", lambda module: module.LZ4FrameDecompressor()),
    b"BZh": ("bz2", lambda module: module.BZ2Decompressor()),
    b"\xfd7zXZ\x00": ("lzma", lambda module: module.LZMADecompressor()),
}
MAGIC_BYTES = max(map(len, CODECS))
INPUT_BYTES = 1 << 20


def decompressing(start: bytes, read_raw: ReadInto) -> ReadInto:
    """Return a reader of the plain bytes, which raises `EOFError` if the stream is cut short."""
    magic = next((magic for magic in CODECS if start.startswith(magic)), None)
    if magic is None:
        return read_raw
    module = importlib.import_module(CODECS[magic][0])
    new_decompressor = CODECS[magic][1]
    room = np.empty(INPUT_BYTES, np.uint8).data
    decompressor = new_decompressor(module)
    has_started = False

    def read_into(buffer: Any) -> int:
        nonlocal decompressor, has_started
        while True:
            given: Any = b""
            is_new_member = decompressor.eof or not has_started
            has_started = True
            if decompressor.eof:  # another member may follow, perhaps after zeros
                given = (decompressor.unused_data or b"").lstrip(b"\0")
                while not given and (count := read_raw(room)):
                    given = bytes(room[:count]).lstrip(b"\0")
                if not given:
                    return 0
                decompressor = new_decompressor(module)
            elif decompressor.needs_input:
                given = room[: read_raw(room)]
            if is_new_member and magic == GZIP_MAGIC:
                given = _with_whole_gzip_header(bytes(given), read_raw, room)
            was_starved = decompressor.needs_input and not len(given)
            if plain := decompressor.decompress(given, len(buffer)):
                np.asarray(buffer)[: len(plain)] = np.frombuffer(plain, np.uint8)  # without the GIL
                return len(plain)
            if was_starved and not decompressor.eof:
                raise EOFError

    return read_into


def _with_whole_gzip_header(start: bytes, read_raw: ReadInto, room: Any) -> bytes:
    """ISA-L miscounts a header's own checksum if it is given the header in parts."""
    while len(start) < LONGEST_GZIP_HEADER:
        has_flags = len(start) > GZIP_FLAGS_AT
        if has_flags and not start[GZIP_FLAGS_AT] & GZIP_HAS_HEADER_CHECKSUM:
            break
        if not (count := read_raw(room)):
            break
        start += room[:count]
    return start
