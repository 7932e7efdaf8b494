"""The memory of the search for names: a record for each flow, and one that all flows share."""

from enum import IntEnum

import numpy as np

from trafficfsl.extract.names.announcements import ANNOUNCEMENTS
from trafficfsl.extract.names.assembly import MAX_MESSAGE_BYTES, PIECES
from trafficfsl.extract.names.dns import ANSWERS
from trafficfsl.extract.names.initial_keys import INITIAL_KEYS, MAX_ID_BYTES
from trafficfsl.extract.names.ja4 import JA4_INPUTS
from trafficfsl.extract.names.texts import MAX_NAME_BYTES, NAMES, TEXTS

MAX_DATAGRAM_BYTES = 1 << 16


class SearchStage(IntEnum):
    SEARCHING = 0
    COLLECTING_HELLO = 1
    COLLECTING_REQUEST = 2
    FOUND_HELLO = 3


SEARCH = np.dtype(
    [
        ("names", NAMES),
        ("last_piece", "i8"),
        ("first_position", "u4"),  # the TCP sequence number at which the message starts
        ("first_handshake", "u4"),  # the stream of the flow's first QUIC handshake
        ("next_packet_number", "u4"),
        ("dns_position", "u4"),  # the TCP sequence number at which a DNS message starts
        ("client_name", "i4"),  # see `interning`
        ("dns_sender", "u1"),  # the side that has not finished that message, plus 1
        ("announcements", "u1"),  # that have been parsed for `client_name`
        ("stage", "u1"),
        ("sender", "u1"),  # the side that the message comes from
        ("piece_count", "u1"),
        ("initials_tried", "u1"),
        ("id_length", "u1"),
        ("connection_id", "u1", MAX_ID_BYTES),  # the one that keys the QUIC Initials
    ],
    align=True,
)
SHARED = np.dtype(
    [
        ("name", "u1", MAX_NAME_BYTES + 1),
        ("ja4_inputs", JA4_INPUTS),
        ("keys", INITIAL_KEYS),
        ("plaintext", "u1", MAX_DATAGRAM_BYTES),
        ("datagram", "u1", MAX_MESSAGE_BYTES),  # put together from IP fragments
        ("announcements", ANNOUNCEMENTS),
        ("answers", ANSWERS),
        ("texts", TEXTS),
        ("pieces", PIECES),
    ],
    align=True,
)
