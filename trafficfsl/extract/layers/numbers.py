"""The registered numbers by which one header names the next, and the step that each leads to."""

from enum import IntEnum

from trafficfsl.extract.layers.steps import Step, look_up, step_table
from trafficfsl.kernels import Array, Record, kernel
from trafficfsl.table.settings import NO_TUNNEL, Settings

MAX_802_3_LENGTH = 1500


class LinkType(IntEnum):
    """From tcpdump's registry."""

    NULL = 0
    ETHERNET = 1
    PPP = 9
    ATM_RFC1483_OLD = 11
    RAW_OLD = 12
    RAW_OPENBSD = 14
    PPP_HDLC = 50
    PPP_ETHER = 51
    ATM_RFC1483 = 100
    RAW = 101
    C_HDLC = 104
    IEEE802_11 = 105
    ATM_CLIP = 106
    LOOP = 108
    C_HDLC_NETBSD = 112
    LINUX_SLL = 113
    IEEE802_11_RADIOTAP = 127
    PKTAP_DARWIN = 149
    PPP_PPPD = 166
    PPI = 192
    PPP_WITH_DIR = 204
    C_HDLC_WITH_DIR = 205
    MPLS = 219
    IPV4 = 228
    IPV6 = 229
    NFLOG = 239
    PKTAP = 258
    LINUX_SLL2 = 276


class EtherType(IntEnum):
    IPV4 = 0x0800
    ERSPAN_3 = 0x22EB
    BRIDGED_ETHERNET = 0x6558
    VLAN = 0x8100
    IPV6 = 0x86DD
    PPP = 0x880B
    WCCP = 0x883E
    MPLS = 0x8847
    MPLS_MULTICAST = 0x8848
    PPPOE = 0x8864
    JUMBO_LLC = 0x8870
    SERVICE_VLAN = 0x88A8
    ERSPAN_1_OR_2 = 0x88BE
    MACSEC = 0x88E5
    PBB = 0x88E7
    FABRIC_PATH = 0x8903
    CISCO_METADATA = 0x8909
    VN_TAG = 0x8926
    E_TAG = 0x893F
    NSH = 0x894F
    OLD_SERVICE_VLAN_1 = 0x9100
    OLD_SERVICE_VLAN_2 = 0x9200
    OLD_SERVICE_VLAN_3 = 0x9300


class Housekeeping(IntEnum):
    """The EtherTypes of everyday frames that hold no IP, and that nobody need be told of."""

    ARP = 0x0806
    WAKE_ON_LAN = 0x0842
    DEC_CONSOLE = 0x6002
    REVERSE_ARP = 0x8035
    APPLETALK = 0x809B
    APPLETALK_ARP = 0x80F3
    IPX = 0x8137
    PAUSE = 0x8808
    SLOW_PROTOCOLS = 0x8809
    PPPOE_DISCOVERY = 0x8863
    BROADCOM_CONTROL = 0x886C
    HOMEPLUG = 0x887B
    EAPOL = 0x888E
    REALTEK_CONTROL = 0x8899
    LLDP = 0x88CC
    LLTD = 0x88D9
    HOMEPLUG_AV = 0x88E1
    PTP = 0x88F7
    FAULT_MANAGEMENT = 0x8902
    WIFI_MANAGEMENT = 0x890D
    IEEE_1905 = 0x893A
    LOOP_TEST = 0x9000


class Protocol(IntEnum):
    """IP protocols and IPv6 extension headers."""

    HOP_BY_HOP = 0
    ICMP = 1
    IPV4 = 4
    TCP = 6
    UDP = 17
    DCCP = 33
    IPV6 = 41
    ROUTING = 43
    FRAGMENT = 44
    GRE = 47
    ESP = 50
    AUTHENTICATION = 51
    ICMPV6 = 58
    NO_NEXT_HEADER = 59
    DESTINATION = 60
    ETHERIP = 97
    L2TP = 115
    SCTP = 132
    UDP_LITE = 136
    MPLS = 137
    ETHERNET = 143
    NSH = 145


