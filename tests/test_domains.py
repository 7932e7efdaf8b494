import polars as pl

from trafficfsl.domains import flow_domains, registered_domains

DOMAINS = {
    "www.BBC.co.uk.": "bbc.co.uk",
    "example.com": "example.com",
    "a.b.city.kobe.jp": "city.kobe.jp",
    "bucket.s3.amazonaws.com": "amazonaws.com",
    "_dns.xn--bcher-kva.xn--p1ai": "xn--bcher-kva.xn--p1ai",
    "example.com.wlan0": None,
    "www.shop.example": "shop.example",
    "co.uk": None,
    "printer": None,
    "printer.local": None,
    "1.2.0.192.in-addr.arpa": None,
    "192.0.2.1": None,
    "[::ffff:192.0.2.1]": None,
    "=cmd().example.com": None,
    "": None,
    None: None,
}


def test_names_give_their_registered_domains():
    assert registered_domains(pl.Series([*DOMAINS])).to_list() == [*DOMAINS.values()]
    assert registered_domains(pl.Series([None])).to_list() == [None]
    assert registered_domains(pl.Series([], dtype=pl.String)).dtype == pl.String


def test_a_flow_has_the_domain_of_the_first_name_that_has_one():
    flows = pl.DataFrame(
        {
            "server_name": ["a.one.example", "192.0.2.1", None],
            "dns_name": ["two.example", "two.example", None],
        }
    )
    assert flow_domains(flows).to_list() == ["one.example", "two.example", None]
