"""The flows of an evaluation: those that may be learned from, and those that are set aside."""

import collections
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime

import numpy as np
import polars as pl
import pyarrow as pa

from trafficfsl.errors import TrafficError, UsageError
from trafficfsl.evaluation.protocol import Protocol
from trafficfsl.evaluation.results import SERIES_HASH, Evaluation
from trafficfsl.evaluation.trainer import Entrants, is_seen
from trafficfsl.kernels import Array
from trafficfsl.models.data.labelled import class_names, labelled_flows
from trafficfsl.models.data.reader import has_payload
from trafficfsl.models.options import Options
from trafficfsl.table.sampling import sample_classes
from trafficfsl.table.times import parse_time

Frames = Iterable[pl.DataFrame]
IN_TEST = "\0test "  # before a test's name, the column that marks its flows
GROUP = "\0group"  # the values of the column that `--group` names, as text
LATER = "all later"
PERIODS = ("1s", "10s", "1m", "10m", "1h", "6h", "1d", "1w", "1mo", "3mo", "6mo", "1y", "10y")
USUAL_PERIODS = 8
MOST_PERIODS = 200
SECONDS_A_DAY = 86_400


@dataclass
class Study:
    flows: pl.DataFrame  # labelled, with a payload, and in order of time
    entrants: Entrants
    options: Options
    is_own: Array  # the flows that are in no test
    tests: dict[str, Array]  # a mask for each; none unless there is a shift
    background: pl.DataFrame | None = None
    ages: dict[str, float] = field(default_factory=dict)  # of each period's middle flow, in days

    @property
    def trains(self) -> bool:
        return any(isinstance(entrant, Options) for entrant in self.entrants.values())


def group_numbers(flows: pl.DataFrame) -> Array:
    """Number the groups. A flow with no group counts with its capture."""
    group = flows.get_column(GROUP, default=pl.repeat(None, len(flows), eager=True))
    keys = pl.struct(group.cast(pl.String), pl.when(group.is_null()).then("capture"))
    return flows.select(keys.rank("dense")).to_series().to_numpy().astype(np.int64)


def study_of(
    own: Frames | None,
    tests: Mapping[str, Frames],
    background: Frames | None,
    entrants: Entrants,
    options: Options,
    result: Evaluation,
) -> Study:
    """Read and sample the inputs, and split them. Each flow has its `INPUT_ROW`."""
    protocol = result.protocol
    models = [entrant for entrant in entrants.values() if not isinstance(entrant, Options)]
    known = {name for model in models for name in model.classes}
    parts = [] if own is None else [_sampled("flows", own, known, options, result)]
    for name, frames in tests.items():
        known.update(label for part in parts for label in part["label"].unique())
        part = _sampled(name, frames, known, options, result)
        parts.append(part.with_columns(pl.lit(True).alias(IN_TEST + name)))
    flows = _in_time_order(pl.concat(parts, how="diagonal_relaxed"))
    del parts
    flows = flows.with_columns(pl.struct("sizes", "directions").hash().alias(SERIES_HASH))
    masks = {
        name: flows[IN_TEST + name].fill_null(False).to_numpy()
        for name in (*protocol.test_where, *tests)
    }
    for name in protocol.test_where:
        if not masks[name].any():
            raise TrafficError(f"No labelled flow meets the condition {name!r}.")
    is_tested = np.logical_or.reduce([np.zeros(len(flows), bool), *masks.values()])
    study = Study(flows, entrants, options, ~is_tested, masks)
    if protocol.split == "time":
        _split_by_time(study, result)
    if study.tests and not study.is_own.any() and (study.trains or protocol.episodic):
        raise TrafficError("All flows are tested, so none is left to learn from.")
    if study.tests and study.is_own.any():
        _keep_apart(study, tests, result)
    if background is not None:
        named = (frame.with_columns(label=pl.lit("background")) for frame in background)
        sampled = _in_time_order(_sampled("background", named, (), options, result))
        study.background = _without_labelled(sampled, flows, result)
    return study


def _without_labelled(
    background: pl.DataFrame, flows: pl.DataFrame, result: Evaluation
) -> pl.DataFrame:
    """A flow cannot count both as known and as unknown, as when a background is the whole site."""
    everything = np.ones(len(background), bool)
    is_labelled = is_seen(background, [everything], flows)
    reason = "are in the background, but also among the labelled flows"
    return background.filter(without({"": everything}, is_labelled, reason, result)[""])


