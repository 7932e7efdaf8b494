import pickle
import warnings

import polars as pl
import pytest

import trafficfsl
from tests.support.mixed import ROUTER_MAC, at
from tests.support.sites import (
    BROADCAST,
    CAMERA,
    PHONE,
    REPEATER,
    announce,
    mac,
    machines,
    site,
    talk,
)
from trafficfsl import TrafficWarning, network
from trafficfsl.network import network as implementation

DAY = 86_400


def network_of(*parts):
    found = network.Network()
    found.add(network.endpoints_of(site(*parts)))
    return found


def phone(own_mac=PHONE):
    return [
        *announce("0.0.0.0", own_mac),
        *announce("fe80::2", own_mac),
        *talk("192.168.1.2", own_mac),
        *(flow for last in "abc" for flow in talk(f"2001:db8:1::{last}", own_mac, flows=2)),
    ]


PHONES_ADDRESSES = ["192.168.1.2", "2001:db8:1::a", "2001:db8:1::b", "2001:db8:1::c", "fe80::2"]


def test_a_machines_addresses_are_joined_by_mac_but_not_through_a_router():
    flows = site(
        announce("0.0.0.0", CAMERA),
        announce("fe80::a", CAMERA),
        talk("2001:db8:1::a", CAMERA, flows=3),
        talk("10.0.0.10", CAMERA, flows=14),
        talk("10.0.0.10", CAMERA, "10.0.0.1", flows=1, start=50),
        announce("fe80::1", ROUTER_MAC),
        talk("10.0.0.11", PHONE, "10.0.0.255", BROADCAST, flows=5),
        talk("10.0.0.11", PHONE, "10.0.7.2", flows=15),
        talk("10.0.0.11", PHONE, "10.0.7.3", flows=15),
        talk("10.0.0.11", PHONE, "10.0.8.8", flows=1, packets_down=0),
    )
    hosts = trafficfsl.hosts(flows)
    assert hosts.columns[:6] == ["host", "addresses", "mac", "first_seen", "last_seen", "flows"]
    assert hosts.select("host", "addresses", "mac", "flows").rows() == [
        ("10.0.0.1", ["10.0.0.1", "fe80::1"], ROUTER_MAC, 2),
        ("10.0.0.10", ["10.0.0.10", "2001:db8:1::a", "fe80::a"], CAMERA, 20),
        ("10.0.0.11", ["10.0.0.11"], PHONE, 36),
        ("10.0.7.2", ["10.0.7.2"], None, 15),
        ("10.0.7.3", ["10.0.7.3"], None, 15),
    ]
    assert hosts.select("first_seen", "last_seen").row(1) == (at(0), at(50.5))


@pytest.mark.parametrize("quiet_flows", [1, 8])
@pytest.mark.parametrize("announces", [False, True])
def test_machines_behind_a_repeater_or_an_inner_router_stay_apart(quiet_flows, announces):
    parts = [talk("10.0.0.10", REPEATER, flows=100), talk("10.0.0.11", REPEATER, flows=quiet_flows)]
    if announces:
        addresses = ("10.0.0.10", "10.0.0.11", "0.0.0.0", "fe80::a", "fe80::b")
        parts += [announce(address, REPEATER) for address in addresses]
    assert machines(*parts) == {"10.0.0.10": ["10.0.0.10"], "10.0.0.11": ["10.0.0.11"]}


@pytest.mark.parametrize(
    ("address", "pause"),
    [("10.0.{}.5", 0), ("10.0.{}.5", 100), ("10.0.0.{}", 100), ("2001:db8:1::{}", 0)],
)
@pytest.mark.parametrize("flows", [1, 8])
def test_many_quiet_machines_behind_a_router_are_no_strays(address, pause, flows):
    parts = [talk(address.format(n), REPEATER, flows=flows, start=n * pause) for n in range(1, 13)]
    assert len(machines(*parts)) == 12


