"""Times `watch`: beside `predict`, with a hundred detectors beside one, and from packet to alert.

python extract/sensor_speed.py CAPTURES FLOWS.parquet [--scale 0.25] [--only rotated latency]

The captures make the benchmark's `large` workload. The labelled flows make the models: one of all
their classes, and detectors of one class each. It needs Wireshark's editcap.
"""

import argparse
import json
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import polars as pl
from workloads import Workloads

import trafficfsl
from trafficfsl import demo
from trafficfsl.demo.mixing import FILE_HEADER_BYTES, RECORD, Replay, mixed_capture

COMMAND = [sys.executable, "-P", "-m", "trafficfsl"]
FILES = 100
DETECTORS = 100
SHOTS = 20
LAUNCHES = ("git", "quic", "https", "ssh", "mqtt")  # QUIC's flows never close


def rotated(capture: Path) -> Path:
    folder = capture.with_name("rotated")
    if not folder.exists():
        counted = subprocess.check_output(["capinfos", "-cMTr", capture], text=True)
        packets_a_file = -(-int(counted.split()[-1]) // FILES)
        with tempfile.TemporaryDirectory(dir=capture.parent) as scratch:
            (pieces := Path(scratch, "pieces")).mkdir()
            cut = ["editcap", "-F", "pcap", "-c", str(packets_a_file)]
            subprocess.run([*cut, capture, pieces / "large.pcap"], check=True)
            pieces.rename(folder)
    return folder


def models_of(table: Path, folder: Path) -> tuple[Path, list[Path]]:
    whole = folder / "all.safetensors"
    detectors = [folder / f"detector-{number}.safetensors" for number in range(DETECTORS)]
    if not whole.exists():
        flows = trafficfsl.read_flows(table).sample(fraction=1, shuffle=True, seed=0)
        classes = flows["label"].unique().sort()
        for number, path in enumerate(detectors):
            turn, name = number // len(classes), classes[number % len(classes)]
            own = flows.filter(label=name).slice(turn * SHOTS, SHOTS)
            trafficfsl.fit(own, label=name).save(path)
        trafficfsl.fit(flows.group_by("label", maintain_order=True).head(SHOTS)).save(whole)
    return whole, detectors


def compare(commands: dict[str, list[object]], repeats: int) -> None:
    """A first run warms the caches. Then the commands take turns."""
    runs = []
    for turn in range(repeats + 1):
        for name, arguments in commands.items():
            with tempfile.TemporaryDirectory() as folder:
                before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
                started = time.perf_counter()
                command = [*COMMAND, *map(str, arguments), "-o", "out.jsonl"]
                subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
                seconds = time.perf_counter() - started
                used = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
                lines = len(Path(folder, "out.jsonl").read_bytes().splitlines())
            runs.append((name, turn, seconds, used, lines))
    table = pl.DataFrame(runs, ["command", "turn", "seconds", "processor", "lines"], orient="row")
    medians = table.filter(pl.col("turn") > 0).drop("turn").group_by("command", maintain_order=True)
    times = pl.col("seconds", "processor")
    print(medians.median().with_columns((times / times.first()).name.suffix(" ratio")))


def latencies(scratch: Path, is_pipe: bool) -> list[float]:
    """Play the first connection of each launch in real time, and wait for its alert."""
    model = scratch / "sample.safetensors"
    trafficfsl.fit(demo.SAMPLE).save(model)
    (scratch / "in").mkdir(exist_ok=True)
    command = [*COMMAND, "watch", model, "--input", "-" if is_pipe else scratch / "in"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    found = []
    with (
        subprocess.Popen(command, bufsize=0, **pipes) as sensor,
        (scratch / "in/a.pcap").open("wb", buffering=0) as file,
    ):
        recorder = sensor.stdin if is_pipe else file
        for number, program in enumerate(LAUNCHES * 2):
            replay = Replay(10 + number, demo.recording(program, 3), start=3 * number, pace=100)
            content = mixed_capture([replay])
            recorder.write(content[:FILE_HEADER_BYTES] if number == 0 else b"")
            play_first_connection(content, recorder)
            sent = time.perf_counter()
            while json.loads(sensor.stdout.readline())["event"]["action"] != "activity-started":
                pass
            found.append(time.perf_counter() - sent)
        sensor.terminate()
        sensor.stdout.readall()
    return found[1:]  # the first waits for the sensor to start


def play_first_connection(content: bytes, recorder) -> None:
    at = FILE_HEADER_BYTES
    previous = None
    while True:
        seconds, microseconds, length, _ = RECORD.unpack_from(content, at)
        stamp = seconds + microseconds / 1e6
        if previous and stamp - previous > 10:
            return
        time.sleep(stamp - (previous or stamp))
        recorder.write(content[at : at + RECORD.size + length])
        at += RECORD.size + length
        previous = stamp


def main() -> None:
    measures = ["rotated", "detectors", "latency"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("captures", type=Path)
    parser.add_argument("table", type=Path)
    parser.add_argument("--only", nargs="+", choices=measures, default=measures)
    parser.add_argument("--scale", type=float, default=1.0, help="shrink the workload")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--work", type=Path, help="keep the workload here (8 GB at scale 1)")
    given = parser.parse_args()
    work = (
        given.work or Path("runs", f"workloads-{given.captures.name}-{given.scale:g}")
    ).resolve()
    if {"rotated", "detectors"} & {*given.only}:
        capture = Workloads(given.captures, work, given.scale).path("large.pcap")
        watch = ["watch", "--input", rotated(capture), "--state", "state", "--once"]
        model, detectors = models_of(given.table, work)
    if "rotated" in given.only:
        predict = ["predict", model, capture, "--by", "activity"]
        compare({"predict": predict, "watch": [*watch, model]}, given.repeats)
    if "detectors" in given.only:
        compare({"one": [*watch, detectors[0]], "all": [*watch, *detectors]}, given.repeats)
    for name, is_pipe in (("pipe", True), ("folder", False)) if "latency" in given.only else ():
        with tempfile.TemporaryDirectory() as scratch:
            seconds = latencies(Path(scratch), is_pipe)
        print(f"{name}: median {statistics.median(seconds):.2f} s, longest {max(seconds):.2f} s")


if __name__ == "__main__":
    main()
