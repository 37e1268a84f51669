"""The few kinds of plot that reports use. Nothing is drawn until a page asks for it."""

import base64
import io
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bdecf.evaluation.bootstrap import Estimate

ACCENT, MUTED = "#0b5cad", "#7b8494"
STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "svg.fonttype": "none",
    "svg.hashsalt": "bdecf",
    "text.parse_math": False,  # a $ in a name is no formula
}


@dataclass(frozen=True)
class Plot:
    title: str
    draw: Callable[[Axes], Any]
    height: float = 3.2

    def svg(self) -> bytes:
        with matplotlib.rc_context(STYLE):
            figure = Figure((5.2, self.height), layout="constrained")
            self.draw(figure.add_subplot(title=self.title))
            figure.savefig(file := io.BytesIO(), format="svg", metadata={"Date": None})
        return file.getvalue()

    def data_uri(self) -> str:
        return f"data:image/svg+xml;base64,{base64.b64encode(self.svg()).decode()}"


def intervals(title: str, estimates: Mapping[str, Estimate], marked: str = "ensemble") -> Plot:
    def draw(axes: Axes) -> None:
        for place, (name, (value, low, high)) in enumerate(estimates.items()):
            colour = ACCENT if name == marked else MUTED
            axes.plot([low, high], [place, place], color=colour)
            axes.plot(value, place, "o", color=colour)
        axes.set_yticks(range(len(estimates)), list(estimates))
        axes.set_ylim(len(estimates) - 0.5, -0.5)
        axes.grid(axis="x", alpha=0.25)

    return Plot(title, draw, 0.8 + 0.25 * len(estimates))


def lines(title: str, table: pd.DataFrame, dashed: str | None = None, log_x: bool = False) -> Plot:
    """A line for each column, against the index, whose name labels the axis."""

    def draw(axes: Axes) -> None:
        for name, column in table.astype(float).items():
            style, colour = ("--", MUTED) if name == dashed else (".-", None)
            axes.plot(column.dropna(), style, color=colour, label=name)
        axes.set_xlabel(str(table.index.name))
        if log_x:
            axes.set_xscale("log")
            axes.set_xticks(table.index, [f"{x:,.0f}" for x in table.index])
            axes.minorticks_off()
        elif table.index.dtype.kind == "i":
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.grid(alpha=0.25)
        if len(table.columns) > 1:
            axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))

    return Plot(title, draw)


def bars(title: str, values: Mapping[str, float]) -> Plot:
    def draw(axes: Axes) -> None:
        axes.bar_label(axes.barh(list(values), list(values.values()), color=ACCENT), fmt=" %.1f")
        axes.invert_yaxis()
        axes.margins(x=0.12)

    return Plot(title, draw, 0.8 + 0.25 * len(values))


def heatmap(title: str, table: pd.DataFrame) -> Plot:
    def draw(axes: Axes) -> None:
        image = axes.imshow(np.ma.masked_invalid(table), cmap="Blues", vmax=1)
        axes.set_xticks(range(len(table)), table.columns, rotation=60, ha="right")
        axes.set_yticks(range(len(table)), table.index)
        axes.figure.colorbar(image, shrink=0.8)

    return Plot(title, draw, 4.2)
