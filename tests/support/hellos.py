"""ClientHellos, and QUIC Initial packets that aioquic protects."""

import struct

from aioquic.quic import crypto

# The example in the JA4 specification.
CIPHERS = "1301,1302,1303,c02b,c02f,c02c,c030,cca9,cca8,c013,c014,009c,009d,002f,0035"
EXTENSIONS = "001b,0000,0033,0010,4469,0017,002d,000d,0005,0023,0012,002b,ff01,000b,000a,0015"
ALGORITHMS = "0403,0804,0401,0503,0805,0501,0806,0601"
JA4 = "t13d1516h2_8daaf6152771_e5627efa2ab1"
NAME = b"www.example.com"


def vector(content, length_bytes=2):
    return len(content).to_bytes(length_bytes) + content


def codes(text):
    return bytes.fromhex(text.replace(",", ""))


def client_hello(
    name=NAME, alpn=b"h2", ciphers=CIPHERS, extensions=EXTENSIONS, algorithms=ALGORITHMS
):
    contents = {
        "0000": vector(b"\0" + vector(name)),
        "0010": vector(vector(alpn, 1) + vector(b"http/1.1", 1)),
        "000d": vector(codes(algorithms)),
        "002b": vector(codes("7a7a,0304,0303"), 1),
        "001b": bytes(1500),  # so that the name comes late, as after a post-quantum key
    }
    listed = (
        codes(kind) + vector(contents.get(kind, b""))
        for kind in f"2a2a,{extensions}".split(",")
        if kind
    )
    body = b"\3\3" + bytes(32) + vector(bytes(32), 1) + vector(codes(f"1a1a,{ciphers}")) + b"\1\0"
    return b"\1" + vector(body + vector(b"".join(listed)), 3)


def record(content):
    return b"\x16\3\1" + vector(content)


def dtls_records(hello, fragment_bytes=10_000):
    """Turn a TLS hello into DTLS 1.2's, with a cookie, and return a record for each fragment."""
    body = b"\xfe\xfd" + hello[6:71] + vector(b"cookie", 1) + hello[71:]
    records = []
    for at in range(0, len(body), fragment_bytes):
        fragment = vector(body[at : at + fragment_bytes], 3)
        message = b"\1" + len(body).to_bytes(3) + bytes(2) + at.to_bytes(3) + fragment
        records.append(b"\x16\xfe\xff" + bytes(8) + vector(message))
    return records


def varint(value):
    return (0x8000_0000 | value).to_bytes(4)


def crypto_frame(offset, content):
    return b"\6" + varint(offset) + varint(len(content)) + content


def initial(
    frames,
    version=1,
    number=0,
    connection_id=b"original",
    keyed_by=None,
    from_client=True,
    number_bytes=2,
):
    pair = crypto.CryptoPair()
    pair.setup_initial(keyed_by or connection_id, is_client=from_client, version=version)
    first = (0xD0 if version == 0x6B3343CF else 0xC0) + number_bytes - 1
    frames += bytes(30)
    header = struct.pack(">BI", first, version) + vector(connection_id, 1) + vector(b"me", 1)
    header += b"\0" + varint(number_bytes + len(frames) + 16) + number.to_bytes(4)[-number_bytes:]
    return pair.encrypt_packet(header, frames, number)
