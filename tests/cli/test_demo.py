import re

from tests.support.commands import run
from trafficfsl import demo


def test_the_demo_leaves_untaught_traffic_unnamed_and_ends_with_a_timeline_and_an_alert():
    shown = run("demo").stdout
    assert "0 of 32 flows of the other two got a name" in shown
    timeline = re.findall(r"(\S+) +(\w+) +09:\S+ +09:\S+ +[.#]+", shown.split("timeline")[1])
    played = [(f"192.168.1.{r.machine}", r.recording.parent.name) for r in demo.MORNING]
    assert timeline == [replay for replay in played if replay[1] not in demo.NEVER_TAUGHT]
    assert "sftp began at 192.168.1.12" in shown.split("An alert")[1]


def test_saving_the_captures_replaces_no_other_file(tmp_path):
    run("demo", "--save", tmp_path)
    run("demo", "--save", tmp_path)
    (tmp_path / "office.pcap").write_bytes(b"mine")
    assert "exists already" in run("demo", "--save", tmp_path, status=1).output
    assert (tmp_path / "office.pcap").read_bytes() == b"mine"
