import collections
import itertools
import math
import statistics

import numpy as np
import pytest

import trafficfsl
from tests.support.captures import MILLISECOND, START, Connection, udp
from trafficfsl.features.catalogue import FEATURE_NAMES, GAP_BINS, SIZE_BINS
from trafficfsl.features.series import series_of, series_views
from trafficfsl.table.schema import VIEW_COLUMNS

Seen = collections.namedtuple("Seen", "time way payload flags repeated")


def mean(values):
    return statistics.fmean(values) if values else 0


def deviation(values):
    return statistics.pstdev(values) if values else 0


def steps(values):
    return [after - before for before, after in itertools.pairwise(values)]


def ratio(part, whole):
    return part / whole if whole else 0


def firsts(name, values, count):
    return {f"{name}_{n + 1}": values[n] if n < len(values) else 0 for n in range(count)}


def by_hand(packets, protocol):
    """Work out all 128 features from the catalogue's words, with lists and no running sums."""
    data = [p for p in packets if p.payload and not p.repeated]
    signed = [p.way * len(p.payload) for p in data]
    gaps = steps([p.time for p in data])
    bursts = [list(group) for _, group in itertools.groupby(data, lambda p: p.way)]
    totals = [sum(p.way * len(p.payload) for p in burst) for burst in bursts]
    replies = [(b[0].way, b[0].time - a[-1].time) for a, b in itertools.pairwise(bursts)]
    duration = packets[-1].time - packets[0].time
    pauses = [gap for gap in gaps if gap >= 1]
    closers = [p.way for p in packets if p.flags & 5]
    found = {
        **firsts("size", signed, 12),
        **firsts("burst", totals, 6),
        **firsts("gap", gaps, 6),
        **firsts("run", [burst[0].way * len(burst) for burst in bursts], 3),
        **firsts("flags", [p.flags for p in packets], 6),
        "last_size": signed[-1] if data else 0,
        "last_burst": totals[-1] if data else 0,
        "gap_mean": mean(gaps),
        "gap_std": deviation(gaps),
        "gap_min": min(gaps, default=0),
        "gap_max": max(gaps, default=0),
        "first_reply": replies[0][1] if replies else 0,
        "data_span": sum(gaps),
        "busy_time": sum(gap for gap in gaps if gap < 1),
        "pauses": len(pauses),
        "pause_mean": mean(pauses),
        "jitter": mean([abs(step) for step in steps(gaps)]),
        "periodic_share": mean([abs(b - a) < a / 10 for a, b in itertools.pairwise(gaps)]),
        "burstiness": ratio(deviation(gaps) - mean(gaps), deviation(gaps) + mean(gaps)),
        "overall_size_mean": mean([abs(size) for size in signed]),
        "overall_size_std": deviation([abs(size) for size in signed]),
        "up_byte_share": ratio(sum(s for s in signed if s > 0), sum(map(abs, signed))),
        "up_packet_share": mean([size > 0 for size in signed]),
        "duration": duration,
        "packet_rate": ratio(len(packets), duration),
        "first_direction": data[0].way if data else 0,
        "turns": len(replies),
        "turn_share": ratio(len(replies), len(gaps)),
        "is_tcp": protocol == 6,
        "is_udp": protocol == 17,
        "syns": sum(p.flags & 2 > 0 for p in packets),
        "retransmitted_share": mean([p.repeated for p in packets]),
        "handshake_time": next((p.time - packets[0].time for p in packets if p.flags == 18), 0),
        "closer": closers[0] if closers else 0,
        "tls_handshake_share": mean([p.payload[:2] == b"\x16\3" for p in data]),
        "tls_data_share": mean([p.payload[:2] == b"\x17\3" for p in data]),
    }
    for name, (low, high) in zip(GAP_BINS, itertools.pairwise([0, 1e-3, 0.01, 0.1, 1, 10, 1e9])):
        found[f"gap_share_{name}"] = mean([low <= gap < high for gap in gaps])
    for name, way in (("up", 1), ("down", -1)):
        own, own_data = ([p for p in group if p.way == way] for group in (packets, data))
        sizes = [len(p.payload) for p in own_data]
        spacings = steps([p.time for p in own_data])
        own_totals = [abs(t) for t in totals if t * way > 0]
        runs = [len(b) for b in bursts if b[0].way == way]
        start = own_data[0].payload[:32] if own_data else b""
        shares = [count / len(start) for count in collections.Counter(start).values()]
        for feature, value in {
            "burst_mean": mean(own_totals),
            "burst_max": max(own_totals, default=0),
            "spacing_mean": mean(spacings),
            "spacing_std": deviation(spacings),
            "spacing_max": max(spacings, default=0),
            "reply_mean": mean([wait for replier, wait in replies if replier == way]),
            "packets": len(own),
            "data_packets": len(sizes),
            "data_bytes": sum(sizes),
            "size_mean": mean(sizes),
            "size_std": deviation(sizes),
            "size_min": min(sizes, default=0),
            "size_max": max(sizes, default=0),
            "size_step": mean([abs(step) for step in steps(sizes)]),
            "same_size_share": mean([step == 0 for step in steps(sizes)]),
            "max_size_share": mean([size == max(sizes) for size in sizes]),
            "byte_rate": ratio(sum(sizes), duration),
            "entropy": -sum(share * math.log2(share) for share in shares),
            "text_share": mean([32 <= byte < 127 or byte in b"\t\r\n" for byte in start]),
            "run_mean": mean(runs),
            "run_max": max(runs, default=0),
            "fins": sum(p.flags & 1 for p in own),
            "resets": sum(p.flags & 4 > 0 for p in own),
            "push_share": mean([p.flags & 8 > 0 for p in own]),
            "empty_share": mean([not p.payload for p in own]),
        }.items():
            found[f"{feature}_{name}"] = value
        for label, (low, high) in zip(SIZE_BINS, itertools.pairwise([0, 100, 400, 1200, 1e9])):
            found[f"size_share_{name}_{label}"] = ratio(
                sum(low <= s < high for s in sizes), len(data)
            )
    return found


