"""What a sensor tells, as documents of the Elastic Common Schema (ECS).

A field without a value is left out. Times are the capture's.
"""

import datetime
import hashlib
import json
import time
from collections.abc import Iterable
from typing import Any, TypeAlias

from trafficfsl.domains import HOST_NAME_COLUMNS
from trafficfsl.extract.pacing import MINUTE, Minute
from trafficfsl.extract.report import USED
from trafficfsl.sensor.activities import Row
from trafficfsl.sensor.detectors import Detector

Event: TypeAlias = dict[str, Any]
ECS_VERSION = "8.11.0"
EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
# event.kind, event.category and event.type, of the values that ECS allows.
CATEGORIES = {
    "activity-started": ("alert", ["network", "intrusion_detection"], ["start", "info"]),
    "activity-ended": ("event", ["network", "intrusion_detection"], ["end", "info"]),
    "host-new": ("event", ["host"], ["info"]),
    "host-named": ("event", ["host"], ["info"]),
    "host-changed": ("alert", ["host"], ["change"]),
    "stats": ("metric", ["network"], ["info"]),
}
_ENCODER = json.JSONEncoder(separators=(",", ":"), check_circular=False)


def as_line(event: Event) -> str:
    """All but printable ASCII is escaped, so that no name can steer a terminal."""
    return _ENCODER.encode(event).replace("\x7f", "\\u007f") + "\n"


def event_key(event: Event) -> str:
    """Return what no other event of a sensor has."""
    ruleset = event.get("rule", {}).get("ruleset")
    return f"{event['event']['action']} {event['event']['id']} {ruleset}"


def identifier(*facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def activity_event(row: Row, detector: Detector, settings: str) -> Event:
    flows = [
        _present(flow | {"start_time": _text_of(flow["start_time"])}) for flow in row["evidence"]
    ]
    is_start = row["event"] == "started"
    state = "began" if is_start else "ended" if row["prediction"] else "was withdrawn"
    return _event(
        f"activity-{row['event']}",
        row["id"],
        row["decided" if is_start else "end"],
        (row["start"], row["end"]),
        f"{row['nearest']} {state} at {row['client_ip']}",
        rule=_rule(row["nearest"], detector),
        source=_source(row["client_ip"], row["mac"]),
        related={
            "ip": _distinct(flow.get("server_ip") for flow in flows),
            "hosts": _distinct(flow.get(name) for flow in flows for name in HOST_NAME_COLUMNS),
        },
        network={
            "community_id": _distinct(flow.get("community_id") for flow in flows),
            "vlan": row["vlan"] and {"id": str(row["vlan"])},
        },
        trafficfsl={
            **_verdict(row, detector),
            "is_withdrawn": row["prediction"] is None,
            "flow_count": row["flows"],
            "payload_bytes": row["payload_bytes"],
            "flows": flows,
            "settings": settings,
        },
    )


def host_event(row: Row, detector: Detector | None) -> Event:
    was = row.get("previous")
    now = row.get("prediction")
    message = {
        "new": f"{row['host']} is new",
        "named": f"{row['host']} looks like {now}",
        "changed": f"{row['host']} no longer looks like {was}" + (f", but {now}" if now else ""),
    }
    span = (_microseconds_of(row["first_seen"]), _microseconds_of(row["last_seen"]))
    is_new = row["event"] == "new"
    return _event(
        f"host-{row['event']}",
        identifier(row["machine"], *(() if is_new else (was, now, row["changes"]))),
        span[0] if is_new else row["time"],
        span,
        message[row["event"]],
        rule=detector and _rule(was or now, detector),
        source=_source(next(iter(row["addresses"]), None), row["mac"]),
        related={"ip": row["addresses"], "hosts": row["domains"]},
        network={"vlan": row["vlan"] and {"id": str(row["vlan"])}},
        trafficfsl={
            **(_verdict(row, detector) if detector else {}),
            **{name: row[name] for name in ("name", "vendor", "is_random_mac")},
            "flow_count": row["flows"],
            "prediction": now,
            "previous": was,
        },
    )


def stats_event(minute: Minute, failed_files: int) -> Event:
    skipped = {reason: count for reason, count in minute.frames.items() if reason != USED}
    packets = sum(minute.frames.values())
    end = (minute.start + MINUTE) // 1000
    return _event(
        "stats",
        identifier(minute.start, minute.frames_before, packets),
        end,
        (minute.start // 1000, end),
        f"{packets:,} packets, {minute.flows:,} new flows",
        trafficfsl={
            "packets": packets,
            "flow_count": minute.flows,
            "lag_seconds": round(time.time() - minute.told_at / 1e9, 3),
            "dropped": {
                "packets": sum(skipped.values()),
                "reasons": skipped,
                "evicted_flows": minute.evicted,
                "files": failed_files,
            },
        },
    )


def _event(
    action: str, event_id: str, moment: int, span: tuple[int, int], message: str, **fields: Any
) -> Event:
    """Times are microseconds."""
    kind, category, types = CATEGORIES[action]
    event = {
        "action": action,
        "id": event_id,
        "kind": kind,
        "category": [*category],
        "type": [*types],
        "module": "trafficfsl",
        "start": _text_at(span[0]),
        "end": _text_at(span[1]),
        "duration": 1000 * (span[1] - span[0]),
    }
    common = {"@timestamp": _text_at(moment), "message": message, "event": event}
    return _present(common | fields | {"ecs": {"version": ECS_VERSION}})


def _rule(name: str | None, detector: Detector) -> Row:
    return {"name": name, "ruleset": detector.name, "version": detector.version}


def _verdict(row: Row, detector: Detector) -> Row:
    """Only a p-value that rests on the user's background says much of their network."""
    source = "background" if detector.state.coverage.background_flows else "shipped"
    return {
        "p_value": row.get("p_value", detector.state.false_alarms * 10 ** (row["novelty"] or 0)),
        "p_value_source": source,
        "coverage": row.get("coverage"),
    }


def _source(address: str | None, mac: str | None) -> Row:
    """ECS spells a MAC as RFC 7042 does. A machine without an address goes by its MAC."""
    return {"ip": None if address == mac else address, "mac": mac and mac.upper().replace(":", "-")}


def _present(fields: Row) -> Row:
    kept = {}
    for name, value in fields.items():
        if type(value) is dict:
            value = _present(value) or None
        if value is not None:
            kept[name] = value
    return kept


def _distinct(values: Iterable[str | None]) -> list[str]:
    return list(dict.fromkeys(filter(None, values)))


def _microseconds_of(moment: datetime.datetime) -> int:
    return (moment - EPOCH) // datetime.timedelta(microseconds=1)


def _text_at(microseconds: int) -> str:
    return _text_of(EPOCH + datetime.timedelta(0, 0, microseconds))


def _text_of(moment: datetime.datetime) -> str:
    return moment.isoformat(timespec="microseconds").replace("+00:00", "Z")
