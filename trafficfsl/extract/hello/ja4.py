"""The JA4 fingerprint of a TLS client, as FoxIO's JA4 specification defines it."""

import functools
import hashlib

VERSIONS = {"0304": "13", "0303": "12", "0302": "11", "0301": "10", "0300": "s3", "0002": "s2"}
SERVER_NAME, ALPN = "0000", "0010"


@functools.lru_cache(maxsize=8192)  # there are few kinds of client, however many connections
def alpn_and_ja4(line: str) -> tuple[str, str]:
    """Finish the second line that `describe_hello` writes. What is unknown is empty."""
    alpn, makings = line.split("\t")
    if not makings:
        return alpn, ""
    transport, version, *lists = makings.split(" ")
    ciphers, extensions, algorithms = (text.split(",") if text else [] for text in lists)
    hashed = ",".join(code for code in extensions if code not in (SERVER_NAME, ALPN))
    if hashed and algorithms:
        hashed += "_" + ",".join(algorithms)
    return alpn, (
        f"{transport}{VERSIONS.get(version, '00')}{'d' if SERVER_NAME in extensions else 'i'}"
        f"{min(len(ciphers), 99):02}{min(len(extensions), 99):02}{_alpn_ends(alpn)}"
        f"_{_digest(','.join(sorted(ciphers)))}_{_digest(hashed)}"
    )


def _alpn_ends(alpn: str) -> str:
    value = alpn.encode().decode("unicode_escape").encode("latin-1")
    ends = value[:1] + value[-1:]
    if not ends:
        return "00"
    return ends.decode() if ends.isalnum() else ends.hex()[0] + ends.hex()[-1]


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12] if text else "0" * 12
