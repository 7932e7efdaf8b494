"""Feeds mutated captures to the parsers, with bounds checking on.

NUMBA_BOUNDSCHECK=1 python -m tests.extract.fuzz INPUTS SEED
"""

import random
import sys

import numpy as np

from tests.extract.seeds import QUIC_FRAMES, seeds
from tests.support.captures import pcap, udp
from tests.support.hellos import initial
from trafficfsl.extract.labels import Labelling
from trafficfsl.extract.layers.decode import Decoder
from trafficfsl.extract.layers.tallies import TALLY
from trafficfsl.extract.ordering.sorting import with_sorting
from trafficfsl.extract.reading.frames import FRAME, Chunk
from trafficfsl.extract.reading.sources import Capture, CaptureFile
from trafficfsl.extract.task import Task
from trafficfsl.table.schema import VIEW_COLUMNS
from trafficfsl.table.settings import Settings

AT_ONCE = 10_000
RESORTED = 100  # of those; each step back costs a second reading
TELLING = [
    bytes.fromhex(text)
    for text in ("00", "ff", "80", "0000", "ffff", "00000000", "ffffffff", "ffffff7f")
]
CARRIER = bytes(udp())


def mutated(content, chance):
    changed = bytearray(content)
    for _ in range(chance.choice((1, 1, 2, 3, 8))):
        at = chance.randrange(len(changed) + 1)
        how = chance.random()
        if how < 0.9:
            new = chance.randbytes(1) if how < 0.55 else chance.choice(TELLING)
            changed[at : at + len(new)] = new
        elif how < 0.95:
            del changed[at : at + chance.choice((1, 4, 10**6))]
        else:
            start = chance.randrange(len(content))
            changed[at:at] = content[start : start + 40]
    return bytes(changed)


def snapped(content, chance):
    """Cut a little-endian pcap's first frame anywhere, and keep the file well formed."""
    length = chance.randrange(int.from_bytes(content[32:36], "little") % 512 + 1)
    return content[:32] + length.to_bytes(4, "little") + content[36 : 40 + length]


def in_udp(payload):
    ip_length = (28 + len(payload)).to_bytes(2)
    udp_length = (8 + len(payload)).to_bytes(2)
    return pcap([CARRIER[:2] + ip_length + CARRIER[4:24] + udp_length + bytes(2) + payload])


def one_input(groups, chance):
    if chance.random() < 0.05:  # a mutation after encryption would never be read
        return in_udp(initial(mutated(QUIC_FRAMES, chance)))
    content = mutated(chance.choice(chance.choice(groups)), chance)
    return snapped(content, chance) if chance.random() < 0.25 else content


def task_of(contents, settings, is_read_once=False, to_sort=frozenset()):
    sources = [CaptureFile("x", "x", is_pipe=is_read_once, content=content) for content in contents]
    captures = [Capture(str(at), (source,), (None,)) for at, source in enumerate(sources)]
    return Task(captures, settings, Labelling(), threaded=False, to_sort=to_sort)


def check_bounds_are_checked():
    frames = np.zeros(1, FRAME)
    frames["source"] = 5
    try:
        Decoder(Settings(), np.zeros(9, TALLY)[:1]).decode(Chunk(np.zeros(1, np.uint8), frames))
    except IndexError:
        return
    raise SystemExit("Bounds checking is off. Set NUMBA_BOUNDSCHECK=1.")


def checked_flows(task):
    """Run a task, check what must hold of any table, and return the number of its rows."""
    packets = 0
    for batch in task.batches():
        batch.validate(full=True)
        packets += sum(batch[name].to_numpy().sum() for name in ("packets_up", "packets_down"))
        assert all(np.isfinite(batch[name].values.to_numpy()).all() for name in VIEW_COLUMNS)
        assert all((batch[name].values.to_numpy() >= 0).all() for name in ("sizes", "gaps"))
        assert (batch["duration"].to_numpy() >= 0).all()
    assert packets >= task.report.frames["used"] > 0  # an aggregate is one frame
    return task.report.flows


def checked_sorted_flows(contents, settings):
    return with_sorting(lambda to_sort: checked_flows(task_of(contents, settings, to_sort=to_sort)))


def fuzz(inputs, seed):
    check_bounds_are_checked()
    chance = random.Random(seed)
    groups = seeds()
    flows = 0
    for _ in range(inputs // AT_ONCE):
        contents = [one_input(groups, chance) for _ in range(AT_ONCE)]
        settings = Settings(
            packets=chance.choice((1, 9, 64)),
            series=chance.choice(("payload", "all")),
            active_timeout=chance.choice((None, 0.025)),
            tunnels=chance.choice(("inner", "inner", "inner", "outer")),
            duplicates=chance.choice(("drop", "drop", "keep")),
        )
        flows += checked_sorted_flows(contents[:RESORTED], settings)
        flows += checked_flows(task_of(contents[RESORTED:], settings, is_read_once=True))
    print(f"{inputs:,} inputs gave {flows:,} flows, and no fault.")


if __name__ == "__main__":
    fuzz(*map(int, sys.argv[1:]))
