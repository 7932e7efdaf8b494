"""Gives each flow of a table its group. The groups are found in a sample, if there are many."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl

from trafficfsl import progress
from trafficfsl.kernels import Array
from trafficfsl.models.data.requirements import common_settings
from trafficfsl.models.state import ModelState
from trafficfsl.models.unlabelled import propagation, pseudo_labels
from trafficfsl.models.unlabelled.clustering import LEAST_FLOWS, find_groups
from trafficfsl.models.unlabelled.communities import NO_GROUP, by_size, membership
from trafficfsl.models.unlabelled.neighbours import NeighbourIndex
from trafficfsl.models.unlabelled.propagation import Assignment
from trafficfsl.models.unlabelled.survey import Survey, survey_columns, survey_of
from trafficfsl.models.unlabelled.timeline import (
    CONTEXT_COLUMNS,
    Timeline,
    sampled_rows,
    timeline_of,
)
from trafficfsl.models.unlabelled.vectoriser import (
    NAME_COLUMNS,
    Vectoriser,
    name_keys,
    plain_vectoriser,
    vectoriser_of,
)
from trafficfsl.threads import usable_cores

MOST_SAMPLED = 100_000
LEAST_CONFIDENCE = 0.87
FLOWS_AT_ONCE = 8192

# To tell which groups a model knows already:
MOST_SURVEYED = 50_000
LEAST_NAMED_SHARE = 0.15  # of a group's flows
LEAST_DENSITY = 0.5  # of labelled flows in a group, beside that in their class's main groups
FEW_LABELS = 3  # fewer cannot show where a class is


def with_groups(frame: pl.DataFrame, state: ModelState | None) -> pl.DataFrame:
    """Add `group`, from 1 for the largest, and given a model the class that it is `known_as`."""
    frame = frame.drop("group", "known_as", strict=False)
    groups = np.full(len(frame), NO_GROUP)
    if len(frame):
        if state is None:
            vectoriser = plain_vectoriser(common_settings(frame))
        else:
            state = state.restricted_to(frame)
            vectoriser = vectoriser_of(state.base)
        wanted = {*vectoriser.reader.columns, *CONTEXT_COLUMNS, *NAME_COLUMNS}
        groups = _groups(frame.select(name for name in frame.columns if name in wanted), vectoriser)
    numbers = pl.Series(groups, dtype=pl.Int32).replace(NO_GROUP, None)
    grouped = frame.with_columns(group=numbers + 1)
    if state is None:
        return grouped
    return grouped.with_columns(known_as=known_classes(state, frame, groups).gather(numbers))


def _groups(frame: pl.DataFrame, vectoriser: Vectoriser) -> Array:
    rows, timeline = timeline_of(frame)
    is_sampled = np.isin(rows, sampled_rows(frame, MOST_SAMPLED))
    sample = frame[rows[is_sampled]]
    sample_timeline = timeline.take(is_sampled)
    with progress.stage("Finding groups", None):
        flows = vectoriser.reader.read(sample)
        index = vectoriser.index(flows, sample_timeline.moments, name_keys(sample))
        assignment = find_groups(index.own_neighbours(), sample_timeline)
    if not is_sampled.all():
        own_rows = np.where(is_sampled, np.cumsum(is_sampled) - 1, -1)
        sorter = _Sorter(vectoriser, index, assignment)
        assignment = sorter.assign_all(frame, rows, timeline, own_rows)
    groups = np.full(len(frame), NO_GROUP)
    groups[rows] = by_size(assignment.where_sure(LEAST_CONFIDENCE), LEAST_FLOWS)
    return groups


class _Sorter:
    """Sorts any flows into the groups of an indexed sample."""

    def __init__(self, vectoriser: Vectoriser, index: NeighbourIndex, voters: Assignment) -> None:
        self._vectoriser = vectoriser
        self._index = index
        self._voters = voters

    def assign_all(
        self, frame: pl.DataFrame, rows: Array, timeline: Timeline, own_rows: Array
    ) -> Assignment:
        def of(start: int) -> Assignment:
            part = slice(start, start + FLOWS_AT_ONCE)
            return self._assign(frame[rows[part]], timeline.take(part), own_rows[part])

        parts = []
        with (
            progress.stage("Sorting flows", len(rows)) as advance,
            ThreadPoolExecutor(usable_cores()) as pool,
        ):
            for part in pool.map(of, range(0, len(rows), FLOWS_AT_ONCE)):
                parts.append(part)
                advance(len(part.groups))
        return Assignment(*map(np.concatenate, zip(*parts)))

    def _assign(self, frame: pl.DataFrame, timeline: Timeline, own_rows: Array) -> Assignment:
        vectors = self._vectoriser.vectors(self._vectoriser.reader.read(frame), name_keys(frame))
        neighbours = self._index.neighbours_of(vectors, timeline.moments, own_rows)
        ballots = propagation.ballots(neighbours, len(self._index))
        return propagation.assigned(propagation.votes_for(ballots, self._voters), timeline)


def known_classes(state: ModelState, frame: pl.DataFrame, groups: Array) -> pl.Series:
    """Return for each group the class that it is of, or null."""
    names = pl.Series(state.classes, dtype=pl.String)
    sizes = np.bincount(groups[groups != NO_GROUP])
    if len(sizes) == 0:
        return names.clear()
    place = pl.int_range(pl.len()).shuffle(seed=0).over("group")
    is_surveyed = (pl.col("group") != NO_GROUP) & (place < MOST_SURVEYED // len(sizes))
    rows = pl.DataFrame({"group": groups}).select(is_surveyed.arg_true()).to_series().to_numpy()
    wanted = [name for name in frame.columns if name in survey_columns(state)]
    survey = survey_of(state, frame.select(wanted)[rows], groups[rows])

    named = _named_shares(survey) * _could_be(survey, sizes)
    by_verdicts = np.where(named.max(axis=1) >= LEAST_NAMED_SHARE, named.argmax(axis=1), NO_GROUP)
    claims = pseudo_labels.claims(survey)
    classes = pl.Series(np.where(claims == NO_GROUP, by_verdicts, claims))
    return names.gather(classes.replace(NO_GROUP, None))


def _named_shares(survey: Survey) -> Array:
    """Return (groups, classes): the share of a group's flows that the model gives each name."""
    judgement = survey.judgement
    predictions = np.where(survey.is_named, judgement.nearest, NO_GROUP)
    named = survey.members.T @ membership(predictions, len(survey.state.classes))
    return np.asarray(named.toarray() / survey.members.sum(axis=0)[:, None])


def _could_be(survey: Survey, sizes: Array) -> Array:
    """Return the mask (groups, classes) of where labelled flows recur as in their own traffic.

    A stranger that shares a service with a class gets its name for many flows, but holds few.
    """
    is_main = pseudo_labels.groups_holding(survey, pseudo_labels.CANDIDATE_SHARE)
    usual = (survey.landings * is_main).sum(axis=0) / (sizes @ is_main).clip(min=1)
    is_dense = survey.landings / sizes[:, None] >= LEAST_DENSITY * usual
    is_seen = pseudo_labels.are_found(survey, is_main, pseudo_labels.SEEN_SHARE)
    return np.asarray((is_dense & is_seen) | (survey.labelled.counts < FEW_LABELS))
