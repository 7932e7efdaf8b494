"""Opens a client's QUIC Initial packets, whose keys anyone can derive (RFC 9001, section 5)."""

from enum import IntEnum

import numpy as np

from trafficfsl.extract.crypto import aes
from trafficfsl.extract.crypto.sha256 import HMAC_KEY, SHA256, authenticate, prepare_key
from trafficfsl.extract.wire import copy_bytes, read_u8
from trafficfsl.kernels import Array, Bytes, Record, kernel, outlined_kernel, widen
from trafficfsl.kernels.memory import read_u32

MAX_ID_BYTES = 20
SALT_BYTES = 20
SAMPLE_OFFSET = 4  # from the packet number to the bytes that header protection encrypts
FIRST_COUNTER = 2  # GCM keeps 1 for the tag


class Salt(IntEnum):
    DRAFT_22 = 0
    DRAFT_23 = 1
    DRAFT_29 = 2
    VERSION_1 = 3
    VERSION_2 = 4


SALTS = np.frombuffer(
    bytes.fromhex(
        "7fbcdb0e7c66bbe9193a96cd21519ebd7a02644a"
        "c3eef712c72ebb5a11a7d2432bb46365bef9f502"
        "afbfec289993d24c9e9786f19c6111e04390a899"
        "38762cf7f55934b34d179ae6a4c80cadccbb7f0a"
        "0dede3def700a6db819381be6e269dcbf9bd2ed9"
    ),
    np.uint8,
)


def _label(name: str, length: int) -> Array:
    """Return the one block that HKDF-Expand-Label feeds to HMAC (RFC 8446, section 7.1)."""
    label = f"tls13 {name}".encode()
    return np.frombuffer(length.to_bytes(2) + bytes([len(label)]) + label + b"\x00\x01", np.uint8)


CLIENT_LABEL = _label("client in", 32)
KEY_LABEL = _label("quic key", aes.KEY_BYTES)
IV_LABEL = _label("quic iv", aes.NONCE_BYTES)
MASK_LABEL = _label("quic hp", aes.KEY_BYTES)
KEY_LABEL_2 = _label("quicv2 key", aes.KEY_BYTES)
IV_LABEL_2 = _label("quicv2 iv", aes.NONCE_BYTES)
MASK_LABEL_2 = _label("quicv2 hp", aes.KEY_BYTES)

INITIAL_KEYS = np.dtype(
    [
        ("origin", "i8"),  # a hash of what these keys were derived from
        ("prepared_salt", "i8"),  # plus 1
        ("salt", HMAC_KEY),
        ("secret", HMAC_KEY),
        ("sha", SHA256),
        ("payload_cipher", aes.AES),
        ("header_cipher", aes.AES),
        ("iv", "u1", aes.NONCE_BYTES),
        ("nonce", "u1", aes.NONCE_BYTES),
    ],
    align=True,
)


@outlined_kernel
def derive(keys: Record, salt: int, connection_id: Bytes) -> None:
    """Derive the keys that follow from the connection ID to which a client first wrote."""
    sha = keys.sha
    if keys.prepared_salt != salt + 1:
        keys.prepared_salt = salt + 1
        prepare_key(SALTS[salt * SALT_BYTES : (salt + 1) * SALT_BYTES], keys.salt, sha)
    authenticate(keys.salt, connection_id, sha)
    prepare_key(sha.digest[:], keys.secret, sha)
    authenticate(keys.secret, CLIENT_LABEL, sha)
    prepare_key(sha.digest[:], keys.secret, sha)
    is_version_2 = salt == Salt.VERSION_2
    authenticate(keys.secret, KEY_LABEL_2 if is_version_2 else KEY_LABEL, sha)
    aes.expand_key(sha.digest[:], keys.payload_cipher)
    authenticate(keys.secret, IV_LABEL_2 if is_version_2 else IV_LABEL, sha)
    copy_bytes(sha.digest[: aes.NONCE_BYTES], keys.iv[:], 0)
    authenticate(keys.secret, MASK_LABEL_2 if is_version_2 else MASK_LABEL, sha)
    aes.expand_key(sha.digest[:], keys.header_cipher)


@kernel
def unmask_number(keys: Record, first_byte: int, protected: Bytes) -> tuple[int, int]:
    """Return the packet number that `protected` starts with, as it was sent, and its width."""
    sample = protected[SAMPLE_OFFSET:]
    aes.encrypt_block(keys.header_cipher, sample, read_u32(sample, aes.NONCE_BYTES))
    mask = keys.header_cipher.output[:]
    width = ((first_byte ^ read_u8(mask, 0)) & 3) + 1
    return (read_u32(protected, 0) ^ read_u32(mask, 1)) >> 32 - 8 * width, width


@outlined_kernel
def decrypt(keys: Record, number: int, ciphertext: Bytes, plaintext: Bytes) -> None:
    """The tag is not checked. That the plaintext is well-formed shows that the keys are right."""
    for index in range(aes.NONCE_BYTES):
        shift = 8 * (aes.NONCE_BYTES - 1 - index)
        keys.nonce[index] = widen(keys.iv[index]) ^ (number >> shift if shift < 64 else 0)
    aes.apply_counter_mode(keys.payload_cipher, keys.nonce[:], FIRST_COUNTER, ciphertext, plaintext)
