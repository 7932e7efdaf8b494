"""Writes an evaluation for a paper: its tables as CSV and LaTeX, its figures as PDF, its record."""

import json
from collections.abc import Iterable, Iterator, Sequence

from trafficfsl.api.outputs import as_csv
from trafficfsl.errors import TrafficError
from trafficfsl.evaluation.record import RECORD_FILE, citation, read_result
from trafficfsl.evaluation.results import Evaluation
from trafficfsl.storage import Location, PathLike, locate, whole_or_nothing
from trafficfsl.text import cell, plain

LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "#$%&_{}"}
    | {sign: f"{{{sign}}}" for sign in "[*"}  # after \\, which would take them for its own
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$"}
)
CLASS_HEADINGS = {"label": "Class", "f1": "F1"}


def check_export_folder(path: PathLike) -> Location:
    """Allow a new or empty folder, or an earlier export."""
    folder = locate(path)
    if folder.exists() and not (folder.is_folder() and _is_empty_or_export(folder)):
        raise TrafficError(f"{folder} holds something else. Export to a new or empty folder.")
    return folder


def _is_empty_or_export(folder: Location) -> bool:
    return all(name.startswith(".") for name in folder.names()) or bool(_exported_files(folder))


def _exported_files(folder: Location) -> list[str]:
    try:
        listed = read_result(folder).get("files", ())
    except TrafficError:
        return []
    return [name for name in folder.names() if name in listed]


def export_result(result: Evaluation, folder: Location) -> None:
    """The files of an earlier export go, so that none is taken for this run's."""
    files = dict(_tables(result)) | dict(_figures(result))
    titles = {name: title for name, (title, _) in files.items()} | {RECORD_FILE: "This record"}
    stale = {*_exported_files(folder)} - {*titles}
    contents = {RECORD_FILE: json.dumps(result.to_dict() | {"files": titles}, indent=1).encode()}
    for name, content in (contents | {name: data for name, (_, data) in files.items()}).items():
        with whole_or_nothing(folder.child(name)) as file:
            file.write(content)
    for name in stale:
        folder.child(name).delete()


def _tables(result: Evaluation) -> Iterator[tuple[str, tuple[str, bytes]]]:
    source = citation(result.record)
    classes = result.classes()
    filled = classes.select(column.name for column in classes if column.count())
    header = [CLASS_HEADINGS.get(name, name.capitalize()) for name in filled.columns]
    for name, title, frame, cells in (
        ("scores", result.describe(), result.table(), result.rows()),
        ("classes", "Scores of each class", classes, (header, filled.rows())),
    ):
        yield f"{name}.csv", (title, as_csv(frame, with_header=True))
        yield f"{name}.tex", (title, _latex([title, source], *cells).encode())


def _latex(comments: Iterable[str], header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return a `tabular` that needs the package booktabs."""

    def line(cells: Sequence[object]) -> str:
        return " & ".join(cell(value).translate(LATEX) for value in cells) + r" \\"

    lines = [f"% {plain(comment)}" for comment in comments]
    lines += [rf"\begin{{tabular}}{{{'l' * len(header)}}}", r"\toprule", line(header), r"\midrule"]
    lines += [*map(line, rows), r"\bottomrule", r"\end{tabular}", ""]
    return "\n".join(lines)


def _figures(result: Evaluation) -> Iterator[tuple[str, tuple[str, bytes]]]:
    # Matplotlib takes half a second to import.
    from trafficfsl.evaluation.reports.charts import as_pdf
    from trafficfsl.evaluation.reports.score_charts import charts_of

    source = citation(result.record)
    for chart in charts_of(result):
        if content := as_pdf(chart.draw, plain(chart.title), plain(source)):
            yield f"{chart.name}.pdf", (chart.title, content)
