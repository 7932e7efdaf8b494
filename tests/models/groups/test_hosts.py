import polars as pl
import pytest

import trafficfsl
from tests.support.mixed import ROUTER_MAC, at, joined, placed
from trafficfsl import UsageError

CAMERA, PHONE, BROADCAST = "02:00:00:00:00:0a", "02:00:00:00:00:0b", "ff:ff:ff:ff:ff:ff"


def sent(flows, client, mac, server="198.51.100.7", server_mac=ROUTER_MAC, **columns):
    return placed(flows, client, server_ip=server, client_mac=mac, server_mac=server_mac, **columns)


def named(hosts):
    return dict(hosts.select("host", "prediction").rows())


def test_a_machines_addresses_are_joined_by_mac_but_not_through_a_router(apps_model, launch):
    own, other = launch(0), launch(9)
    flows = joined(
        sent(own[:1], "0.0.0.0", CAMERA, "255.255.255.255", BROADCAST),
        sent(own[1:2], "fe80::a", CAMERA, "ff02::fb", "33:33:00:00:00:fb"),
        sent(own[2:5], "2001:db8:1::a", CAMERA, "2001:db8:99::1"),
        sent(own[5:19], "10.0.0.10", CAMERA),
        sent(own[19:], "10.0.0.10", CAMERA, "10.0.0.1", start=50),
        sent(other[:1], "fe80::1", ROUTER_MAC, "ff02::1", "33:33:00:00:00:01"),
        sent(other[:5], "10.0.0.11", PHONE, "10.0.0.255", BROADCAST),
        sent(other[5:], "10.0.0.11", PHONE, "10.0.7.2"),
        sent(other[5:], "10.0.0.11", PHONE, "10.0.7.3"),
        sent(other[:1], "10.0.0.11", PHONE, "10.0.8.8", packets_down=0),
    )
    hosts = apps_model.predict(flows, by="host")
    assert hosts.columns[:6] == ["host", "addresses", "mac", "first_seen", "last_seen", "flows"]
    assert hosts.select("host", "addresses", "mac", "flows", "prediction").rows() == [
        ("10.0.0.1", ["10.0.0.1", "fe80::1"], ROUTER_MAC, 2, None),
        ("10.0.0.10", ["10.0.0.10", "2001:db8:1::a", "fe80::a"], CAMERA, 20, "app00"),
        ("10.0.0.11", ["10.0.0.11"], PHONE, 36, None),
        ("10.0.7.2", ["10.0.7.2"], None, 15, None),
        ("10.0.7.3", ["10.0.7.3"], None, 15, None),
    ]
    assert hosts["first_seen"][1] == at(0)
    assert hosts["last_seen"][1] > at(50)


def test_machines_behind_an_inner_router_stay_apart(apps_model, launch):
    flows = joined(sent(launch(0), "10.0.0.10", CAMERA), sent(launch(1), "10.0.0.11", CAMERA))
    expected = {"10.0.0.10": "app00", "10.0.0.11": "app01"}
    assert named(apps_model.predict(flows, by="host")) == expected


def test_a_device_keeps_the_address_that_it_has_while_it_is_set_up(apps_model, launch):
    flows = joined(
        sent(launch(0)[:2], "192.168.0.20", CAMERA, "224.0.0.22", "01:00:5e:00:00:16"),
        sent(launch(0)[2:], "10.0.0.10", CAMERA, "10.0.0.255", BROADCAST),
    )
    hosts = apps_model.predict(flows, by="host")
    assert hosts["addresses"].to_list() == [["10.0.0.10", "192.168.0.20"]]


def test_leases_change_and_pass_on(apps_model, launch):
    flows = joined(
        sent(launch(0), "10.0.0.10", CAMERA),
        sent(launch(0, 3)[:9], "10.0.0.12", CAMERA, start=1000),
        sent(launch(1), "10.0.0.10", PHONE, start=2000),
    )
    hosts = apps_model.predict(flows, by="host")
    assert hosts.select("host", "addresses", "prediction").rows() == [
        (CAMERA, ["10.0.0.10", "10.0.0.12"], "app00"),
        (PHONE, ["10.0.0.10"], "app01"),
    ]


