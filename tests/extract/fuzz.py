"""Feeds mutated captures to the parsers, with bounds checking on.

NUMBA_BOUNDSCHECK=1 python -m tests.extract.fuzz INPUTS SEED
"""

import random
import sys

import numpy as np
from scapy.layers import inet, inet6

from tests.support import framings
from tests.support.captures import CLIENT6, SERVER6, Connection, ip, pcap, pcapng, udp
from tests.support.hellos import client_hello, crypto_frame, initial, record
from trafficfsl.extract.labels import Labelling
from trafficfsl.extract.layers.decode import Decoder
from trafficfsl.extract.layers.tallies import TALLY
from trafficfsl.extract.reading.containers import FRAME, Chunk
from trafficfsl.extract.reading.sources import Capture, Source
from trafficfsl.extract.task import Task
from trafficfsl.table.schema import VIEW_COLUMNS
from trafficfsl.table.settings import Settings

AT_ONCE = 10_000
TELLING = [
    bytes.fromhex(text)
    for text in ("00", "ff", "80", "0000", "ffff", "00000000", "ffffffff", "ffffff7f")
]
HELLO = client_hello(extensions="0000,0010,000d,002b")
QUIC_FRAMES = (
    b"\3\1\1\2\0\0\0\0\0\0\0\0\1" + crypto_frame(60, HELLO[60:]) + crypto_frame(0, HELLO[:60])
)


def seeds():
    found = []
    for ends in (None, (CLIENT6, SERVER6)):
        connection = Connection(*[ends] if ends else [])
        packets = connection.whole(up=record(HELLO[:50]) + record(HELLO[50:]), down=20)
        found += [
            pcap(packets),
            pcap(packets[::-1], order=">", magic=0xA1B2CD34),
            pcapng(packets),
            pcapng(packets, order=">"),
        ]
        few = [packets[0], packets[4]]
        found += [
            pcap(list(map(wrap, few)), link_type=link) for link, wrap in framings.LINKS.values()
        ]
        found += [pcap(list(map(wrap, few))) for wrap in framings.TUNNELS.values()]
        scattered = [connection.send(0, payload=3) for _ in range(24)]
        found += [pcap(scattered[::2] + scattered[1::2]), pcap([udp(initial(QUIC_FRAMES) * 2)])] * 4
    extended = ip(CLIENT6, SERVER6) / inet6.IPv6ExtHdrHopByHop() / inet6.IPv6ExtHdrFragment(id=1)
    found += [pcap(inet6.fragment6(extended / inet.TCP() / bytes(90), 100))] * 4
    found += [pcap(inet.fragment(ip() / inet.TCP() / record(HELLO), 96))] * 4
    return [*found, pcap([framings.aggregate(udp(b"a"), udp(b"bb"))], link_type=105)]


def mutated(content, chance):
    changed = bytearray(content)
    for _ in range(chance.choice((1, 1, 2, 3, 8))):
        at, how = chance.randrange(len(changed) + 1), chance.random()
        if how < 0.9:
            new = chance.randbytes(1) if how < 0.55 else chance.choice(TELLING)
            changed[at : at + len(new)] = new
        elif how < 0.95:
            del changed[at : at + chance.choice((1, 4, 10**6))]
        else:
            changed[at:at] = content[(start := chance.randrange(len(content))) : start + 40]
    return bytes(changed)


def snapped(content, chance):
    """Cut a little-endian pcap's first frame anywhere, and keep the file well formed."""
    length = chance.randrange(int.from_bytes(content[32:36], "little") % 512 + 1)
    return content[:32] + length.to_bytes(4, "little") + content[36 : 40 + length]


def one_input(corpus, carrier, chance):
    if chance.random() < 0.05:  # a mutation after encryption would never be read
        payload = initial(mutated(QUIC_FRAMES, chance))
        packet = (
            carrier[:2]
            + (28 + len(payload)).to_bytes(2)
            + carrier[4:24]
            + (8 + len(payload)).to_bytes(2)
        )
        return pcap([packet + b"\0\0" + payload])
    content = mutated(chance.choice(corpus), chance)
    return snapped(content, chance) if chance.random() < 0.15 else content


def check_bounds_are_checked():
    frames = np.zeros(1, FRAME)
    frames["source"] = 5
    try:
        Decoder(Settings(), np.zeros(9, TALLY)[:1]).decode(Chunk(np.zeros(1, np.uint8), frames))
    except IndexError:
        return
    raise SystemExit("Bounds checking is off. Set NUMBA_BOUNDSCHECK=1.")


def fuzz(inputs, seed):
    chance, corpus, carrier, flows = random.Random(seed), seeds(), bytes(udp()), 0
    for _ in range(inputs // AT_ONCE):
        contents = (one_input(corpus, carrier, chance) for _ in range(AT_ONCE))
        captures = [Capture("x", (Source("x", "x", content=c),), (None,)) for c in contents]
        settings = Settings(
            packets=chance.choice((1, 9, 64)),
            series=chance.choice(("payload", "all")),
            active_timeout=chance.choice((None, 0.025)),
            tunnels=chance.choice(("inner", "inner", "outer")),
        )
        task, counted = Task(captures, settings, Labelling(), threaded=False), 0
        for batch in task.batches():
            batch.validate(full=True)
            flows += batch.num_rows
            counted += sum(batch[name].to_numpy().sum() for name in ("packets_up", "packets_down"))
            assert all(np.isfinite(batch[name].values.to_numpy()).all() for name in VIEW_COLUMNS)
            assert all((batch[name].values.to_numpy() >= 0).all() for name in ("sizes", "gaps"))
            assert (batch["duration"].to_numpy() >= 0).all()
        assert counted >= task.report.frames["used"] > 0  # an aggregate is one frame
    print(f"{inputs:,} inputs gave {flows:,} flows, and no fault.")


if __name__ == "__main__":
    check_bounds_are_checked()
    fuzz(*map(int, sys.argv[1:]))
