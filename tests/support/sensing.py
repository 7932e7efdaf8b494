"""Captures as lists of (microseconds, record), and ways to compare a sensor's events."""

import functools
import gzip
import json

from trafficfsl import demo
from trafficfsl.demo.mixing import FILE_HEADER_BYTES, RECORD, Replay, mixed_capture

HEADER = mixed_capture([Replay(1, demo.recording("git", 1), 0)])[:FILE_HEADER_BYTES]
SECOND = 10**6


def records_of(replays):
    content = mixed_capture(replays)
    records = []
    at = FILE_HEADER_BYTES
    while at < len(content):
        seconds, microseconds, length, _ = RECORD.unpack_from(content, at)
        records.append((seconds * SECOND + microseconds, content[at + 8 : at + 16 + length]))
        at += RECORD.size + length
    return records


@functools.cache
def MORNING():
    return records_of(demo.MORNING)


def launch(program, start=0, machine=10, pace=1):
    return records_of([Replay(machine, demo.recording(program, 3), start, pace)])


def content_of(records):
    stamps = (divmod(time, SECOND) for time, _ in records)
    return b"".join(
        seconds.to_bytes(4, "little") + fraction.to_bytes(4, "little") + rest
        for (seconds, fraction), (_, rest) in zip(stamps, records)
    )


def write(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    content = HEADER + content_of(records)
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    return path


def pieces(records, count):
    size = -(-len(records) // count)
    return [records[at : at + size] for at in range(0, len(records), size)]


def events_in(path):
    lines = path.read_text().splitlines(keepends=True) if path.exists() else []
    return [json.loads(line) for line in lines if line.endswith("\n")]


def of_action(events, prefix):
    return [event for event in events if event["event"]["action"].startswith(prefix)]


def timeless(events):
    """Leave out the one field that the wall clock has a say in."""
    return [event | {"trafficfsl": event["trafficfsl"] | {"lag_seconds": 0}} for event in events]


def ended(events):
    """Return what the ended activities were, by their ids."""
    return {
        event["event"]["id"]: (event["rule"]["name"], event["trafficfsl"]["flow_count"])
        for event in of_action(events, "activity-ended")
    }
