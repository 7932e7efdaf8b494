"""An HTML page in which every text is escaped, and nothing is fetched or run."""

import base64
import html
import io
import warnings
from collections.abc import Callable, Iterable, Sequence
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
body { font: 15px/1.45 system-ui, sans-serif; max-width: 60em; margin: 2em auto; padding: 0 1em;
  color: #1c2430; background: white; overflow-wrap: anywhere }
h2 { margin-top: 1.8em; border-bottom: 1px solid #d5dae1 }
img { max-width: 100% }
.rows { max-height: 36em; overflow: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .15em 1.2em .15em 0; text-align: left; vertical-align: top; min-width: 5em }
th { position: sticky; top: 0; background: white }
tr + tr { border-top: 1px solid #eceff3 }
code { display: block; padding: .4em; background: #f2f4f7 }
</style>
"""


def _element(tag: str, text: object) -> str:
    return f"<{tag}>{html.escape(cell(text))}</{tag}>"


class Page:
    def __init__(self, title: str) -> None:
        self._parts = [HEAD, _element("title", title), _element("h1", title)]

    def add(self, tag: str, text: str) -> None:
        self._parts.append(_element(tag, text))

    def table(self, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        lines = [[_element("th", name) for name in header]]
        lines += [[_element("td", value) for value in row] for row in rows]
        body = "".join(f"<tr>{''.join(line)}</tr>\n" for line in lines)
        self._parts.append(f'<div class="rows"><table>{body}</table></div>')

    def chart(self, title: str, draw: Callable[..., Figure], *arguments: Any) -> None:
        image = io.BytesIO()
        with matplotlib.rc_context(STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")  # the browser draws the letters, not we
            draw(*arguments).savefig(image, format="svg", dpi=130, metadata={"Date": None})
        source = "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()
        self.add("h2", title)
        self._parts.append(f'<img alt="{html.escape(cell(title))}" src="{source}">')

    def save(self, target: Location) -> None:
        with whole_or_nothing(target) as file:
            file.write("\n".join(self._parts).encode())
