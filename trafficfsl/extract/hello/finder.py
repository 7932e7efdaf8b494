"""Runs the ClientHello kernels over tracked packets, and holds what they find until it is due."""

import numpy as np

from trafficfsl.extract.flows.state import Tracker
from trafficfsl.extract.hello import quic
from trafficfsl.extract.hello.assembly import FOUND, new_workbench
from trafficfsl.extract.hello.ja4 import alpn_and_ja4
from trafficfsl.extract.hello.tls import gather_tls
from trafficfsl.kernels import Array

Hello = tuple[str, str, str]  # server name, ALPN and JA4; empty where there is none


class HelloFinder:
    def __init__(self, tracker: Tracker) -> None:
        self.found: dict[int, Hello] = {}  # by the flow's slot
        self._tracker = tracker
        self._bench = new_workbench()
        self._initials = np.empty(0, quic.INITIAL)

    def search(self, chunk: Array, packets: Array) -> None:
        seen = 0
        while seen < len(packets):
            seen += gather_tls(self._tracker, chunk, packets[seen:], self._bench)
            self._clear_bench()
        if len(self._initials) < (most := len(chunk) // quic.SMALLEST_PROTECTED_BYTES):
            self._initials = np.empty(2 * most, quic.INITIAL)
        if count := quic.find_initials(self._tracker, chunk, packets, self._initials):
            self._read_initials(chunk, self._initials[:count])

    def _read_initials(self, chunk: Array, initials: Array) -> None:
        """Take one Initial of each flow at a time, so that none is decrypted needlessly."""
        from trafficfsl.extract.hello.initial_keys import InitialKeys

        flows, data = self._tracker.flows, chunk.data
        first_ids = flows["hello_id"]
        keys: dict[tuple[int, bytes], InitialKeys] = {}
        while len(initials):
            firsts = np.sort(np.unique(initials["slot"], return_index=True)[1])
            slots, plaintexts = [], []
            for slot, version, start, number_at, end in initials[firsts].tolist():
                packet, stored = bytes(data[start:end]), first_ids[slot].tobytes()
                # The keys outlast the ID that gave them, unless the server asks for a retry.
                own_id = packet[6 : 6 + packet[5]]
                for connection_id in (stored[1 : 1 + stored[0]], own_id)[not stored[0] :]:
                    if (opener := keys.get((version, connection_id))) is None:
                        opener = keys[version, connection_id] = InitialKeys(version, connection_id)
                    if plaintext := opener.open(packet, number_at - start):
                        if connection_id is own_id:
                            first_ids[slot].data[: 1 + len(own_id)] = packet[5 : 6 + len(own_id)]
                        slots.append(slot)
                        plaintexts.append(plaintext)
                        break
            self._read_frames(np.array(slots, np.int32), plaintexts)
            initials = np.delete(initials, firsts)
            initials = initials[flows["hello_state"][initials["slot"]] != FOUND]

    def _read_frames(self, slots: Array, plaintexts: list[bytes]) -> None:
        offsets = np.cumsum([0, *map(len, plaintexts)], dtype=np.int32)
        joined, seen = np.frombuffer(b"".join(plaintexts), np.uint8), 0
        while seen < len(slots):
            seen += quic.gather_quic(
                self._tracker, joined, offsets[seen:], slots[seen:], self._bench
            )
            self._clear_bench()

    def _clear_bench(self) -> None:
        progress = self._bench.progress[0]
        if count := progress["found"]:
            lines = str(self._bench.text[: progress["text_at"]].data, "ascii").split("\n")
            slots = self._bench.found_slots[:count].tolist()
            for slot, name, rest in zip(slots, lines[::2], lines[1::2]):
                self.found[slot] = (name, *alpn_and_ja4(rest))
            progress["found"] = progress["text_at"] = 0
