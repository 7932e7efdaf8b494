import gzip
import io
import shutil
import tarfile
import zipfile

import pytest

import trafficfsl
from tests.support.captures import pcap, udp
from tests.support.commands import run

CAPTURE = pcap([udp()])


def zipped():
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("a.pcap", CAPTURE)
    return content.getvalue()


def tarred():
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w") as archive:
        member = tarfile.TarInfo("a.pcap")
        member.size = len(CAPTURE)
        archive.addfile(member, io.BytesIO(CAPTURE))
    return content.getvalue()


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in/day").mkdir(parents=True)
    (tmp_path / "in/day/a.pcap").write_bytes(CAPTURE)
    return tmp_path / "in"


@pytest.mark.parametrize(
    ("name", "content", "advice"),
    [
        ("old.zip", zipped(), "zip archive. Unpack"),
        ("backup", gzip.compress(tarred()), "tar archive. Unpack"),
        ("b.pcap.gz.gz", gzip.compress(gzip.compress(CAPTURE)), "compressed twice"),
        ("b.pcap.Z", b"\x1f\x9d\x90" + CAPTURE, "Unpack"),
        ("sun", b"snoop\0\0\0\0\0\0\2\0\0\0\4", "editcap"),
        ("windows.cap", b"GMBU\x03\x02" + bytes(200), "editcap"),
        ("card.ERF.gz", gzip.compress(bytes(200)), "editcap"),
        ("PktMon.etl", bytes(200), "etl2pcap"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_archive_or_a_foreign_capture_is_named_with_the_remedy(folder, name, content, advice):
    (folder / name).write_bytes(content)
    result = run("extract", folder, folder.with_name("o.parquet"), status=1)
    assert name in result.stderr and advice in result.stderr
    assert len(trafficfsl.read_flows(folder.with_name("o.parquet"))) == 1


def test_documents_are_no_archives_and_a_capture_may_have_any_name(folder):
    for name in ("labels.xlsx", "app.apk"):
        (folder / name).write_bytes(zipped())
    (folder / "converted.erf").write_bytes(CAPTURE)
    assert "2 read, 2 ignored" in run("extract", folder, folder.with_name("o.parquet")).stdout


@pytest.mark.parametrize("name", ["archive.zip", "solaris.snoop"])
def test_the_reported_ones_are_not_passed_over(shared, folder, name):
    shutil.copy(shared / "captures/more-reported" / name, folder)
    with pytest.raises(trafficfsl.TrafficError, match=name):
        trafficfsl.extract_flows(folder)


def test_a_link_to_a_capture_that_is_there_anyway_is_passed_over(folder):
    (folder / "latest.pcap").symlink_to("day/a.pcap")
    (folder / "current").symlink_to("day")
    assert trafficfsl.extract_flows(folder)["capture"].to_list() == ["day/a.pcap"]
    assert trafficfsl.extract_flows(folder / "latest.pcap")["capture"].to_list() == ["latest.pcap"]
