"""Draws timeline.png: the demo's timeline, from the bundled sample."""

from pathlib import Path

import matplotlib

from trafficfsl.demo import run_demo
from trafficfsl.evaluation.reports import charts, time_charts
from trafficfsl.models.methods.registry import DEFAULT_METHOD

activities = run_demo(DEFAULT_METHOD).timeline.sort("client_ip", "first_seen")
span = (activities["first_seen"].min(), activities["last_seen"].max())
with matplotlib.rc_context(charts.STYLE):
    figure = time_charts.timeline(activities, span, time_charts.class_colours(activities))
    figure.savefig(Path(__file__).with_name("timeline.png"), dpi=130, metadata={"Software": None})