@pytest.mark.parametrize(
    "stray", ["192.0.0.4", "10.133.206.47", "100.99.1.2", "203.0.113.77", "2001:db8:ce11::1"]
)
@pytest.mark.parametrize(("flows", "answers"), [(1, 5), (3, 5), (7, 0)])
def test_a_stray_flow_makes_no_router_of_a_phone(stray, flows, answers):
    found = machines(phone(), talk(stray, PHONE, flows=flows, packets_down=answers))
    assert list(found) == ["192.168.1.2"]
    assert {*found["192.168.1.2"]} == {*PHONES_ADDRESSES, stray}


def test_nor_does_one_that_seems_to_come_from_outside_or_asks_the_resolver():
    inward = talk("198.51.100.7", ROUTER_MAC, "203.0.113.77", PHONE, flows=1)
    asking = talk("203.0.114.1", PHONE, "192.168.1.1", flows=1)
    found = machines(phone(), inward, asking)
    assert list(found) == ["192.168.1.1", "192.168.1.2"]
    assert {*PHONES_ADDRESSES} <= {*found["192.168.1.2"]}


@pytest.mark.parametrize(("names", "count"), [("ab", 2), ("aa", 1)])
def test_names_tell_a_repeaters_devices_from_a_new_lease(names, count):
    parts = [
        announce(f"10.0.0.{n}", REPEATER, 100 * n, client_name=name)
        + talk(f"10.0.0.{n}", REPEATER, start=100 * n)
        for n, name in enumerate(names, 2)
    ]
    assert len(machines(*parts)) == count


def test_a_device_keeps_the_address_that_it_has_while_it_is_set_up():
    setting_up = talk("192.168.0.20", CAMERA, "224.0.0.22", "01:00:5e:00:00:16")
    working = talk("10.0.0.10", CAMERA, "10.0.0.255", BROADCAST, flows=18)
    assert machines(setting_up, working) == {"10.0.0.10": ["10.0.0.10", "192.168.0.20"]}


def test_leases_change_and_pass_on():
    assert machines(
        talk("10.0.0.10", CAMERA, flows=9),
        talk("10.0.0.12", CAMERA, start=1000),
        talk("10.0.0.10", PHONE, start=2000),
    ) == {CAMERA: ["10.0.0.10", "10.0.0.12"], PHONE: ["10.0.0.10"]}


def test_a_new_lease_and_prefix_each_day_are_one_machines():
    days = [
        announce("fe80::2", PHONE, day * DAY)
        + announce(f"10.0.0.{day + 2}", PHONE, day * DAY)
        + talk(f"10.0.0.{day + 2}", PHONE, start=day * DAY)
        + talk(f"2001:db8:{day + 1}::2", PHONE, start=day * DAY)
        for day in range(7)
    ]
    assert [len(addresses) for addresses in machines(*days).values()] == [15]


def visits(name, first_byte, pause):
    return [
        announce("0.0.0.0", mac(day, first_byte), day * pause, client_name=name)
        + talk(f"10.0.0.{day + 2}", mac(day, first_byte), start=day * pause + 1)
        for day in range(3)
    ]


def test_a_name_joins_random_macs_that_follow_each_other():
    hosts = trafficfsl.hosts(site(*visits("phone-7", "06", DAY)))
    assert hosts.select("name", "mac", "is_random_mac", "vendor", "flows").rows() == [
        ("phone-7", mac(2, "06"), True, None, 27)
    ]
    assert len(machines(*visits("iPhone", "06", 5))) == 3
    assert len(machines(*visits("ESP32", "00", DAY))) == 3
    assert len(machines(*visits(None, "06", DAY))) == 3


@pytest.mark.parametrize("segment", ["vlan", "tunnel_id"])
@pytest.mark.parametrize("macs", [(mac(1), mac(2)), (mac(1), mac(1)), (None, None)])
@pytest.mark.parametrize(("count", "pause"), [(1, 0), (1, 100), (3, 0)])
def test_two_segments_with_the_same_addresses_stay_apart(segment, macs, count, pause):
    flows = site(
        *(
            talk(f"10.0.0.{last + 2}", own_mac, start=pause * number, **{segment: number})
            for number, own_mac in enumerate(macs, 1)
            for last in range(count)
        )
    )
    hosts = trafficfsl.hosts(flows)
    assert hosts["host"].n_unique() == len(hosts) == 2 * count
    assert sorted(hosts[segment]) == [1] * count + [2] * count


