"""The timeline: stretches of time in which a class is active at a client.

A run is a chain of one machine's flows that match one class, with short pauses. Credit fades with
time, so a long run gathers nothing. A run is an activity once its coverage is too high for luck.
"""

import hashlib
import math
from collections.abc import Iterable, Iterator
from typing import Annotated, NamedTuple

import numpy as np
import polars as pl

from trafficfsl.kernels import Array, Floats, Int32s, Int64s, entry, unsigned
from trafficfsl.models.groups.coverage import CREDITED_MATCHES, Coverage, Unit, ramp, unpacked
from trafficfsl.models.groups.notes import (
    EVIDENCE_COLUMNS,
    FLOWS_AT_ONCE,
    by_machine,
    client_columns,
)
from trafficfsl.models.openset.p_values import Naming
from trafficfsl.models.tokens.index import FORMS, LANDMARKS, STEPS
from trafficfsl.table.expressions import MICROSECONDS, as_time
from trafficfsl.table.spool import Spool, in_blocks

LONGEST_PAUSE = 20 * MICROSECONDS
MEMORY = 30 * MICROSECONDS  # in which a credit fades to 1/e
LEAST_CREDIT = STEPS // 10  # a flow with less takes no part
# Of what the strongest flow covers by itself. One flow may be an advertiser's, which apps share.
LONE_DISCOUNT = 0.6
USUAL_MISSES = 4  # in one launch; each further so many are another try at a lucky coverage
MOST_LISTED = 100  # of an activity's flows and servers
MOST_SHOWN = 20  # of its flows, with their facts
OWNER = ("machine", "nearest")
# The last ones settle the order of simultaneous flows, whatever the order of the input.
RUN_ORDER = (*OWNER, "start", "credit", "end", "confidence")


def credited(notes: pl.DataFrame, *conditions: pl.Expr) -> pl.DataFrame:
    return notes.filter(pl.col("credit") >= LEAST_CREDIT, *conditions)


def tries() -> pl.Expr:
    """Flows that match a class only in part show how much traffic had a chance to match it."""
    return (pl.col("misses") / USUAL_MISSES).clip(lower_bound=1)


def in_runs(notes: pl.DataFrame, coverage: Coverage) -> pl.DataFrame:
    """Sort `credited` notes, and give each its `run`, and that run's `coverage` and `p_value` then.

    They rest on the note and those before it alone. Flows without times make one run.
    """
    notes = notes.sort(RUN_ORDER)
    has_owner_changed = pl.any_horizontal(pl.col(OWNER).ne_missing(pl.col(OWNER).shift()))
    times = notes.select(pl.col("start", "end").fill_null(0), has_owner_changed.cast(pl.Int64))
    starts, ends, runs = (column.to_numpy(writable=True) for column in times)
    _number_runs(starts, ends, runs)
    offsets, landmarks, matches = unpacked(notes["landmarks"])
    rows = np.arange(len(notes)).repeat(np.diff(offsets))
    at = (notes["nearest"].to_numpy()[rows], landmarks)
    path = Path(
        runs=runs,
        starts=starts,
        misses=(1 - notes["credit"].to_numpy() / STEPS).astype(np.float32),
        offsets=offsets,
        landmarks=landmarks,
        forms=coverage.landmarks.forms[at],
        gains=coverage.landmarks.weights[at]
        * ramp(matches, CREDITED_MATCHES)
        * notes["belief"].to_numpy()[rows],
    )
    held = Held(np.full(LANDMARKS, -1), np.zeros(LANDMARKS, np.int64), np.zeros(LANDMARKS, "f4"))
    covered, misses = np.empty((2, len(notes)), np.float32)
    _follow(path, held, np.zeros(FORMS, FORM), covered, misses)
    notes = notes.with_columns(run=runs, coverage=covered.astype(np.float64), misses=misses)
    return notes.with_columns(p_value=coverage.p_value(Unit.ACTIVITY, tries()))


@entry
def _number_runs(starts: Int64s, ends: Int64s, runs: Int64s) -> int:
    """`runs` come in as 1 where the owner has changed, and 0 elsewhere."""
    run = 0
    busy_until = 0
    for note, start in enumerate(starts):
        if runs[note] or start - busy_until > LONGEST_PAUSE:
            run += 1
            busy_until = ends[note]
        busy_until = max(busy_until, ends[note])
        runs[note] = run
    return 0


class Path(NamedTuple):
    """Notes in order, and from `landmarks` on, the items of their lists."""

    runs: Int64s
    starts: Int64s
    misses: Floats
    offsets: Int64s
    landmarks: Int32s
    forms: Int32s
    gains: Floats  # a credit times its landmark's weight


