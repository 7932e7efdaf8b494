from datetime import UTC, datetime

import polars as pl
import pytest

import trafficfsl
from trafficfsl.table.filtering import matching

FLOWS = pl.DataFrame(
    {
        "hour": [0, 10, 20],
        "start_time": [datetime(2024, 1, 1, hour, tzinfo=UTC) for hour in (0, 10, 20)],
        "label": ["2024-01-01", "start_time > '1'", "ssh"],
    }
)


@pytest.mark.parametrize(
    ("where", "hours"),
    [
        ("start_time > '2024-01-01'", [10, 20]),
        ("start_time>=2024-01-02", []),
        ("\"start_time\" = '2024-01-01 10:00'", [10]),
        ("'2024-01-01T11:00:00+02:00' < start_time AND label <> 'ssh'", [10]),
        ("start_time between '1 Jan 2024' and '2024-01-01T12:00Z'", [0, 10]),
        ("start_time NOT BETWEEN '2024-01-01' AND '2024-01-01 12:00'", [20]),
        (
            "start_time > TIMESTAMP '2024-01-01 15:00:00' OR start_time <= DATE '2024-01-01'",
            [0, 20],
        ),
        ("start_time > '2024-01-01 09:00:00'::timestamp + INTERVAL '2 hours'", [20]),
        ("start_time > 1704106800", [20]),
        ("start_time::date = '2024-01-01'", [0, 10, 20]),
        ("EXTRACT(hour FROM start_time) > 15 -- evenings", [20]),
        ("label = '2024-01-01'", [0]),
        ("label = 'start_time > ''1'''", [10]),
    ],
)
@pytest.mark.parametrize("zone", ["UTC", None])
def test_times_are_read_as_people_write_them(where, hours, zone):
    flows = FLOWS.with_columns(pl.col("start_time").dt.replace_time_zone(zone))
    assert matching(flows, where).equals(flows.filter(pl.col("hour").is_in(hours)))


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("label = 'ssh' ADN hour = 17", "fails"),
        ("label = 'ssh' hour", "fails"),
        ("start_time > '01/02/2024'", "day or the month"),
        ("start_time > 1704106800000", "not of seconds"),
        ("starttime > '2024-01-01'", "Did you mean 'start_time'"),
    ],
)
def test_no_part_of_a_condition_is_dropped_or_guessed(where, message):
    with pytest.raises(trafficfsl.UsageError, match=message):
        matching(FLOWS, where)
