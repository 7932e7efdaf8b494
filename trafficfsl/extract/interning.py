"""Numbers for the few texts that many packets repeat: the names of processes and of machines.

A record carries the number. It means the same in every thread, and nothing in another process.
"""

import threading

NO_TEXT = 0

_texts: list[str | None] = [None]
_numbers = {"": NO_TEXT}
_adding = threading.Lock()


def number_of(name: bytes) -> int:
    """Anyone may have chosen the bytes, so all but printable UTF-8 is escaped."""
    text = name.partition(b"\0")[0].decode(errors="backslashreplace").strip()
    text = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
    with _adding:
        if text not in _numbers:
            _numbers[text] = len(_texts)
            _texts.append(text)
        return _numbers[text]


def text_of(number: int) -> str | None:
    return _texts[number]