def _sampled(
    name: str, frames: Frames, known: Iterable[str], options: Options, result: Evaluation
) -> pl.DataFrame:
    """Return the flows that can be learned from, and record how many there were."""
    sizes = collections.Counter[str]()

    def counting() -> Iterator[pl.DataFrame]:
        for frame in frames:
            if "label" in frame.columns:
                labels = frame["label"].cast(pl.String).filter(has_payload(frame))
                sizes.update(dict(labels.drop_nulls().value_counts().iter_rows()))
            yield frame

    flows = sample_classes(counting(), options.max_flows, options.seed)
    try:
        flows = labelled_flows(flows, options, sorted(known))
    except TrafficError as error:
        raise TrafficError(str(error) if name == "flows" else f"{name}: {error}") from None
    pa.default_memory_pool().release_unused()  # that of the frames as they were read
    # Counted before sampling, or the limit would decide which classes are the rare ones.
    usable = collections.Counter[str]()
    for label, tidy in class_names(sizes, known).items():
        if tidy is not None:
            usable[tidy] += sizes[label]
    if name == "flows":
        result.class_sizes = dict(usable)
    result.sampling[name] = {"usable": usable.total(), "used": len(flows)}
    if "capture" not in flows.columns:
        flows = flows.with_columns(capture=pl.lit(None, pl.String))
    return flows


def _in_time_order(flows: pl.DataFrame) -> pl.DataFrame:
    if "start_time" in flows.columns:
        order = flows.select(pl.arg_sort_by("start_time", maintain_order=True)).to_series()
        for name in flows.columns:  # one at a time, or the flows would be held twice
            flows = flows.with_columns(flows[name].gather(order))
    return flows


def _split_by_time(study: Study, result: Evaluation) -> None:
    """One moment divides all classes, so that nothing is learned from the future."""
    times = study.flows.get_column("start_time", default=pl.Series([None]))
    if times.has_nulls():
        raise TrafficError(
            "A split by time needs each flow's start_time. If only some lack it, add "
            '--where "start_time IS NOT NULL".'
        )
    times = times.cast(pl.Datetime("us", "UTC"))
    has_training = study.trains or result.protocol.episodic
    cut = _moment(result.protocol) or times[len(times) // 2 if has_training else 0]
    if cut > times[-1] or (has_training and cut <= times[0]):
        raise TrafficError(
            f"The flows are from {times[0]:%F %T} to {times[-1]:%F %T} UTC, so a split at "
            f"{cut:%F %T} leaves one side empty. Choose another --train-until."
        )
    result.trained_until = f"{cut:%F %T}".removesuffix(" 00:00:00")
    study.is_own = (times < cut).to_numpy()
    study.tests = {LATER: ~study.is_own}
    if result.protocol.episodic:
        return
    starts = _period_starts(cut, times[-1], result.protocol.period)
    has_hours = len(starts) == 1 or (starts[1] - starts[0]).days == 0
    periods = starts.search_sorted(times, side="right").to_numpy().astype(np.int64) - 1
    for period in np.unique(periods[~study.is_own]).tolist():
        name = f"from {starts[period]:{'%F %T' if has_hours else '%F'}}"
        study.tests[name] = periods == period
        own = times.filter(periods == period)
        study.ages[name] = (own[len(own) // 2] - cut).total_seconds() / SECONDS_A_DAY


def _moment(protocol: Protocol) -> datetime | None:
    if protocol.train_until is None:
        return None
    try:
        return datetime.fromtimestamp(parse_time(str(protocol.train_until), None) / 1e9, UTC)
    except ValueError as error:
        raise UsageError(f"train_until: {error}") from None


def _period_starts(first: datetime, last: datetime, period: str | None) -> pl.Series:
    """Without a `period`, take the shortest of the usual ones that makes a readable table."""
    most = MOST_PERIODS if period else USUAL_PERIODS
    for length in [period] if period else PERIODS:
        try:
            second = pl.Series([first]).dt.offset_by(length)[0]
        except pl.exceptions.PolarsError:
            break
        if second > first and (last - first) / (second - first) < most:
            return pl.datetime_range(first, last, length, eager=True)
    raise UsageError(
        f"period must be a length such as 6h, 1d, 1w, 3mo or 1y that makes at most {most} "
        f"periods, not {period!r}."
    )


def _keep_apart(study: Study, tables: Collection[str], result: Evaluation) -> None:
    """Take out of the tests whatever is also on the side that is learned from."""
    flows = study.flows
    if tables:
        seen = is_seen(flows, [study.tests[name] for name in tables], flows.filter(study.is_own))
        study.tests = without(study.tests, seen, "are also among those learned from", result)
    if group := result.protocol.group:
        groups = group_numbers(flows)
        reason = f"share their {group} with flows that are learned from"
        study.tests = without(study.tests, np.isin(groups, groups[study.is_own]), reason, result)


def without(
    tests: Mapping[str, Array], is_left_out: Array, reason: str, result: Evaluation
) -> dict[str, Array]:
    """Take some flows out of the tests, and say why. A test may lose all, but not every test."""
    is_tested = np.logical_or.reduce(list(tests.values()))
    kept = {name: mask & ~is_left_out for name, mask in tests.items()}
    if count := (is_tested & is_left_out).sum():
        if count == is_tested.sum():
            raise TrafficError(f"No flow is left to test: all {count:,} {reason}.")
        result.notes.append(f"Not tested: {count:,} of {is_tested.sum():,} flows, which {reason}.")
    return {name: mask for name, mask in kept.items() if mask.any()}
