import datetime
import json
import shutil
import subprocess

import polars as pl
import pytest

import trafficfsl
from tests.support.commands import run
from tests.support.sensing import (
    MORNING,
    SECOND,
    ended,
    launch,
    of_action,
    pieces,
    timeless,
    write,
)
from trafficfsl.models.groups.activities import credited
from trafficfsl.models.predicting.batches import notes_on
from trafficfsl.models.scoring import Panel, judge_frame
from trafficfsl.sensor import activities, inventory

HOUR = 3600
# The fields of ECS 8 that events use, with the JSON type of each.
ECS = {
    **dict.fromkeys(["@timestamp", "message", "ecs.version", "source.ip", "source.mac"], str),
    **dict.fromkeys(["rule.name", "rule.ruleset", "rule.version", "network.vlan.id"], str),
    **{f"event.{name}": str for name in ("action", "id", "kind", "module", "start", "end")},
    **dict.fromkeys(["event.category", "event.type", "related.ip", "related.hosts"], list),
    "network.community_id": list,
    "event.duration": int,
}


def watched(models, source):
    return list(trafficfsl.watch(models, source, once=True))


@pytest.fixture(scope="module")
def changing(model_path, tmp_path_factory):
    """The events of two machines, one of which takes up another program."""
    programs = ["mqtt"] * 3 + ["postgresql"] * 14
    records = [each for n, name in enumerate(programs) for each in launch(name, n * HOUR)]
    records += [each for n in range(17) for each in launch("ssh", n * HOUR + 60, machine=11)]
    return watched(model_path, write(tmp_path_factory.mktemp("site") / "a.pcap", sorted(records)))


