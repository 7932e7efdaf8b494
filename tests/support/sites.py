"""Made-up flows that have only what tells machines apart."""

import polars as pl

import trafficfsl
from tests.support.mixed import ROUTER_MAC, at
from trafficfsl.table.settings import Settings

BROADCAST = "ff:ff:ff:ff:ff:ff"
SERVER, SERVER6 = "198.51.100.7", "2001:db8:ff00::7"


def mac(number, first="00"):
    return f"{first}:17:88:00:{number // 256:02x}:{number % 256:02x}"


def talk(client, own_mac=None, server=None, via=ROUTER_MAC, flows=8, start=0, **columns):
    """Return flows that start 3 s apart. Without the client's MAC, they have none."""
    fixed = {
        "client_ip": client,
        "server_ip": server or (SERVER6 if ":" in client else SERVER),
        "client_mac": own_mac,
        "server_mac": own_mac and via,
        "duration": 0.5,
        "packets_down": 5,
    }
    return [fixed | columns | {"start_time": at(start + 3 * number)} for number in range(flows)]


def announce(client, own_mac, start=0, **columns):
    """Return a flow of mDNS, or of DHCP from a client that has no address yet."""
    group, via = (
        ("ff02::fb", "33:33:00:00:00:fb") if ":" in client else ("224.0.0.251", "01:00:5e:00:00:fb")
    )
    if client == "0.0.0.0":
        group, via = "255.255.255.255", BROADCAST
    return talk(client, own_mac, group, via, 1, start, packets_down=0, **columns)


def site(*parts):
    flows = pl.from_dicts([flow for part in parts for flow in part], infer_schema_length=None)
    return flows.with_columns(
        settings=pl.lit(Settings().to_json()), sizes=[100], directions=[1], gaps=[0.0]
    )


CAMERA, PHONE, REPEATER = mac(1), mac(2), mac(9)


def machines(*parts, **options):
    return dict(trafficfsl.hosts(site(*parts), **options).select("host", "addresses").rows())
