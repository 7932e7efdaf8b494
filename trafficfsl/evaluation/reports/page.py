"""An HTML page in which every text is escaped, and nothing is fetched or run."""

import base64
import contextlib
import html
import io
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from trafficfsl.evaluation.reports.charts import STYLE
from trafficfsl.storage import Location, whole_or_nothing
from trafficfsl.text import cell

HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { font: 15px/1.45 system-ui, sans-serif; max-width: 76em; margin: 2em auto; padding: 0 1em;
  color: #1c2430; background: white; overflow-wrap: break-word }
h2 { margin-top: 1.8em; border-bottom: 1px solid #d5dae1 }
img { max-width: 100% }
.rows { max-height: 36em; overflow: auto; margin-bottom: 1em }
.tall { max-height: 62em }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .15em 1.2em .15em 0; text-align: left; vertical-align: top; max-width: 44em }
th { position: sticky; top: 0; background: white }
tr + tr { border-top: 1px solid #eceff3 }
code { display: block; padding: .4em; background: #f2f4f7; user-select: all }
td div { white-space: nowrap }
td code { padding: .1em .4em; font-size: 12px; width: 16em; white-space: nowrap; overflow: hidden;
  text-overflow: ellipsis }
td code:hover { white-space: normal }
tr:has(+ .more) > td:first-child { padding-left: 1.3em }
tr.more { border: 0 }
.more > td { padding: 0; position: relative; max-width: none }
.more summary { position: absolute; top: -1.65em; width: 1.1em; cursor: pointer; overflow: hidden;
  white-space: nowrap }
.more table { margin: .2em 0 .8em 1.3em; font-size: 13px; color: #46505e }
.more th { position: static }
.more code { width: auto }
</style>
"""


@dataclass(frozen=True)
class Code:
    """A table's cell that one click selects."""

    text: str | None


@dataclass(frozen=True)
class Details:
    """A table that a row opens to. It stands after the row's last cell."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [f"<tr>{''.join(_element('th', name) for name in header)}</tr>"]
    for row in rows:
        cells = [_element("td", value) for value in row if not isinstance(value, Details)]
        lines.append(f"<tr>{''.join(cells)}</tr>")
        if isinstance(more := row[-1], Details):
            content = _element("summary", more.title) + _table(more.header, more.rows)
            opening = f'<tr class="more"><td colspan="{len(cells)}">'
            lines.append(f"{opening}<details>{content}</details></td></tr>")
    return "<table>" + "\n".join(lines) + "\n</table>"


def _markup(value: object) -> str:
    if isinstance(value, Code):
        return _element("code", value.text) if value.text else _markup(None)
    if isinstance(value, list):
        return "".join(_element("div", item) for item in value)
    return html.escape(cell(value))


def _element(tag: str, value: object) -> str:
    return f"<{tag}>{_markup(value)}</{tag}>"


class Page:
    def __init__(self, title: str) -> None:
        self._parts = [HEAD, _element("title", title), _element("h1", title)]

    def add(self, tag: str, text: str) -> None:
        self._parts.append(_element(tag, text))

    def table(self, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        """A cell that is a list has a line for each item."""
        self._parts.append(f'<div class="rows">{_table(header, rows)}</div>')

    def chart(self, title: str, draw: Callable[..., Figure | None], *arguments: Any) -> None:
        self.add("h2", title)
        self.image(title, draw, *arguments)

    def image(self, title: str, draw: Callable[..., Figure | None], *arguments: Any) -> None:
        """Add what `draw` returns; None says that a picture would tell nothing."""
        image = io.BytesIO()
        with matplotlib.rc_context(STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")  # the browser draws the letters, not we
            if (figure := draw(*arguments)) is None:
                return
            figure.savefig(image, format="svg", dpi=130, metadata={"Date": None})
        source = "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()
        self._parts.append(f'<img alt="{html.escape(cell(title))}" src="{source}">')

    @contextlib.contextmanager
    def scrolling(self) -> Iterator[None]:
        self._parts.append('<div class="rows tall">')
        yield
        self._parts.append("</div>")

    def save(self, target: Location) -> None:
        with whole_or_nothing(target) as file:
            file.write("\n".join(self._parts).encode())