def flattened(event, prefix=""):
    for name, value in event.items():
        if isinstance(value, dict):
            yield from flattened(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def test_the_activities_are_those_of_predict(model, morning, morning_events):
    rows = model.predict(morning, by="activity").to_dicts()
    assert len(rows) == 12
    expected = [
        (row["id"], row["prediction"], row["client_ip"], row["last_seen"], row["community_ids"])
        for row in rows
    ]
    found = [
        (
            event["event"]["id"],
            event["rule"]["name"],
            event["source"]["ip"],
            datetime.datetime.fromisoformat(event["event"]["end"]),
            event["network"]["community_id"],
        )
        for event in of_action(morning_events, "activity-ended")
    ]
    assert sorted(found) == sorted(expected)
    started = [event["event"]["id"] for event in of_action(morning_events, "activity-started")]
    assert started == [row["id"] for row in rows]


def test_every_field_is_of_ecs_or_under_the_products_name(morning_events, changing):
    assert len({event["event"]["action"] for event in changing}) == 6
    for event in changing:
        for name, value in flattened(event):
            assert name.startswith("trafficfsl.") or type(value) is ECS[name], name
    assert morning_events[0]["source"] == {"ip": "192.168.1.10", "mac": "02-00-00-00-00-0A"}


def test_an_event_holds_the_flows_of_the_table(morning, morning_events):
    table = trafficfsl.extract_flows(morning)
    for flow in of_action(morning_events, "activity-ended")[0]["trafficfsl"]["flows"]:
        (row,) = table.filter(community_id=flow["community_id"]).to_dicts()
        assert (flow["sizes"], flow["directions"]) == (row["sizes"], row["directions"])
        assert flow["gaps"] == pytest.approx(row["gaps"], abs=1e-6)


def test_stats_count_each_minutes_packets_and_flows(morning, morning_events):
    flows = trafficfsl.extract_flows(morning).group_by(pl.col("start_time").dt.minute()).len()
    stats = [event["trafficfsl"] for event in of_action(morning_events, "stats")]
    assert [each["flow_count"] for each in stats] == flows.sort("start_time")["len"].to_list()
    minutes = pl.Series([time // (60 * SECOND) for time, _ in MORNING()])
    assert [each["packets"] for each in stats] == minutes.unique_counts().to_list()


def test_rotated_files_give_the_same_events_whatever_their_names(
    model_path, morning_events, tmp_path
):
    for number, piece in enumerate(pieces(MORNING(), 30)):
        write(tmp_path / f"{number * 7 % 30}.pcap{'.gz' * (number % 2)}", piece)
        if number % 5 == 0:  # as while gzip is at work
            content = write(tmp_path / f"copy-{number}.gz", piece).read_bytes()
            (tmp_path / f"copy-{number}.gz").write_bytes(content[: len(content) // 2])
    (tmp_path / "notes.txt").write_text("no capture")
    assert timeless(watched(model_path, tmp_path)) == timeless(morning_events)


@pytest.mark.parametrize("seconds", [-120, -86_400 * 365])
@pytest.mark.parametrize("files", [1, 40])
def test_a_clock_that_is_set_back_hides_nothing(model_path, tmp_path, seconds, files):
    stepped = [(time + seconds * SECOND, rest) for time, rest in launch("ssh", 200, pace=9)]
    for number, piece in enumerate(pieces(launch("git", pace=9) + stepped, files)):
        write(tmp_path / f"{number}.pcap", piece)
    assert sorted(ended(watched(model_path, tmp_path)).values()) == [("git", 8), ("ssh", 8)]


def test_a_corrupt_file_is_told_of_and_the_later_ones_are_read(model_path, tmp_path):
    with write(tmp_path / "1.pcap", launch("git")).open("ab") as file:
        file.write(b"\xff" * 99)
    write(tmp_path / "2.pcap", launch("ssh", 100))
    result = run("watch", model_path, "--input", tmp_path, "--once", status=1)
    assert "1.pcap is corrupt" in result.stderr
    events = list(map(json.loads, result.stdout.splitlines()))
    assert sorted(ended(events).values()) == [("git", 8), ("ssh", 8)]
    assert sum(each["trafficfsl"]["dropped"]["files"] for each in of_action(events, "stats")) == 1


def test_each_of_several_models_finds_what_predict_does_with_it(sample, morning):
    taught = sample.filter(pl.col("number") <= 2)
    options = {
        "git": {},
        "quic": {"background": taught.filter(label="https")},
        "rsync": {},
        "mqtt": {"ignore_hello": True},
    }
    models = [
        trafficfsl.fit(taught.filter(label=name), label=name, **own)
        for name, own in options.items()
    ]
    together = of_action(watched(models, morning), "activity-ended")
    for number, model in enumerate(models, 1):
        rows = model.predict(morning, by="activity")
        own = [event for event in together if event["rule"]["ruleset"] == f"model {number}"]
        found = {event["event"]["id"]: event["trafficfsl"]["coverage"] for event in own}
        assert found and found == pytest.approx(dict(rows.select("id", "coverage").rows()))


def test_sharing_the_work_changes_no_flows_credit(sample):
    long = sample.with_columns(
        pl.concat_list([name] * 4) for name in ("sizes", "directions", "gaps")
    )
    flows = pl.concat([sample, long])
    taught = flows.filter(pl.col("number") == 1)
    states = [
        trafficfsl.fit(taught.filter(label=name), label=name, background=background).state
        for name, background in (("ssh", None), ("https", taught.filter(label="quic")))
    ]

    def credits(_, judged):
        notes = notes_on(judged, flows.select(row=pl.int_range(pl.len())))
        return credited(notes).select("row", "credit", "belief", "landmarks")

    for state, shared in zip(states, Panel(states, only_credits=True).map(credits, flows)):
        assert shared["belief"].min() < 1
        assert shared.equals(credits(0, judge_frame(state, flows)))


def test_models_that_need_other_flows_are_refused(sample, model, morning):
    other = trafficfsl.fit(trafficfsl.extract_flows(trafficfsl.demo.SAMPLE, idle_timeout=9))
    with pytest.raises(trafficfsl.TrafficError, match=r"model 2 needs other flows.*idle_timeout"):
        trafficfsl.watch([model, other], morning)


def test_a_machine_that_comes_to_do_something_else_is_told_of(changing):
    """While its window holds both programs alike, it has no class."""
    assert [event["message"] for event in of_action(changing, "host")] == [
        "192.168.1.10 is new",
        "192.168.1.11 is new",
        "192.168.1.10 looks like mqtt",
        "192.168.1.11 looks like ssh",
        "192.168.1.10 no longer looks like mqtt",
        "192.168.1.10 looks like postgresql",
    ]


def test_a_verdict_at_the_threshold_names_only_a_young_machine_and_keeps_a_name():
    def news(found, days, novelty):
        start = datetime.datetime(2024, 3, 1)
        row = {"machine": 1, "prediction": "hub", "novelty": novelty, "judged_flows": 99}
        row |= {"first_seen": start, "last_seen": start + datetime.timedelta(days)}
        return [each["event"] for each in found.news(pl.DataFrame(row), ends_hour=True)]

    assert news(inventory.Inventory(), 0.1, -0.1) == ["named"]
    old = inventory.Inventory()
    assert news(old, 4, -0.1) == []
    assert news(old, 400, -2) == ["named"]
    assert news(old, 401, -0.1) == []


def test_an_endless_run_is_ended_at_its_limit(model_path, tmp_path, monkeypatch):
    monkeypatch.setattr(activities, "MOST_NOTES", 16)
    records = [each for n in range(6) for each in launch("git", HOUR - 30 + 10 * n)]
    found = ended(watched(model_path, write(tmp_path / "a.pcap", records)))
    counts = [count for _, count in found.values()]
    assert len(counts) == 2 and sum(counts) == 48


@pytest.mark.skipif(not shutil.which("editcap"), reason="needs Wireshark's editcap")
def test_a_real_day_gives_the_same_events_whole_and_rotated(shared, tmp_path):
    sites = shared / "captures/sites"
    day = tmp_path / "day.pcap"
    subprocess.run(["editcap", "-r", sites / "week.pcap.gz", day, "1-12000"], check=True)
    (tmp_path / "cut").mkdir()
    subprocess.run(["editcap", "-i", "600", day, tmp_path / "cut/day.pcap"], check=True)
    model = trafficfsl.fit(day, labels=sites / "devices.csv")
    whole = watched(model, day)
    assert len(ended(whole)) > 50
    assert timeless(watched(model, tmp_path / "cut")) == timeless(whole)
