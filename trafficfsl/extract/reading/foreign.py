"""Knows the files that hold captures but cannot be read, so that none is passed over in silence."""

import re
from collections.abc import Callable
from typing import NamedTuple

from trafficfsl.extract.reading.sources import COMPRESSION_SUFFIX
from trafficfsl.storage import CAPTURE_START

LOOKED_AT_BYTES = 512
UNPACK = "Unpack it, or move it out of the inputs"
CONVERT = "Convert it with Wireshark's `editcap -F pcapng IN OUT.pcapng`"
# Zip files that are documents or programs, and often lie beside captures.
NO_ARCHIVES = re.compile(
    r"(?i)\.(xls[xmb]|doc[xm]|ppt[xm]|vsdx|od[stpg]|numbers|pages|key|epub"
    r"|x?apks?|ipa|jar|whl|npz|pth?)$"
)


class Foreign(NamedTuple):
    what: str
    remedy: str
    start: bytes | None = None  # a regular expression
    suffix: str | None = None  # likewise, where the first bytes do not tell


KINDS = (
    Foreign("a zip archive", UNPACK, rb"PK(\x03\x04|\x07\x08)"),
    Foreign("a tar archive", UNPACK, rb".{257}ustar", "tar|tgz"),
    Foreign("a 7-Zip archive", UNPACK, rb"7z\xbc\xaf\x27\x1c"),
    Foreign("a RAR archive", UNPACK, rb"Rar!\x1a\x07"),
    Foreign("a cabinet archive", UNPACK, rb"MSCF\0\0\0\0"),
    Foreign("a cpio archive", UNPACK, rb"07070[127][0-9A-Fa-f]{70}"),
    Foreign("compressed twice", UNPACK, rb"\x1f\x8b\x08|\x28\xb5\x2f\xfd|BZh[1-9]1AY|\xfd7zXZ\0"),
    Foreign(
        "compressed in a way that is not read",
        UNPACK,
        rb"\x1f\x9d|LZIP\x01|\x89LZO\0|\xff\x06\0\0sNaPpY|\x02\x21\x4c\x18",
        r"(pcapng|pcap|cap)\d*\.(br|lzma|snappy)",
    ),
    Foreign("a snoop capture", CONVERT, rb"snoop\0\0\0"),
    Foreign("a Network Monitor capture", CONVERT, rb"(GMBU|RTSS).[\x01\x02]"),
    Foreign("a NetXRay or Sniffer capture", CONVERT, rb"XCP\0|VL\0\0|TRSNIFF data"),
    Foreign("an OmniPeek capture", CONVERT, rb"\x7fver", "pkt|apc|wpz"),
    Foreign("an Observer capture", CONVERT, rb"ObserverPktBuffer"),
    Foreign("an AIX iptrace capture", CONVERT, rb"iptrace [12]\.0"),
    Foreign("an HP-UX nettl capture", CONVERT, rb"TR\0\x64\0\0\0\0\0\0\0\x80"),
    Foreign("a Capsa capture", CONVERT, rb"cpse"),
    Foreign("a 5View capture", CONVERT, suffix="5vw"),
    Foreign("a CommView capture", CONVERT, suffix="ncfx?"),
    Foreign("an Endace ERF capture", CONVERT, suffix=r"erf\d*"),
    Foreign("a Windows trace", "Convert it with `pktmon etl2pcap` or etl2pcapng", suffix="etl"),
)


def advice(name: str, peek: Callable[[int], bytes]) -> str | None:
    """Say what a foreign file is and what to do with it. Any other gives None.

    `peek` returns the first bytes after decompression.
    """
    # Four bytes first, since a pipe may have little more.
    if re.match(CAPTURE_START, peek(4)) or NO_ARCHIVES.search(name):
        return None
    start = peek(LOOKED_AT_BYTES)
    for kind in KINDS if start else ():
        starts_so = kind.start and re.match(kind.start, start, re.DOTALL)
        is_named_so = kind.suffix and re.search(
            rf"(?i)\.({kind.suffix}){COMPRESSION_SUFFIX}$", name
        )
        if starts_so or is_named_so:
            return f"it is {kind.what}. {kind.remedy}"
    return None
