"""The frames that a QUIC Initial packet may hold (RFC 9000, sections 17.2.2 and 19)."""

from enum import IntEnum

from trafficfsl.extract.wire import read_u8
from trafficfsl.kernels import Bytes, kernel, outlined_kernel
from trafficfsl.kernels.memory import read_i64_little


class FrameType(IntEnum):
    PADDING = 0
    PING = 1
    ACK = 2
    ACK_WITH_ECN = 3
    CRYPTO = 6
    CONNECTION_CLOSE = 0x1C


ACK_TYPES = (FrameType.ACK.value, FrameType.ACK_WITH_ECN.value)
FRAME_TYPES = tuple(kind.value for kind in FrameType)


@outlined_kernel
def read_varint(data: Bytes, at: int) -> tuple[int, int]:
    """Return a variable-length integer and its end, which is past the data if it is cut."""
    if at >= len(data):
        return 0, len(data) + 1
    end = at + (1 << (read_u8(data, at) >> 6))
    if end > len(data):
        return 0, len(data) + 1
    value = read_u8(data, at) & 0x3F
    for index in range(at + 1, end):
        value = value << 8 | read_u8(data, index)
    return min(value, 1 << 40), end


@kernel
def skip_varints(data: Bytes, at: int, count: int) -> int:
    for _ in range(min(count, len(data) + 1)):
        at = read_varint(data, at)[1]
    return at


@outlined_kernel
def end_of_frame(frames: Bytes, at: int) -> int:
    """Return where the frame at `at` ends, which is past the frames if it is none."""
    kind = read_u8(frames, at)
    at += 1
    if kind == FrameType.PADDING:
        while at + 8 <= len(frames) and read_i64_little(frames, at) == 0:
            at += 8
        return at
    if kind == FrameType.PING:
        return at
    if kind in ACK_TYPES:
        at = skip_varints(frames, at, 2)  # the largest number, and the delay
        ranges, at = read_varint(frames, at)
        ecn_counts = 3 if kind == FrameType.ACK_WITH_ECN else 0
        return skip_varints(frames, at, 1 + 2 * ranges + ecn_counts)
    if kind == FrameType.CRYPTO or kind == FrameType.CONNECTION_CLOSE:
        at = skip_varints(frames, at, 1 if kind == FrameType.CRYPTO else 2)
        length, at = read_varint(frames, at)
        return at + length
    return len(frames) + 1


@kernel
def are_frames(plaintext: Bytes) -> bool:
    at = 0
    while at < len(plaintext):
        at = end_of_frame(plaintext, at)
    return at == len(plaintext) > 0
