"""Keeps the open flows' names, each as a chain of small blocks."""

from enum import IntEnum

import numpy as np

from trafficfsl.extract.wire import copy_bytes, read_u8, write_byte, write_hex
from trafficfsl.kernels import Bytes, Record, kernel, outlined_kernel, widen

MAX_NAME_BYTES = 255
TEXT_BLOCK_BYTES = 40  # a JA4, or most names
TEXT_BLOCKS = 1 << 21
ESCAPE_BYTES = 4
NO_BLOCK = 0
SPACE = ord(" ")
DELETE = 0x7F
BACKSLASH = ord("\\")
LETTER_X = ord("x")


class Name(IntEnum):
    """In lower case, these are the flow table's columns."""

    SERVER_NAME = 0
    ALPN = 1
    JA4 = 2
    DNS_NAME = 3
    HTTP_HOST = 4
    DNS_QUERY = 5


NAME_COUNT = len(Name)
NAMES = np.dtype([("first_block", "u4", NAME_COUNT), ("length", "u1", NAME_COUNT)], align=True)
TEXTS = np.dtype(
    [
        ("used_blocks", "i8"),  # ever
        ("free_block", "i8"),
        ("next_block", "u4", TEXT_BLOCKS),
        ("content", "u1", TEXT_BLOCKS * TEXT_BLOCK_BYTES),
    ]
)


@outlined_kernel
def keep_name(texts: Record, names: Record, kind: int, value: Bytes) -> None:
    """Replace one of a flow's names. If no room is left, the flow goes without."""
    release_name(texts, names, kind)
    length = min(len(value), MAX_NAME_BYTES)
    previous = NO_BLOCK
    for at in range(0, length, TEXT_BLOCK_BYTES):
        block = _new_block(texts)
        if block == NO_BLOCK:
            release_name(texts, names, kind)
            return
        if previous == NO_BLOCK:
            names.first_block[kind] = block
        else:
            texts.next_block[previous] = block
        end = min(at + TEXT_BLOCK_BYTES, length)
        copy_bytes(value[at:end], texts.content[:], block * TEXT_BLOCK_BYTES)
        names.length[kind] = end
        previous = block


@kernel
def _new_block(texts: Record) -> int:
    block = widen(texts.free_block)
    if block != NO_BLOCK:
        texts.free_block = texts.next_block[block]
    elif texts.used_blocks < TEXT_BLOCKS - 1:
        texts.used_blocks += 1
        block = texts.used_blocks
    return block


@kernel
def release_name(texts: Record, names: Record, kind: int) -> None:
    block = widen(names.first_block[kind])
    for _ in range(0, widen(names.length[kind]), TEXT_BLOCK_BYTES):
        following = widen(texts.next_block[block])
        texts.next_block[block] = texts.free_block
        texts.free_block = block
        block = following
    names.length[kind] = 0


@kernel
def spell_name(texts: Record, names: Record, kind: int, text: Bytes, at: int) -> int:
    """Write bytes that anyone may have chosen, with all but printable ASCII as \\xNN."""
    block = widen(names.first_block[kind])
    length = widen(names.length[kind])
    for start in range(0, length, TEXT_BLOCK_BYTES):
        for index in range(min(TEXT_BLOCK_BYTES, length - start)):
            byte = read_u8(texts.content[:], block * TEXT_BLOCK_BYTES + index)
            if SPACE <= byte < DELETE and byte != BACKSLASH:
                at = write_byte(byte, text, at)
            else:
                at = write_byte(BACKSLASH, text, at)
                at = write_byte(LETTER_X, text, at)
                at = write_hex(byte, 2, text, at)
        block = widen(texts.next_block[block])
    return at
