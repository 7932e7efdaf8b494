"""Text from outside, made safe to show."""

import re

# Control characters, the marks that reorder text, and bytes of a file name that are no text.
UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(value: object) -> str:
    """Spell out whatever a terminal or a page would obey."""
    return UNSAFE.sub(lambda match: ascii(match[0])[1:-1], str(value))


def cell(value: object) -> str:
    return "-" if value is None else f"{value:.3f}" if isinstance(value, float) else plain(value)