def conversation(seed, protocol, ends=("192.0.2.1", "198.51.100.2"), ports=(40000, 443)):
    """Return random packets, their times, and what an observer would note of each."""
    random = np.random.default_rng(seed)
    connection = Connection(ends, ports)
    packets = connection.open() if protocol == 6 else []
    for _ in range(random.integers(protocol == 17, 40)):
        side = int(random.integers(2))
        size = int(random.choice([5, 99, 100, 700, 1400, 1400]))
        payload = [b"\x16\3", b"\x17\3", b"GE"][random.integers(3)] + random.bytes(size - 2)
        if protocol == 17:
            packets.append(udp(payload, side == 0, ports, ends))
        else:
            packets.append(connection.send(side, ["A", "PA"][random.integers(2)], payload))
            packets += [[], [], [packets[-1]], [connection.send(1 - side, "A")]][random.integers(4)]
    if protocol == 6:
        packets += connection.close() if seed % 2 else [connection.send(1, "R")]
    pauses = random.choice([0.31, 3.3, 3.4, 43, 470, 1700, 11_000], len(packets))
    times = (START + np.cumsum(pauses * MILLISECOND).astype(np.int64)).tolist()
    seen = [
        Seen(
            (time - START) / 1e9,
            1 if packet.src == ends[0] else -1,
            packet.load,
            int(packet.payload.flags) if protocol == 6 else 0,
            number > 0 and packet is packets[number - 1],
        )
        for number, (packet, time) in enumerate(zip(packets, times))
    ]
    return packets, times, seen


def features_of(flow):
    return {
        n: v for view in VIEW_COLUMNS for n, v in zip(FEATURE_NAMES[view], flow[view], strict=True)
    }


@pytest.mark.parametrize("protocol", [6, 17])
@pytest.mark.parametrize("seed", range(12))
def test_every_feature_agrees_with_a_plain_computation(extract, seed, protocol):
    ends = ("192.0.2.1", "198.51.100.2")[:: 1 if seed < 6 else -1]
    packets, times, seen = conversation(seed, protocol, ends)
    (flow,) = extract(packets, times, duplicates="keep")
    expected = {name: float(value) for name, value in by_hand(seen, protocol).items()}
    assert len(expected) == 128
    assert features_of(flow) == pytest.approx(expected, rel=1e-4, abs=1e-6)


def test_addresses_ports_and_the_time_of_day_change_no_view(extract):
    packets, times, _ = conversation(3, 6)
    others = conversation(3, 6, ends=("2001:db8::9", "2001:db8::2"), ports=(80, 61234))[0]
    later = [time + 37_123_456_789_012 for time in times]
    assert features_of(extract(packets, times)[0]) == features_of(extract(others, later)[0])


def test_views_do_not_depend_on_the_series_settings(extract):
    packets, times, _ = conversation(3, 6)
    short = extract(packets, times, packets=2, series="all")[0]
    assert features_of(short) == features_of(extract(packets, times)[0])


def test_a_series_gives_the_views_of_a_flow_that_it_holds_whole(sample):
    flows = sample.filter(label="quic")
    views = series_views(series_of(flows), flows["protocol"].to_numpy(), ())
    np.testing.assert_array_equal(views[0], flows["flow_view"].to_numpy())
    np.testing.assert_allclose(
        views[1, :, :16], flows["temporal_view"].to_numpy()[:, :16], atol=1e-5
    )
    assert not views[2, :, -4:].any() and flows["statistical_view"].to_numpy()[:, -4:].any()


def test_every_feature_varies_on_ordinary_traffic(shared):
    flows = trafficfsl.extract_flows(shared / "captures/iot-devices")
    for view in VIEW_COLUMNS:
        values = flows[view].to_numpy()
        assert np.isfinite(values).all() and (values.std(axis=0) > 0).all()