def with_digests(flows, delay=0):
    """Give each flow sizes of its own, and let it pass `delay` seconds later."""
    later = at(delay) - at(0)
    return [
        flow | {"payload_bytes_up": 100 + number, "start_time": flow["start_time"] + later}
        for number, flow in enumerate(flows)
    ]


@pytest.mark.parametrize(
    ("other_start", "back", "count"), [(1000, 2000, 1), (10, 2000, 2), (26, 50, 2)]
)
def test_a_machine_may_return_to_its_lease(other_start, back, count):
    stays = (("10.0.0.10", 0), ("10.0.0.12", other_start), ("10.0.0.10", back))
    parts = [talk(address, PHONE, "10.0.0.1", start=start) for address, start in stays]
    assert len(machines(*map(with_digests, parts))) == 1 + count


def test_an_address_that_never_answers_is_not_its_gateways():
    asking = [talk("10.0.0.2", PHONE, server) for server in ("10.0.0.1", None)]
    setting_up = talk("192.168.20.3", PHONE, "192.168.20.100", packets_down=0)
    assert machines(*asking, setting_up)["10.0.0.1"] == ["10.0.0.1"]


def copies_in(*parts):
    return network_of(*parts).owners().filter("is_copy")["host"].to_list()


def test_a_trunk_shows_each_machine_once():
    asking = with_digests(talk("10.0.10.5", PHONE, "10.0.20.5", vlan=10))
    routed = with_digests(talk("10.0.10.5", ROUTER_MAC, "10.0.20.5", CAMERA, vlan=20), 0.0002)
    others = [
        talk(f"10.0.{vlan}.5", own_mac, server, vlan=vlan)
        for vlan, own_mac in ((10, PHONE), (20, CAMERA))
        for server in (None, f"10.0.{vlan}.1")
    ]
    untagged = talk("10.0.10.5", PHONE)
    hosts = trafficfsl.hosts(site(asking, routed, *others, untagged))
    assert hosts.select("addresses", "mac").rows() == [
        (["10.0.10.1", "10.0.20.1"], ROUTER_MAC),
        (["10.0.10.5"], PHONE),
        (["10.0.20.5"], CAMERA),
    ]
    assert copies_in(asking, routed, *others) == ["10.0.10.5"]


@pytest.mark.parametrize("outer", ["203.0.113.5", "100.72.0.9", "10.9.9.9"])
@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("has_macs", [True, False])
def test_a_nats_outer_address_repeats_the_flows_inside(outer, count, has_macs):
    def own(number):
        return mac(number) if has_macs else None

    inside = [
        flow for n in range(count) for flow in talk(f"192.168.1.{n + 2}", own(n), None, flows=30)
    ]
    outside = [
        flow | {"client_ip": outer, "client_mac": own(50), "server_mac": own(51)} for flow in inside
    ]
    its_own = talk(outer, own(50), "198.51.100.53", own(51), flows=4, payload_bytes_up=40)
    assert copies_in(with_digests(inside), with_digests(outside, 0.0001), its_own) == [outer]


@pytest.mark.parametrize(
    ("other", "delay"), [("10.0.0.3", 0.001), ("10.0.9.3", 0), ("10.0.9.3", 0.05)]
)
def test_twins_that_keep_the_same_hours_are_no_copies(other, delay):
    twin = with_digests(talk(other, PHONE), delay)
    assert copies_in(with_digests(talk("10.0.0.2", CAMERA)), twin) == []


