"""Tells which of the discovered groups a model knows already."""

import numpy as np
import polars as pl

from trafficfsl.kernels import Array
from trafficfsl.models.state import ModelState
from trafficfsl.models.unlabelled import claiming
from trafficfsl.models.unlabelled.communities import NO_GROUP, membership
from trafficfsl.models.unlabelled.survey import Survey, survey_columns, survey_of

MOST_SURVEYED = 50_000
LEAST_NAMED_SHARE = 0.15  # of a group's flows
LEAST_DENSITY = 0.5  # of labelled flows in a group, beside that in their class's main groups
FEW_LABELS = 3  # fewer cannot show where a class is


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
    claims = claiming.claims(survey)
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
    is_main = claiming.groups_holding(survey, claiming.CANDIDATE_SHARE)
    usual = (survey.landings * is_main).sum(axis=0) / (sizes @ is_main).clip(min=1)
    is_dense = survey.landings / sizes[:, None] >= LEAST_DENSITY * usual
    is_seen = claiming.are_found(survey, is_main, claiming.SEEN_SHARE)
    return np.asarray((is_dense & is_seen) | (survey.labelled.counts < FEW_LABELS))
