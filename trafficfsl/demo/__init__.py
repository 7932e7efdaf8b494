"""The whole product in one go, on the bundled sample."""

import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from trafficfsl.api.fitting import fit
from trafficfsl.api.flows import extract_flows
from trafficfsl.api.watching import watch
from trafficfsl.demo.mixing import Device, Replay, mixed_capture
from trafficfsl.errors import TrafficError
from trafficfsl.storage import whole_or_nothing

SAMPLE = Path(__file__).parents[1] / "sample"
FITTED = ("git", "https", "rsync", "ssh")
ENROLLED_LATER = ("http2", "mqtt", "quic", "sftp")
NEVER_TAUGHT = ("postgresql", "redis")
WATCHED_FOR = "sftp"
SHOTS = 5
TEACHING_CAPTURES = 2  # of each program's four; the others are the test


def recording(program: str, number: int) -> Path:
    return SAMPLE / program / f"{program}-{number}.pcap.gz"


# Three machines, which each run several programs.
MORNING = (
    Replay(10, recording("ssh", 3), start=0, pace=9),
    Replay(10, recording("git", 3), start=50),
    Replay(10, recording("postgresql", 3), start=120, pace=9),
    Replay(10, recording("git", 4), start=215),
    Replay(10, recording("rsync", 3), start=280, pace=9),
    Replay(11, recording("https", 3), start=20, pace=7),
    Replay(11, recording("quic", 3), start=55, pace=9),
    Replay(11, recording("http2", 3), start=170, pace=8),
    Replay(11, recording("quic", 4), start=290),
    Replay(12, recording("redis", 3), start=10, pace=9),
    Replay(12, recording("mqtt", 3), start=100, pace=9),
    Replay(12, recording("sftp", 3), start=240, pace=8),
)
# Ten machines, which each run one.
OFFICE = tuple(
    Replay(20 + number, recording(program, 4), start=10 * number)
    for number, program in enumerate(sorted(FITTED + ENROLLED_LATER + NEVER_TAUGHT))
)
# Five devices that give their names. Two are of one kind.
HOME = (
    Replay(30, recording("quic", 1), 0, device=Device("b827eb", "camera-door", "cam.example.com")),
    Replay(31, recording("mqtt", 1), 5, device=Device("246f28", "thermostat", "iot.example.net")),
    Replay(32, recording("rsync", 1), 9, device=Device("001132", "nas", "backup.example.org")),
    Replay(33, recording("quic", 2), 14, device=Device("b827eb", "pi", "cam.example.com")),
    Replay(34, recording("https", 1), 20, device=Device("daa119", "phone", "www.example.org")),
)


class Outcome(NamedTuple):
    flows: int
    scores: pl.DataFrame
    timeline: pl.DataFrame
    alert: dict[str, Any] | None  # the first that a sensor raises for `WATCHED_FOR`


def run_demo(method: str) -> Outcome:
    flows = extract_flows(SAMPLE).filter(pl.col("sizes").list.len() > 0)
    capture = pl.col("capture").rank("dense").over("label")
    is_fitted = pl.col("label").is_in(FITTED)
    is_enrolled = pl.col("label").is_in(ENROLLED_LATER)
    shots = (
        flows.filter(is_enrolled, capture == 1).group_by("label", maintain_order=True).head(SHOTS)
    )
    model = fit(flows.filter(is_fitted, capture <= TEACHING_CAPTURES), method).enroll(shots)

    learned_by = pl.when(is_fitted).then(pl.lit("fit")).when(is_enrolled).then(pl.lit("enroll"))
    scores = (
        model.predict(flows.filter(capture > TEACHING_CAPTURES))
        .group_by(learned_by.alias("Learned by"), Program="label")
        .agg(
            pl.len().alias("Flows"),
            (pl.col("prediction") == pl.col("label")).sum().alias("Named right"),
            (pl.col("prediction") != pl.col("label")).sum().alias("Named wrong"),
            pl.col("prediction").null_count().alias("Called unknown"),
        )
        .sort("Learned by", "Program", descending=[True, False], nulls_last=True)
        .select("Program", pl.exclude("Program"))
    )
    with tempfile.TemporaryDirectory() as folder:
        mixed = Path(folder, "morning.pcap")
        mixed.write_bytes(mixed_capture(MORNING))
        alerts = (
            event
            for event in list(watch(model, folder, once=True))
            if event["event"]["kind"] == "alert" and event["rule"]["name"] == WATCHED_FOR
        )
        return Outcome(len(flows), scores, model.predict(mixed, by="activity"), next(alerts, None))


def save_captures(folder: Path) -> None:
    """Write captures to try the commands on: examples to teach with, and three mixed ones."""
    sites = {"home.pcap": HOME, "morning.pcap": MORNING, "office.pcap": OFFICE}
    files = {name: mixed_capture(replays) for name, replays in sites.items()}
    for program in FITTED + ENROLLED_LATER:
        for number in range(1, TEACHING_CAPTURES + 1):
            path = recording(program, number)
            files[f"examples/{program}/{path.name}"] = path.read_bytes()
    for name, content in files.items():
        if (folder / name).exists() and (folder / name).read_bytes() != content:
            raise TrafficError(f"{folder / name} exists already. Choose another folder.")
    for name, content in files.items():
        with whole_or_nothing(folder / name) as file:
            file.write(content)
