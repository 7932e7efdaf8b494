"""Describes flows or a model."""

import os

from trafficfsl.arguments import checked
from trafficfsl.errors import UsageError
from trafficfsl.evaluation import inspection
from trafficfsl.evaluation.reports import check_report_output
from trafficfsl.models.files import is_model_file, load_state
from trafficfsl.sources import Source
from trafficfsl.storage import PathLike, shown
from trafficfsl.table.filtering import Condition, is_given
from trafficfsl.table.reading import frame_counts, table_files


@checked
def inspect(
    subject: PathLike, *, where: Condition | None = None, report: PathLike | None = None
) -> inspection.Inspection:
    """Describe flows or a model. The result has `facts`, `pitfalls` and `to_dict()`.

    Args:
        subject: The path of a flow table, of captures or of a model.
        where: Describe only the flows that meet this SQL condition or Polars expression.
        report: Also write an HTML page.

    >>> trafficfsl.inspect("model.safetensors").facts["Method"]
    'fingerprint'
    """
    target = check_report_output(report) if report else None
    state = load_state(subject) if is_model_file(subject) else None
    if state and is_given(where):
        raise UsageError("A model has no flows to choose from. Leave out --where.")
    if state:
        found = inspection.inspect_model(state)
    else:
        source = Source(subject)
        frames = source.read(inspection.COLUMNS, where).telling()
        found = inspection.inspect_flows(frames, frame_counts(table_files(subject)))
    if target:
        from trafficfsl.evaluation.reports import pages  # Matplotlib takes half a second

        if state:
            sample: pages.Sample | None = state.learner, state.classes, state.enrolled
        else:
            sample = pages.sample_of(source.read(inspection.COLUMNS, where))
        title = os.path.basename(shown(subject).rstrip("/"))
        pages.write_inspection_page(title, found, sample, target)
    return found