STEP_BY_LINK_TYPE = step_table(
    max(LinkType) + 1,
    Step.UNSUPPORTED_LINK_TYPE,
    {
        Step.ETHERNET: [LinkType.ETHERNET],
        Step.IP: [
            LinkType.RAW,
            LinkType.RAW_OLD,
            LinkType.RAW_OPENBSD,
            LinkType.IPV4,
            LinkType.IPV6,
        ],
        Step.LOOPBACK: [LinkType.NULL, LinkType.LOOP],
        Step.LINUX_SLL: [LinkType.LINUX_SLL],
        Step.LINUX_SLL2: [LinkType.LINUX_SLL2],
        Step.PPP: [LinkType.PPP, LinkType.PPP_HDLC],
        Step.PPPD: [LinkType.PPP_PPPD],
        Step.PPP_WITH_DIRECTION: [LinkType.PPP_WITH_DIR, LinkType.C_HDLC_WITH_DIR],
        Step.PPPOE: [LinkType.PPP_ETHER],
        Step.CISCO_HDLC: [LinkType.C_HDLC, LinkType.C_HDLC_NETBSD],
        Step.LLC: [LinkType.ATM_RFC1483, LinkType.ATM_RFC1483_OLD, LinkType.ATM_CLIP],
        Step.MPLS: [LinkType.MPLS],
        Step.NFLOG: [LinkType.NFLOG],
        Step.PKTAP: [LinkType.PKTAP, LinkType.PKTAP_DARWIN],
        Step.WIFI: [LinkType.IEEE802_11],
        Step.RADIOTAP: [LinkType.IEEE802_11_RADIOTAP],
        Step.PPI: [LinkType.PPI],
    },
)
STEP_BY_ETHER_TYPE = step_table(
    1 << 16,
    Step.UNKNOWN_ETHER_TYPE,
    {
        Step.NOT_IP: Housekeeping,
        Step.IP: [EtherType.IPV4, EtherType.IPV6],
        Step.VLAN: [
            EtherType.VLAN,
            EtherType.SERVICE_VLAN,
            EtherType.OLD_SERVICE_VLAN_1,
            EtherType.OLD_SERVICE_VLAN_2,
            EtherType.OLD_SERVICE_VLAN_3,
        ],
        Step.LLC: [*range(MAX_802_3_LENGTH + 1), EtherType.JUMBO_LLC],
        Step.MPLS: [EtherType.MPLS, EtherType.MPLS_MULTICAST],
        Step.PPPOE: [EtherType.PPPOE],
        Step.PPP: [EtherType.PPP],
        Step.ETHERNET: [EtherType.BRIDGED_ETHERNET],
        Step.CISCO_METADATA: [EtherType.CISCO_METADATA],
        Step.FABRIC_PATH: [EtherType.FABRIC_PATH],
        Step.VN_TAG: [EtherType.VN_TAG],
        Step.E_TAG: [EtherType.E_TAG],
        Step.PBB: [EtherType.PBB],
        Step.NSH: [EtherType.NSH],
        Step.MACSEC: [EtherType.MACSEC],
    },
)
STEP_BY_PROTOCOL = step_table(
    1 << 8,
    Step.USED,
    {
        Step.IP: [Protocol.IPV4, Protocol.IPV6],
        Step.ETHERNET: [Protocol.ETHERNET, Protocol.ETHERIP],
        Step.GRE: [Protocol.GRE],
        Step.MPLS: [Protocol.MPLS],
        Step.L2TP_SESSION: [Protocol.L2TP],
        Step.NSH: [Protocol.NSH],
    },
)
TUNNEL_PORTS = {
    Step.CAPWAP: [5247],
    Step.GENEVE: [6081],
    Step.GRE: [4754],
    Step.GTP: [2152],
    Step.L2TP: [1701],
    Step.MPLS: [6635],
    Step.TEREDO: [3544],
    Step.TZSP: [37008],
    Step.VXLAN: [4789, 4790, 8472],
}


def steps_by_udp_port(settings: Settings) -> Array:
    table = step_table(1 << 16, Step.USED, TUNNEL_PORTS)
    for port, name in settings.tunnels_by_port().items():
        table[port] = Step.USED if name == NO_TUNNEL else Step[name.upper()]
    return table


@kernel
def by_link_type(link_type: int) -> Step:
    if link_type >= len(STEP_BY_LINK_TYPE):
        return Step.UNSUPPORTED_LINK_TYPE
    step: Step = look_up(STEP_BY_LINK_TYPE, link_type)
    return step


@kernel
def by_ether_type(ether_type: int, headers: Record) -> Step:
    headers.ether_type = ether_type
    step: Step = look_up(STEP_BY_ETHER_TYPE, ether_type)
    return step
