"""Fits a model."""

from typing import Any

from trafficfsl.arguments import checked
from trafficfsl.extract.inputs import as_list
from trafficfsl.models import enrolment
from trafficfsl.models.data.identities import IDENTITY_COLUMNS
from trafficfsl.models.methods.registry import (
    DEFAULT_METHOD,
    method_named,
    new_learner,
    options_for,
    refuse_foreign_options,
)
from trafficfsl.models.model import Model
from trafficfsl.models.options import DEFAULT_FALSE_ALARMS, checked_false_alarms
from trafficfsl.sources import TrainingInputs, settings_like_tables
from trafficfsl.storage import PathLike
from trafficfsl.table.filtering import Condition, is_given
from trafficfsl.table.schema import VIEW_COLUMNS
from trafficfsl.table.settings import Settings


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
    """Train on the labelled flows of a frame, tables or captures, and enrol their classes.

    `method` is a name, a scikit-learn classifier, a torch module or a subclass of `Learner`.
    `background` is traffic of none of the classes, and `background_where` takes some from `flows`.
    At most the share `false_alarms` of unknown traffic gets a name. The other options are
    those of `trafficfsl fit`, such as seed, epochs and device.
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
    is_one_whole_input = len(as_list(flows)) == 1 and not any(
        map(is_given, (where, background_where))
    )
    if is_one_whole_input and settings.view_scope != "flow":
        columns -= {*VIEW_COLUMNS}  # no model reads those of a series, and they are half a table
    given = inputs.read(settings.extraction_options(), columns, chosen.max_flows, chosen.seed)
    learner, support = enrolment.prepared(given, method, chosen, is_one_label=label is not None)
    background = given.background
    del given  # the frames are several times the size of what training needs of them
    return Model(enrolment.fit(method, learner, support, false_alarms, background))
