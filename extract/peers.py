"""One run of a meter that is used from Python. Prints the number of packets in its flows.

python extract/peers.py nfstream|dpkt|python CAPTURE OUT.csv
"""

import csv
import sys


def run_nfstream(capture: str, out: str) -> int:
    """With statistics and series on. Flows are only iterated, which spares it the CSV."""
    from nfstream import NFStreamer

    flows = NFStreamer(capture, statistical_analysis=True, splt_analysis=64)
    return sum(flow.bidirectional_packets for flow in flows)


def run_dpkt(capture: str, out: str) -> int:
    """The loop that people write for themselves: counters and the first sizes."""
    import dpkt

    flows: dict[tuple[object, ...], list[int]] = {}
    with open(capture, "rb") as file:
        for _, frame in dpkt.pcap.Reader(file):
            ip = dpkt.ethernet.Ethernet(frame).data
            if isinstance(ip, dpkt.ip.IP | dpkt.ip6.IP6):
                ports = getattr(ip.data, "sport", 0), getattr(ip.data, "dport", 0)
                key = (ip.p, *sorted(zip((ip.src, ip.dst), ports)))
                flows.setdefault(key, []).append(len(getattr(ip.data, "data", b"")))
    with open(out, "w", newline="") as file:
        csv.writer(file).writerows((key, len(s), sum(s), s[:64]) for key, s in flows.items())
    return sum(map(len, flows.values()))


def run_python(capture: str, out: str) -> int:
    import trafficfsl

    flows = trafficfsl.extract_flows(capture)
    return int(flows["packets_up"].sum() + flows["packets_down"].sum())


if __name__ == "__main__":
    tool, *paths = sys.argv[1:]
    print({"nfstream": run_nfstream, "dpkt": run_dpkt, "python": run_python}[tool](*paths))
