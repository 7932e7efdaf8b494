"""Numbers for the few texts that many packets repeat: the names of processes and of machines.

A record carries the number, which is the text's checksum unless another text has that one. So a
record that is saved needs only `TEXTS` saved with it.
"""

import zlib

NO_TEXT = 0
TEXTS: dict[int, str] = {NO_TEXT: ""}


def number_of(name: bytes) -> int:
    """Anyone may have chosen the bytes, so all but printable UTF-8 is escaped."""
    text = name.partition(b"\0")[0].decode(errors="backslashreplace").strip()
    if not text.isprintable():
        text = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
    number = zlib.crc32(text.encode()) >> 2
    while TEXTS.setdefault(number, text) != text:
        number += 1
    return number


def keep_latest(count: int) -> None:
    """Forget the older texts. A record that still has the number of one has no text."""
    for number in list(TEXTS)[1:-count]:
        TEXTS.pop(number, None)