class Held(NamedTuple):
    """The best gain at each landmark, with the run and the time in which it came."""

    runs: Int64s
    times: Int64s
    gains: Floats


# What the run covers of a form, what its strongest flow does alone, and what the present one does.
FORM = np.dtype([("covered", "f8"), ("strongest", "f8"), ("alone", "f8")])


@entry
def _follow(
    path: Path, held: Held, forms: Annotated[Array, FORM], covered: Floats, misses: Floats
) -> int:
    missed = 0.0
    for note, run in enumerate(path.runs):
        now = path.starts[note]
        fading = 0.0
        if note and run == path.runs[note - 1]:
            fading = math.exp((path.starts[note - 1] - now) / MEMORY)
        for form in forms:
            form.covered *= fading
            form.alone = 0
        for at in range(path.offsets[note], path.offsets[note + 1]):
            landmark = unsigned(path.landmarks[at])
            form = forms[unsigned(path.forms[at])]
            form.alone += path.gains[at]
            left = 0.0
            if held.runs[landmark] == run:
                left = held.gains[landmark] * math.exp((held.times[landmark] - now) / MEMORY)
            if path.gains[at] > left:
                form.covered += path.gains[at] - left
                held.runs[landmark] = run
                held.times[landmark] = now
                held.gains[landmark] = path.gains[at]
        covered[note] = 0
        for form in forms:
            form.strongest = max(form.strongest * fading, form.alone)
            covered[note] = max(covered[note], form.covered - LONE_DISCOUNT * form.strongest)
        missed = missed * fading + path.misses[note]
        misses[note] = missed
    return 0


def runs_of(notes: pl.DataFrame) -> pl.DataFrame:
    """Return a row for each run of notes from `in_runs`. Its `confidence` is a sum."""
    return notes.group_by("run", maintain_order=True).agg(
        pl.col(OWNER).first(),
        pl.col("start", "p_value").min(),
        pl.col("end", "coverage").max(),
        pl.col("flows", "payload_bytes", "confidence").sum(),
        misses=(STEPS - pl.col("credit")).sum() / STEPS,
        servers=pl.col("server_ip").drop_nulls().unique(maintain_order=True).head(MOST_LISTED),
        community_ids=pl.col("community_id").drop_nulls().head(MOST_LISTED),
        flows_behind=pl.struct(
            as_time("start").alias("start_time"), "payload_bytes", *EVIDENCE_COLUMNS
        ).head(MOST_SHOWN),
    )


def activity_rows(runs: pl.DataFrame, owners: pl.DataFrame, naming: Naming) -> pl.DataFrame:
    runs = runs.join(client_columns(owners), on="machine", how="left", maintain_order="left")
    first_flow = pl.coalesce(pl.col("community_ids").list.first(), "client_ip")
    keys = runs.select(
        pl.concat_str(naming.nearest, "start", "vlan", first_flow, ignore_nulls=True)
    )
    ids = [hashlib.blake2b(key.encode(), digest_size=8).hexdigest() for key in keys.to_series()]
    return runs.with_columns(pl.col("confidence") / pl.col("flows")).select(
        "client_ip",
        as_time("start").alias("first_seen"),
        as_time("end").alias("last_seen"),
        "flows",
        "payload_bytes",
        *("coverage", "mac", "vlan", "tunnel_id", "servers", "community_ids", "flows_behind"),
        pl.Series("id", ids, dtype=pl.String),
        *naming.columns,
    )


class RunFinder:
    """Takes notes in any order, and gives the same runs, in bounded memory."""

    def __init__(self, coverage: Coverage) -> None:
        self._coverage = coverage
        self._notes = Spool()

    def add(self, notes: pl.DataFrame) -> None:
        self._notes.add(credited(notes))

    def runs(self, owners: pl.DataFrame) -> Iterator[pl.DataFrame]:
        """Yield them once all notes are in."""
        open_run = None
        for block in in_blocks(by_machine(self._notes, owners, RUN_ORDER[:3]), FLOWS_AT_ONCE):
            notes = block if open_run is None else pl.concat([open_run, block])
            notes = in_runs(notes, self._coverage)
            is_open = (pl.col("run") == pl.col("run").max()) & (len(block) == FLOWS_AT_ONCE)
            open_run = notes.filter(is_open).select(block.columns)
            yield runs_of(notes.filter(~is_open))


def activities_in(
    runs: Iterable[pl.DataFrame], owners: pl.DataFrame, naming: Naming
) -> Iterator[pl.DataFrame]:
    """Yield the rows of the runs that are activities, in the order of their starts."""
    found = Spool(("first_seen", "client_ip", "prediction", "id"))
    for block in runs:
        found.add(activity_rows(block.filter(naming.is_named), owners, naming))
    return iter(found)
