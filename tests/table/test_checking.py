import polars as pl
import pytest

from trafficfsl import TrafficError
from trafficfsl.table.series_rules import check_series
from trafficfsl.table.settings import Settings

FLOW = {"sizes": [100, 1000], "directions": [1, -1], "gaps": [0.0, 0.5]}
EMPTY = {"sizes": [], "directions": [], "gaps": []}


def frame_of(*rows, **settings):
    return pl.DataFrame(rows).with_columns(settings=pl.lit(Settings(**settings).to_json()))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"directions": [1, 0]}, "directions must hold only 1 .* and -1 .*, not 0"),
        ({"directions": [1, None]}, "directions must hold .*, not a null"),
        ({"directions": None}, "directions is missing"),
        ({"directions": [1]}, "directions and sizes differ in length"),
        ({"sizes": [100, -1000]}, "sizes must hold whole numbers from 0, not -1000"),
        ({"sizes": [None, 5]}, "sizes must hold .*, not a null"),
        ({"sizes": None}, "sizes is missing"),
        ({"gaps": [0.0, float("inf")]}, "gaps must hold finite numbers, not inf"),
        ({"gaps": None}, "gaps is missing"),
    ],
)
def test_the_first_wrong_row_is_named(change, message):
    with pytest.raises(TrafficError, match=f"mine.parquet, row 13: {message}"):
        check_series(frame_of(FLOW, EMPTY, FLOW | change, FLOW | change), "mine.parquet", 10)


def test_only_the_rows_of_a_slice_count():
    flows = frame_of(FLOW | {"directions": [0, 1]}, FLOW, FLOW | {"sizes": [-1, 1]})
    with pytest.raises(TrafficError, match="row 2: sizes"):
        check_series(flows[1:], "The frame")


def test_flows_without_times_have_no_gaps():
    flows = frame_of(FLOW, FLOW | {"gaps": None}, FLOW | {"sizes": [-1, 1]}, unknown=("times",))
    check_series(flows[:2], "The frame")
    with pytest.raises(TrafficError, match="row 3"):
        check_series(flows, "The frame")
