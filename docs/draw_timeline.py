"""Draws timeline.png: the timeline that the tutorial ends with."""

import contextlib
import tempfile
from pathlib import Path

import matplotlib

import trafficfsl
from trafficfsl.demo import save_captures
from trafficfsl.evaluation.reports import charts, time_charts

with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
    save_captures(Path(folder))
    model = trafficfsl.fit("examples")
    model = model.enroll("office.pcap", label="redis", where="client_ip = '192.168.1.26'")
    activities = model.predict("morning.pcap", by="activity").sort("client_ip", "first_seen")
activities = activities.rename({"client_ip": "host"})
span = (activities["first_seen"].min(), activities["last_seen"].max())
with matplotlib.rc_context(charts.STYLE):
    figure = time_charts.timeline(activities, span, time_charts.class_colours(activities))
    figure.savefig(Path(__file__).with_name("timeline.png"), dpi=130, metadata={"Software": None})
