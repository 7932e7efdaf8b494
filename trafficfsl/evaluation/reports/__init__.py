"""Pages with charts, each one file that needs no network."""

from trafficfsl.errors import UsageError
from trafficfsl.storage import Location, PathLike, locate, spare_other_kinds


def check_report_output(path: PathLike) -> Location:
    if not (target := locate(path)).path.lower().endswith((".html", ".htm")):
        raise UsageError(f"The report, {target}, must end in .html.")
    spare_other_kinds(target, None, ".html")
    return target
