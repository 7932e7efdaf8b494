import numpy as np
import pytest

from trafficfsl.models.data.flows import Flows
from trafficfsl.models.tokens.platform import with_standard_hello, with_standard_overhead

TCP = 6
UDP = 17


def changed(change, *series, protocol=TCP):
    sizes = np.array([size for sizes in series for size in sizes], np.int32)
    flows = Flows(
        offsets=np.cumsum([0, *map(len, series)]),
        sizes=sizes,
        gaps=np.zeros(len(sizes), np.float32),
        windows=sizes[:0],
        protocols=np.full(len(series), protocol, np.int32),
        views=np.empty((len(series), 0, 32), np.float32),
        names=np.empty((len(series), 0), np.uint32),
    )
    before = sizes.copy()
    after = change(flows)
    assert np.array_equal(flows.sizes, before)
    return [part.tolist() for part in np.split(after.sizes, after.offsets[1:-1])]


def test_the_handshake_tells_each_flows_overhead():
    aes_gcm = [200, -1448, -900, 93, -51, 329, -1448, -129, 31]
    chacha20 = [200, -1448, -900, 85, -43, 321, -1448, -121, 23]
    tls_13 = [517, -1448, -700, 64, 322, -1448, -122, 24]
    found = changed(with_standard_overhead, aes_gcm, [], chacha20, tls_13)
    assert found[:3] == [aes_gcm, [], aes_gcm]
    assert found[3][:3] == tls_13[:3]
    assert found[3][-4:] == aes_gcm[-4:]


@pytest.mark.parametrize("header", [0, 5])
@pytest.mark.parametrize("overhead", [16, 17, 24])
def test_without_a_handshake_the_empty_frames_tell_it(header, overhead):
    def records(overhead):
        frames = np.array([40, 9, -150, -9, 44, 9, -200, -9, 38, 9, -170, -9])
        return (frames + np.sign(frames) * (header + overhead)).tolist()

    assert changed(with_standard_overhead, records(overhead)) == [records(24)]


def test_a_message_grows_alike_however_it_was_cut():
    opening = [200, -900, 85]
    cuts = [-2900], [-1448, -1448, -4], [-1448, -1452]
    found = changed(with_standard_overhead, *(opening + packets for packets in cuts))
    assert [sum(sizes[3:]) for sizes in found] == [-2908] * 3


def test_alerts_other_heartbeats_and_datagrams_are_left_alone():
    alerts = [300, -700, 26, -26]
    heartbeats = [28, -28] * 5
    assert changed(with_standard_overhead, alerts, heartbeats) == [alerts, heartbeats]
    datagrams = [200, -900, 85, -43]
    assert changed(with_standard_overhead, datagrams, protocol=UDP) == [datagrams]


def test_every_hello_becomes_the_same():
    series = [180, -900, 93], [1448, 400, -900, 93], [], [-40, 60], [70, 80]
    assert changed(with_standard_hello, *series) == [
        [517, -900, 93],
        [517, -900, 93],
        [],
        [-40, 60],
        [517],
    ]
