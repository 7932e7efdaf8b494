"""Which addresses are local."""

import pytest

from tests.support.mixed import ROUTER_MAC
from tests.support.sites import CAMERA, PHONE, REPEATER, mac, machines, talk
from trafficfsl import UsageError


@pytest.mark.parametrize("has_macs", [True, False])
@pytest.mark.parametrize("server", ["2001:db8:ff{:02x}::1", "2001:db8:ff00::{:x}", "2a{:02x}:1::1"])
@pytest.mark.parametrize("servers_each", [1, 4])
def test_each_subscriber_has_a_prefix(has_macs, server, servers_each):
    flows = [
        talk(
            f"2001:db8:{number + 1:x}::{turn % 2 + 1}",
            REPEATER if has_macs else None,
            server.format((number + turn) % 24 + 1),
            flows=2,
        )
        for number in range(200)
        for turn in range(servers_each)
    ]
    pushed = talk(server.format(1), ROUTER_MAC if has_macs else None, "2001:db8:1::1", REPEATER, 1)
    assert {*machines(*flows, pushed)} == {f"2001:db8:{number + 1:x}::1" for number in range(200)}


def test_the_machines_of_many_routed_lans_are_no_subscribers():
    lans = [
        talk(f"2001:db8:{n // 4 + 1}::{n % 4 + 1}", REPEATER, f"2001:db8:ff00::{n % 3}", flows=2)
        for n in range(80)
    ]
    assert len(machines(*lans)) == 80


@pytest.mark.parametrize("visitors", [1, 30])
@pytest.mark.parametrize("has_ipv4", [True, False])
def test_a_local_server_is_visited_from_outside(visitors, has_ipv4):
    visits = [
        talk(f"2001:db8:be{number:02x}::9", ROUTER_MAC, "2001:db8:1::21", CAMERA, flows=50)
        for number in range(visitors)
    ]
    own = talk("192.168.1.21", CAMERA) if has_ipv4 else []
    found = machines(*visits, own, talk("192.168.1.40", PHONE))
    server = ["192.168.1.21"] * has_ipv4 + ["2001:db8:1::21"]
    assert sorted(found.values()) == sorted([server, ["192.168.1.40"]])


@pytest.mark.parametrize("has_macs", [True, False])
@pytest.mark.parametrize(("visitor", "servers"), [("{}.1.1.1", 5), ("198.51.{}.1", 1)])
def test_a_public_servers_visitors_are_not_local(has_macs, visitor, servers):
    visits = [
        talk(
            visitor.format(number + 20),
            ROUTER_MAC if has_macs else None,
            f"192.0.2.{number % servers + 1}",
            mac(number % servers),
        )
        for number in range(40)
    ]
    # The provider's own probe, whose private address must not turn the sides round.
    probe = talk("10.1.1.1", ROUTER_MAC if has_macs else None, "192.0.2.1", mac(0))
    expected = [f"192.0.2.{number + 1}" for number in range(servers)]
    assert [*machines(*visits)] == expected
    if servers > 1:
        assert [*machines(*visits, probe)] == ["10.1.1.1", *expected]


def test_machines_with_macs_of_their_own_are_not_the_visitors_of_their_one_server():
    assert len(machines(*(talk(f"2001:db8:{n}::1", mac(n)) for n in range(1, 9)))) == 8


def test_a_public_network_is_found_or_given():
    flows = [talk("192.0.2.5", None, f"198.51.{number}.1") for number in range(4)]
    flows.append(talk("203.0.113.9", None, "192.0.2.80"))
    assert [*machines(*flows)] == ["192.0.2.5", "192.0.2.80"]
    assert [*machines(*flows, local=["203.0.113.0/24, 192.0.2.80"])] == [
        "192.0.2.80",
        "203.0.113.9",
    ]
    with pytest.raises(UsageError, match="'office' is no network"):
        machines(*flows, local="office")
