"""`--html FILE`: a report's charts, from `web/charts/`, as one page that needs no other file."""

from __future__ import annotations

import json
import re
from argparse import ArgumentParser, Namespace
from base64 import b64encode
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path

from ...core.errors import OutputError
from ...core.files import check_output
from ...core.report import Report
from ...core.staging import staged_file

CHARTS = Path(__file__).parents[2] / "web" / "charts"
PAGE_SUFFIXES = (".html", ".htm")


def add_html_arguments(parser: ArgumentParser, chart: str) -> None:
    """Make a command honour `--html`, drawing its report with `web/charts/<chart>.js`."""
    add = parser.add_argument
    add("--html", metavar="FILE", type=Path, help="also write the charts as one page")
    add("--force", action="store_true", help="replace that page if it exists")
    parser.set_defaults(run=partial(_run_and_write, parser.get_default("run"), chart))


def _run_and_write(run: Callable[[Namespace], Report], chart: str, arguments: Namespace) -> Report:
    if (path := arguments.html) is None:
        return run(arguments)
    if path.suffix.lower() not in PAGE_SUFFIXES:  # so that --force cannot cost a model its file
        raise OutputError(
            path, "a browser would not open this as a page.", "End the name in .html."
        )
    check_output(path, overwrite=arguments.force)
    report = run(arguments)
    page = render_page(chart, report.to_json()).encode()
    with staged_file(path, len(page), overwrite=arguments.force) as file:
        file.write(page)
    return report


def render_page(chart: str, report: Mapping[str, object]) -> str:
    """Fill in the template in one pass, so that a report's text is never taken for a field."""
    fields = {
        "style": _source("charts.css") + _source("page.css"),
        "modules": _script_json({"imports": dict(_modules("page.js", f"{chart}.js"))}),
        "chart": chart,
        "report": _script_json(report),
    }
    return re.sub(r"\{\{(\w+)\}\}", lambda field: fields[field[1]], _source("page.html"))


def _modules(*names: str) -> Iterator[tuple[str, str]]:
    """Yield the modules and all that they import as data URLs, which have no relative imports."""
    relative_import = re.compile(r'(?<=from ")\./(?=([\w.]+)";$)', re.MULTILINE)
    needed = list(names)
    for name in needed:
        source = _source(name)
        needed += [other for other in relative_import.findall(source) if other not in needed]
        code = b64encode(relative_import.sub("charts/", source).encode()).decode()
        yield f"charts/{name}", f"data:text/javascript;base64,{code}"


def _source(name: str) -> str:
    return (CHARTS / name).read_text(encoding="utf-8")


def _script_json(value: object) -> str:
    """Write JSON without a '<', with which a name could end its script element."""
    return json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")
