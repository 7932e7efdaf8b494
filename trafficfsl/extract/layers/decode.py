"""Turns chunks of frames into packets, and counts how each frame ended."""

from collections.abc import Iterable, Iterator
from typing import Annotated, NamedTuple

import numpy as np

from trafficfsl.extract.buffers import BufferPool, aligned_zeros
from trafficfsl.extract.layers import duplicates
from trafficfsl.extract.layers.internet import looks_like_bare_ip
from trafficfsl.extract.layers.numbers import LinkType, steps_by_udp_port
from trafficfsl.extract.layers.packet import (
    PACKET,
    Fragment,
    Packets,
)
from trafficfsl.extract.layers.recording import write_packet
from trafficfsl.extract.layers.steps import (
    HEADERS,
    Step,
)
from trafficfsl.extract.layers.tallies import Tallies, count_frame
from trafficfsl.extract.layers.walk import start_walk, walk
from trafficfsl.extract.reading.frames import Chunk, FrameRecords
from trafficfsl.kernels import Array, Bytes, entry, widen
from trafficfsl.kernels.memory import prefetch, prefetch_byte
from trafficfsl.table.settings import Settings

FRAMES_AT_ONCE = 16_384  # so that the packets that wait for the tracker fit in the cache
SPARE_PACKETS = 4096  # for Wi-Fi aggregates, which hold several packets a frame
LOOK_AHEAD = 12
USUAL_HEADER_BYTES = 64

DECODER = np.dtype(
    [
        ("headers", HEADERS),
        ("carrier", HEADERS),  # of the tunnel that the walk is in
        ("steps_by_port", "u1", 1 << 16),
        ("opens_tunnels", "?"),
        ("drops_duplicates", "?"),
    ],
    align=True,
)


class Decoded(NamedTuple):
    data: Array
    packets: Array


class Decoder:
    """Decodes chunks, which must come in time order, and adds to `tallies`."""

    def __init__(self, settings: Settings, tallies: Array) -> None:
        self._tallies = tallies
        self._drops_duplicates = settings.duplicates == "drop"
        self._state = np.zeros(1, DECODER)
        self._state["steps_by_port"] = steps_by_udp_port(settings)
        self._state["opens_tunnels"] = settings.tunnels == "inner"
        self._state["drops_duplicates"] = self._drops_duplicates
        self._sightings = aligned_zeros(duplicates.TABLE_SIGHTINGS, duplicates.SIGHTING)
        self._habits = np.zeros(1, duplicates.HABITS)
        self._candidates = np.empty(0, duplicates.CANDIDATE)
        self._pool = BufferPool()

    @property
    def tables(self) -> list[Array]:
        """All that it remembers of earlier frames."""
        return [self._state, self._sightings, self._habits]

    def decode_all(self, chunks: Iterable[Chunk]) -> Iterator[Decoded]:
        for data, frames in chunks:
            for start in range(0, len(frames), FRAMES_AT_ONCE):
                yield self.decode(Chunk(data, frames[start : start + FRAMES_AT_ONCE]))

    def decode(self, chunk: Chunk) -> Decoded:
        data, frames = chunk
        room = self._pool.take(len(frames) + SPARE_PACKETS, PACKET)
        if len(self._candidates) < len(room):
            self._candidates = np.empty(2 * len(room), duplicates.CANDIDATE)
        count = decode_frames(data, frames, self._state, room, self._candidates, self._tallies)
        packets = room[:count]
        if self._drops_duplicates:
            duplicates.mark_duplicates(
                packets, self._candidates, self._sightings, self._habits, self._tallies
            )
        return Decoded(data, packets)


@entry
def decode_frames(
    chunk: Bytes,
    frames: FrameRecords,
    state: Annotated[Array, DECODER],
    packets: Packets,
    candidates: duplicates.Candidates,
    tallies: Tallies,
) -> int:
    """Fill `packets`, which must be longer than `frames`, and return their number."""
    decoder = state[0]
    headers = decoder.headers
    count = 0
    for index in range(len(frames)):
        coming = frames[min(index + LOOK_AHEAD, len(frames) - 1)].at
        prefetch_byte(chunk, coming)
        prefetch_byte(chunk, coming + USUAL_HEADER_BYTES)
        prefetch(packets[min(count + LOOK_AHEAD, len(packets) - 1)])  # the meter's core had it last
        frame = frames[index]
        data = chunk[frame.at : frame.at + frame.captured_bytes]
        tally = tallies[frame.source]
        step = start_walk(data, frame, headers)
        outcome = widen(Step.NOT_IP.value)
        may_be_bare = frame.link_type == LinkType.ETHERNET
        while True:  # once, unless the frame is a Wi-Fi aggregate or is not what its file says
            headers.next_subframe = 0
            headers.fragment = Fragment.WHOLE
            step = widen(walk(data, widen(frame.wire_bytes), step, decoder))
            if step == Step.USED or step == Step.LATER_FRAGMENT:
                write_packet(data, headers, frame, tally.capture, packets[count])
                if decoder.drops_duplicates and step == Step.USED:
                    duplicates.describe(data, headers, packets[count], candidates[count])
                    candidates[count].source = frame.source if outcome != Step.USED else -1
                count += 1
            elif may_be_bare and looks_like_bare_ip(data, widen(frame.wire_bytes)):
                may_be_bare = False
                start_walk(data, frame, headers)
                step = widen(Step.IP.value)
                continue
            may_be_bare = False
            if outcome != Step.USED:
                outcome = step
            if headers.next_subframe == 0 or count + len(frames) - index >= len(packets):
                break
            headers.at = headers.next_subframe
            step = widen(Step.WIFI_SUBFRAME.value)
        count_frame(tally, outcome, widen(frame.link_type), headers.ether_type)
    return count