@pytest.mark.parametrize("own_flows", [0, 4])
def test_a_phone_that_talks_to_a_bridge_is_not_the_bridge(apps_model, launch, own_flows):
    flows = joined(
        placed(launch(0)[:own_flows], "10.0.0.10"),
        placed(launch(0)[own_flows:], "10.0.0.11", server_ip="10.0.0.10"),
    )
    assert named(apps_model.predict(flows, by="host")) == {"10.0.0.10": "app00", "10.0.0.11": None}


def test_cameras_that_send_to_one_recorder_are_the_cameras(apps_model, launch):
    cameras = {f"10.0.0.{capture}": launch(0, capture) for capture in (2, 3, 4)}
    flows = joined(*(placed(own, ip, server_ip="10.0.0.9") for ip, own in cameras.items()))
    expected = dict.fromkeys(cameras, "app00") | {"10.0.0.9": None}
    assert named(apps_model.predict(flows, by="host")) == expected


def test_a_busy_machine_is_not_named_for_all_that_it_also_does(apps_model, applications):
    flows = placed(applications.filter(pl.col("capture").str.contains("/[2-5]$")))
    assert named(apps_model.predict(flows, by="host")) == {"10.0.0.5": None}


def test_a_public_network_is_found_or_given(apps_model, launch):
    outward = [placed(launch(0), "192.0.2.5", server_ip=f"198.51.{n}.1") for n in range(4)]
    inward = placed(launch(9), "203.0.113.9", server_ip="192.0.2.80")
    flows = joined(*outward, inward)
    assert named(apps_model.predict(flows, by="host")) == {"192.0.2.5": "app00", "192.0.2.80": None}
    given = apps_model.predict(flows, by="host", local=["203.0.113.0/24, 192.0.2.80"])
    assert given["host"].to_list() == ["192.0.2.80", "203.0.113.9"]
    with pytest.raises(UsageError, match="'office' is no network"):
        apps_model.predict(flows, by="host", local="office")
    with pytest.raises(UsageError, match="Add --by host"):
        apps_model.predict(flows, local="10.0.0.0/8")


def test_an_import_needs_only_a_name_for_each_client(apps_model, launch):
    flows = launch(0).with_columns(client_ip=pl.lit("phone-1"))
    assert named(apps_model.predict(flows, by="host")) == {"phone-1": "app00"}


def test_a_machine_that_runs_two_classes_alike_has_neither_name(apps_model, launch):
    flows = joined(placed(launch(0)), placed(launch(1), start=100))
    assert named(apps_model.predict(flows, by="host")) == {"10.0.0.5": None}
    assert apps_model.predict(flows, by="capture")["prediction"].to_list() == [None]


def test_a_device_is_not_named_for_the_requests_that_all_devices_send(launch):
    def with_housekeeping(flows):
        requests = flows.head(3).with_columns(
            sizes=pl.Series([[300, 300], [308] * 4, [8]], dtype=flows["sizes"].dtype),
            directions=pl.Series([[1, 1], [1] * 4, [1]], dtype=flows["directions"].dtype),
            gaps=pl.Series([[0, 1], [0, 1, 1, 1], [0]], dtype=flows["gaps"].dtype),
        )
        return joined(requests, flows)

    model = trafficfsl.fit(with_housekeeping(launch(0)[:3]), label="plug")
    own, other = (placed(with_housekeeping(launch(app)[:3])) for app in (0, 9))
    assert named(model.predict(own, by="host")) == {"10.0.0.5": "plug"}
    assert named(model.predict(other, by="host")) == {"10.0.0.5": None}
    assert named(model.predict(other.head(3), by="host")) == {"10.0.0.5": None}
