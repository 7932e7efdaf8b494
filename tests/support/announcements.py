"""The packets in which a machine names itself, and the ways in which a capture names an app."""

import struct

from dpkt.netbios import encode_name
from scapy.layers.dhcp import BOOTP, DHCP
from scapy.layers.dns import DNS, DNSRR, DNSRRNSEC

from tests.support.captures import CLIENT, block, interface, pcap, section, spaced, udp


def dhcp(*options, source="0.0.0.0", ports=(68, 67)):
    request = BOOTP(chaddr=bytes(6)) / DHCP(options=[("message-type", 3), *options, "end"])
    return udp(bytes(request), ports=ports, ends=(source, "255.255.255.255"))


def mdns(name, address=CLIENT, source=CLIENT, section="an"):
    record = DNSRR(rrname=name, type="AAAA" if ":" in address else "A", rdata=address)
    message = DNS(qr=1, qd=[], **{section: [DNSRRNSEC(rrname=name, nextname=name), record]})
    group = "ff02::fb" if ":" in source else "224.0.0.251"
    return udp(bytes(message), ports=(5353, 5353), ends=(source, group))


def _netbios_name(name, suffix):
    return b" " + encode_name(name.ljust(15) + suffix).encode() + b"\0"


def netbios_registration(name, suffix="\0", is_group=False):
    question = struct.pack(">6H", 1, 0x2910, 1, 0, 0, 1) + _netbios_name(name, suffix) + b"\0 \0\1"
    record = b"\xc0\x0c\0 \0\1" + struct.pack(">IHH4B", 0, 6, is_group << 15, 192, 0, 2, 1)
    return udp(question + record, ports=(137, 137), ends=(CLIENT, "192.0.2.255"))


def netbios_datagram(name):
    header = struct.pack(">BBH4BHHH", 0x11, 2, 1, 192, 0, 2, 1, 138, 68, 0)
    names = _netbios_name(name, " ") + _netbios_name("WORKGROUP", "\x1d")
    return udp(header + names, ports=(138, 138), ends=(CLIENT, "192.0.2.255"))


def option(code, value, order="<"):
    return struct.pack(f"{order}HH", code, len(value)) + value + bytes(-len(value) % 4)


def with_options(packets, options, declarations=b"", order="<"):
    blocks = []
    for packet, time, own in zip(map(bytes, packets), spaced(len(packets)), options):
        header = struct.pack(f"{order}5I", 0, *divmod(time, 2**32), len(packet), len(packet))
        blocks.append(block(6, header + packet + bytes(-len(packet) % 4) + own, order))
    return section(order) + interface(order=order) + declarations + b"".join(blocks)


def pcapdroid_trailer(packets, apps):
    frames = [
        bytes(12) + b"\x08\0" + bytes(packet) + struct.pack(">2xIi20s4x", 0x01072021, *named)
        for packet, app in zip(packets, apps)
        for named in [(10123, app) if app else (-1, b"???")]
    ]
    return pcap(frames, link_type=1)


def pcapdroid_blocks(packets, apps):
    uids = {app: 10000 + number if app else -1 for number, app in enumerate(apps)}
    maps = [
        block(0xBAD, struct.pack("<IHBxiBB", 62652, 1, 1, uid, 5, len(app)) + b"org.x" + app)
        for app, uid in uids.items()
    ]
    return with_options(packets, [option(1, b"u-%d" % uids[app]) for app in apps], b"".join(maps))


def apple_blocks(packets, apps, order="<"):
    names = [b"daemon", *dict.fromkeys(apps)]
    blocks = [block(0x80000001, bytes(4) + option(2, name, order), order) for name in names]
    options = [
        option(0x8003, struct.pack(f"{order}I", names.index(app)), order)
        + option(0x8001, bytes(4), order)
        for app in apps
    ]
    named = [own if app else b"" for own, app in zip(options, apps)]
    return with_options(packets, named, b"".join(blocks), order)


def pktap(packets, apps):
    headers = [struct.pack("<3I44x32s20s", 108, 1, 12, app and b"daemon", app) for app in apps]
    return pcap([header + bytes(packet) for header, packet in zip(headers, packets)], link_type=258)


def ptcpdump(packets, apps):
    parent = option(1, b"ParentPID: 1\nParentCmd: /bin/sh\nParentArgs: sh")
    comments = [option(1, b"PID: 7\nCmd: /opt/a b/%s\nArgs: x /y" % app) for app in apps]
    return with_options(packets, [own + parent if app else b"" for own, app in zip(comments, apps)])


APP_WRITERS = {
    "PCAPdroid's trailer": pcapdroid_trailer,
    "PCAPdroid's blocks": pcapdroid_blocks,
    "Apple's blocks": apple_blocks,
    "Apple's blocks, big-endian": lambda packets, apps: apple_blocks(packets, apps, ">"),
    "PKTAP": pktap,
    "ptcpdump": ptcpdump,
}
