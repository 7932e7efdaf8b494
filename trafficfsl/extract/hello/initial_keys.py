"""Opens a client's QUIC Initial packets, whose keys anyone can derive (RFC 9001, section 5)."""

from hashlib import sha256
from typing import NamedTuple

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from trafficfsl.extract.hello.quic import DRAFT, MVFST_VERSIONS, VERSION_1, VERSION_2


class Suite(NamedTuple):
    salt: bytes
    key_label: bytes
    iv_label: bytes
    mask_label: bytes


def _label(name: str, length: int) -> bytes:
    """Return the one block that HKDF-Expand-Label feeds to HMAC (RFC 8446, section 7.1)."""
    label = f"tls13 {name}".encode()
    return length.to_bytes(2) + bytes([len(label)]) + label + b"\x00\x01"


def _suite(salt: str, prefix: str = "quic") -> Suite:
    labels = (_label(f"{prefix} {name}", n) for name, n in (("key", 16), ("iv", 12), ("hp", 16)))
    return Suite(bytes.fromhex(salt), *labels)


SUITES = {
    version: suite
    for versions, suite in (
        ([VERSION_2], _suite("0dede3def700a6db819381be6e269dcbf9bd2ed9", "quicv2")),
        ([VERSION_1, DRAFT + 33, DRAFT + 34], _suite("38762cf7f55934b34d179ae6a4c80cadccbb7f0a")),
        (range(DRAFT + 29, DRAFT + 33), _suite("afbfec289993d24c9e9786f19c6111e04390a899")),
        (
            [*range(DRAFT + 23, DRAFT + 29), *MVFST_VERSIONS],
            _suite("c3eef712c72ebb5a11a7d2432bb46365bef9f502"),
        ),
    )
    for version in versions
}
CLIENT_LABEL = _label("client in", 32)
INNER_PAD, OUTER_PAD = (bytes(byte ^ pad for byte in range(256)) for pad in (0x36, 0x5C))
ECB = modes.ECB()


def _hmacs(key: bytes, *messages: bytes) -> list[bytes]:
    # `hmac.digest` hands over the GIL on each call, and then queues for it behind other threads.
    block = key.ljust(64, b"\0")
    inner, outer = block.translate(INNER_PAD), block.translate(OUTER_PAD)
    return [sha256(outer + sha256(inner + message).digest()).digest() for message in messages]


class InitialKeys:
    """The keys that follow from the connection ID to which a client first wrote."""

    def __init__(self, version: int, connection_id: bytes) -> None:
        salt, *labels = SUITES[version]
        (secret,) = _hmacs(_hmacs(salt, connection_id)[0], CLIENT_LABEL)
        key, iv, mask_key = _hmacs(secret, *labels)
        self._cipher, self._iv = AESGCM(key[:16]), int.from_bytes(iv[:12])
        self._masks = Cipher(algorithms.AES(mask_key[:16]), ECB).encryptor()

    def open(self, packet: bytes, number_at: int) -> bytes | None:
        """Return the packet's frames, or None if it is not protected with these keys."""
        mask = self._masks.update(packet[number_at + 4 : number_at + 20])
        first = packet[0] ^ mask[0] & 0x0F
        width = (first & 3) + 1
        body_at = number_at + width
        number = int.from_bytes(packet[number_at:body_at]) ^ int.from_bytes(mask[1 : 1 + width])
        header = bytes([first]) + packet[1:number_at] + number.to_bytes(width)
        try:
            return self._cipher.decrypt((self._iv ^ number).to_bytes(12), packet[body_at:], header)
        except InvalidTag:
            return None
