"""Fits a model."""

import logging
from typing import Any

import polars as pl

from trafficfsl.arguments import as_list, checked
from trafficfsl.models import admission, enrolment
from trafficfsl.models.data.identities import IDENTITY_COLUMNS
from trafficfsl.models.data.labelled import class_numbers, with_class_names
from trafficfsl.models.data.names import HASHED_COLUMNS
from trafficfsl.models.data.reader import has_payload
from trafficfsl.models.data.support import SupportSet
from trafficfsl.models.methods.registry import (
    DEFAULT_METHOD,
    method_named,
    new_learner,
    options_for,
    refuse_foreign_options,
)
from trafficfsl.models.model import Model
from trafficfsl.models.options import DEFAULT_FALSE_ALARMS, checked_false_alarms
from trafficfsl.models.state import Base, ModelState
from trafficfsl.sources import TrainingInputs, settings_like_tables
from trafficfsl.storage import PathLike
from trafficfsl.table.filtering import Condition, is_given
from trafficfsl.table.schema import VIEW_COLUMNS
from trafficfsl.table.settings import Settings

log = logging.getLogger(__name__)
# The size of the trial of --read-names, and the share of flows that it must gain to be advised.
TRIED_CLASSES = 20
TRIED_FLOWS = 600
LEAST_GAIN = 0.05


@checked
def fit(
    flows: Any,
    method: Any = DEFAULT_METHOD,
    *,
    where: Condition | None = None,
    label: str | None = None,
    labels: PathLike | None = None,
    background: Any = None,
    background_where: Condition | None = None,
    background_except: Condition | None = None,
    false_alarms: float = DEFAULT_FALSE_ALARMS,
    **options: Any,
) -> Model:
    """Return a model that is trained on labelled flows, and has their classes enrolled.

    Args:
        flows: A frame, flow tables or captures.
        method: A name, a scikit-learn classifier, a torch module or a subclass of `Learner`.
        where: Use only the flows that meet this SQL condition or Polars expression.
        label: Give all flows this label, for a detector of one class.
        labels: A scheme such as "folder", "process" or "domain", or a rules file.
        background: Traffic of none of the classes, on which false alarms are measured.
        background_where: Take those of `flows` that meet this condition as background.
        background_except: Leave the flows that meet this condition out of the background.
        false_alarms: The share of unknown traffic that may get a name.
        options: The others of `trafficfsl fit`, such as seed, epochs and read_names.

    >>> trafficfsl.fit("examples/mqtt", label="mqtt", background="examples/git").classes
    ['mqtt']
    """
    method = method_named(method)
    refuse_foreign_options([method], options)
    inputs = TrainingInputs(
        flows, where, label, labels, background, background_where, background_except
    )
    if options.get("ignore_hello") is None and inputs.is_labelled_by_domain:
        options["ignore_hello"] = True  # its size would tell the label, until ECH hides the name
    chosen = options_for(method, options)
    false_alarms = checked_false_alarms(false_alarms)
    settings = settings_like_tables(flows)
    columns = {*new_learner(method, chosen, Settings()).requirements().columns, *IDENTITY_COLUMNS}
    # Nobody hears the advice unless remarks are logged, as on the command line.
    is_advised = getattr(chosen, "read_names", None) is False and log.isEnabledFor(logging.INFO)
    is_advised &= labels != "domain"  # there, the name is the label
    columns |= {*HASHED_COLUMNS} if is_advised else set()
    is_one_whole_input = len(as_list(flows)) == 1 and not any(
        map(is_given, (where, background_where))
    )
    if is_one_whole_input and settings.view_scope != "flow":
        columns -= {*VIEW_COLUMNS}  # no model reads those of a series, and they are half a table
    given = inputs.read(settings.extraction_options(), columns, chosen.max_flows, chosen.seed)
    learner, support = enrolment.prepared(given, method, chosen, is_one_label=label is not None)
    background = given.background
    sample = _sample_with_names(given.labelled, chosen.seed) if is_advised else None
    del given  # the frames are several times the size of what training needs of them
    model = Model(enrolment.fit(method, learner, support, false_alarms, background))
    if sample is not None:
        _advise_on_names(model.state, sample)
    return model


def _sample_with_names(labelled: pl.DataFrame | None, seed: int) -> pl.DataFrame | None:
    """Return some flows of some classes, unless too few of them have a name to matter."""
    if labelled is None or not (names := {"server_name", "dns_name"} & {*labelled.columns}):
        return None
    labels = labelled["label"].drop_nulls().unique().sort().shuffle(seed).head(TRIED_CLASSES)
    rows = labelled.select("label", is_usable=pl.Series(has_payload(labelled))).with_row_index()
    rows = rows.filter("is_usable", pl.col("label").is_in(labels.implode()))
    turn = pl.int_range(pl.len()).shuffle(seed).over("label")
    sample = labelled[rows.filter(turn < TRIED_FLOWS // len(labels))["index"]]
    named = sample.select(pl.any_horizontal(pl.col(names).is_not_null()).mean()).item()
    return with_class_names(sample).drop_nulls("label") if (named or 0) >= LEAST_GAIN else None


def _advise_on_names(state: ModelState, sample: pl.DataFrame) -> None:
    """Fit two small models alike but for the names, and throw both away."""
    expected = state.calibration.expectation
    if sample["label"].n_unique() < 2:
        return  # with no rival, nothing would show a name that others share
    if expected.known_range is None or (expected.known_named or 0) > 1 - LEAST_GAIN:
        return  # within one capture, names always seem to work
    recalls = []
    for read_names in (False, True):
        options = options_for(
            state.base.method, vars(state.learner.options) | {"read_names": read_names}
        )
        learner = new_learner(state.base.method, options, state.settings)
        classes, labels = class_numbers(sample)
        members, _ = admission.stored_flows(sample, learner.reader, labels, enrolment=1)
        base = Base(state.base.method, learner)
        tried = ModelState.of(base, SupportSet.of(classes, members), state.false_alarms)
        recalls.append(tried.calibration.expectation.known_named or 0)
    without, with_names = recalls
    if with_names >= without + LEAST_GAIN:
        log.info(
            f"--read-names would name more: {with_names:.0%} of held-out flows, against "
            f"{without:.0%} by sizes alone, in a trial on {len(sample):,} flows without "
            "background. The model would then hold hashes of the server names."
        )
