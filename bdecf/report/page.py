"""One self-contained page. The template escapes all that it is given, control characters too."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral, Real

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from bdecf.evaluation.bootstrap import Estimate
from bdecf.io.printable import plain
from bdecf.report.plots import Plot


@dataclass(frozen=True)
class Section:
    title: str
    text: str = ""
    plots: Sequence[Plot] = ()
    tables: Sequence[pd.DataFrame] = ()


def render(title: str, sections: Iterable[Section]) -> str:
    templates = Environment(
        loader=PackageLoader("bdecf.report"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=plain,
    )
    templates.filters["cell"] = _cell
    templates.tests["figure"] = lambda value: isinstance(value, Real | Estimate)
    return templates.get_template("report.html").render(title=title, sections=list(sections))


def _cell(value: object) -> str:
    if isinstance(value, Estimate):
        return f"{value}"
    if value is None or value != value:
        return "–"
    if isinstance(value, Integral):
        return f"{value:,}"
    return f"{value:.3f}" if isinstance(value, Real) else str(value)
