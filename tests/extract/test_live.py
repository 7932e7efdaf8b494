import contextlib
import os
import queue

import pytest

from tests.support.captures import Connection, pcap, spaced
from trafficfsl.extract.meter import Promptness
from trafficfsl.extract.plan import plan_extraction
from trafficfsl.threads import Prefetcher


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="this system has no named pipes")
def test_an_open_flow_is_reported_once_when_its_series_is_full(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    run = plan_extraction([tmp_path / "pipe"]).run(promptness=Promptness(packets=2))
    flows = Prefetcher((flow for batch in run for flow in batch.to_pylist()), 9, patient=False)
    packets = Connection().whole()
    times = spaced(8)
    with contextlib.closing(flows):
        with open(tmp_path / "pipe", "wb", buffering=0) as pipe:
            pipe.write(pcap(packets[4::-1], times[4::-1]))  # and out of order
            assert flows.take(timeout=120)["sizes"] == [100, 1000]
            pipe.write(pcap(packets[5:], times[5:])[len(pcap([])) :])
            with pytest.raises(queue.Empty):
                flows.take(timeout=0.5)
        assert list(flows) == []