def test_a_lone_clients_two_families_are_joined_without_macs():
    both = [talk("10.8.0.2"), talk("fd00:8::2"), talk("10.8.0.2", None, "10.8.0.1")]
    assert machines(*both) == {"10.8.0.1": ["10.8.0.1"], "10.8.0.2": ["10.8.0.2", "fd00:8::2"]}
    assert len(machines(*both, talk("10.8.0.3"))) == 4
    assert len(machines(*both, talk("fd00:8::3"))) == 4


@pytest.mark.parametrize(("own_mac", "files"), [(None, "ab"), (None, "aa"), (PHONE, "ab")])
def test_files_that_may_be_of_different_phones_give_a_warning(own_mac, files):
    parts = [talk("10.215.173.1", own_mac, capture=name) for name in files]
    with warnings.catch_warnings(record=True) as told:
        warnings.simplefilter("always")
        assert len(machines(*parts)) == 1
    is_in_doubt = own_mac is None and files == "ab"
    assert [warning.category for warning in told] == [TrafficWarning] * is_in_doubt


def test_hashed_macs_still_tell_machines_apart():
    def hashed(flows):
        return site(*flows).with_columns(pl.col("client_mac", "server_mac").hash().cast(pl.String))

    flows = [talk(f"10.0.0.{number + 2}", mac(number)) for number in range(8)]
    flows += [
        announce("fe80::2", mac(0)),
        talk("10.0.0.2", mac(0), "10.0.0.255", BROADCAST, packets_down=0),
    ]
    hosts = trafficfsl.hosts(hashed(flows))
    assert hosts["addresses"].list.len().to_list() == [2] + [1] * 7
    assert hosts["vendor"].count() == hosts["is_random_mac"].count() == 0


def test_an_import_needs_only_a_name_for_each_client():
    flows = site([{"client_ip": name} for name in ("phone-1", "phone-2", None, "10.0.0.2")])
    assert trafficfsl.hosts(flows)["host"].to_list() == ["10.0.0.2", "phone-1", "phone-2"]


def test_every_client_has_an_owner_in_whatever_order_the_flows_come(monkeypatch):
    monkeypatch.setattr(implementation, "FLOWS_AT_ONCE", 10)
    remote = talk("203.0.113.9", ROUTER_MAC, "192.168.1.2", PHONE)
    parts = [phone(), remote, talk("0.0.0.0", None), *visits("phone-7", "06", DAY)]
    whole = network_of(*parts)
    ends = network.endpoints_of(site(*parts))
    pieces = network.Network()
    for piece in ends.sample(fraction=1, shuffle=True, seed=0).iter_slices(7):
        pieces = pickle.loads(pickle.dumps(pieces))
        pieces.add(piece)
    assert pieces.hosts().equals(whole.hosts())
    assert pieces.owners().sort("endpoint").equals(whole.owners().sort("endpoint"))
    owners = ends.join(whole.owners(), left_on="client", right_on="endpoint", validate="m:1")
    assert len(owners) == len(ends)
    assert {*owners.select("host", "is_local").rows()} == {
        ("192.168.1.2", True),
        ("10.0.0.2", True),
        ("203.0.113.9", False),
        ("0.0.0.0", False),
    }


def test_a_sensor_forgets_old_addresses_but_no_living_machine():
    found = network.Network()
    keys = set()
    sizes = []
    for day in range(8):
        start = day * DAY
        flows = site(
            announce("0.0.0.0", mac(day, "06"), start, client_name="phone-7"),
            talk(f"2001:db8:1::{day}", mac(day, "06"), start=start, dns_name=f"{day}.example.org"),
            talk(f"10.0.1.{day}", mac(day), f"198.51.100.{day}", start=start, payload_bytes_up=day),
        )
        found.add(network.endpoints_of(flows))
        found.forget_before(int(at(start - 1).timestamp()) * 10**6)
        hosts = found.hosts()
        assert hosts["addresses"].to_list() == [[f"10.0.1.{day}"], [f"2001:db8:1::{day}"]]
        keys.add(hosts["machine"][1])
        sizes.append(len(found.owners()))
    assert len(keys) == 1
    assert sizes[-1] == sizes[1]
