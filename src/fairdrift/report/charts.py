"""What all charts share: their look, their size limits, and rendering."""

import re
from collections.abc import Sequence
from typing import Any

import altair as alt
import polars as pl
import vl_convert

from fairdrift.runs.about import About

# Okabe and Ito's colours, which stay apart under the common kinds of colour blindness.
COLOURS = ["#d55e00", "#0072b2", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7b5ea7", "#8c6d31"]
NEUTRAL = "#6b7280"
EVERYONE = "All groups together"
WIDTH, HEIGHT = 400, 220  # two charts to a row
MOST_SERIES = len(COLOURS)
MOST_POINTS = 150
NOT_IN_XML = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]")

LOOK = {
    "font": "Helvetica, Arial, sans-serif",
    "view": {"stroke": None},
    "title": {"anchor": "start", "fontSize": 13, "offset": 8, "limit": 2 * WIDTH},
    "axis": {
        "gridColor": "#eceef1",
        "domainColor": "#c5c9d0",
        "tickColor": "#c5c9d0",
        "labelFontSize": 11,
        "titleFontWeight": "normal",
    },
    "legend": {"orient": "bottom", "labelFontSize": 11, "titleFontWeight": "normal"},
}


def lines(
    data: pl.DataFrame,
    x: alt.X | str,
    y: alt.Y | str,
    series: str,
    title: str,
    order: Sequence[str] | None = None,
) -> alt.Chart:
    """A line for each value of the column `series`. `order` fixes which gets which colour."""
    names = list(order or data[series].unique(maintain_order=True))
    palette = iter(COLOURS * len(names))
    colours = [NEUTRAL if name == EVERYONE else next(palette) for name in names]
    legend = alt.Legend(title=None, columns=3, symbolType="stroke", labelLimit=WIDTH // 3)
    colour = alt.Color(f"{series}:N", scale=alt.Scale(domain=names, range=colours), legend=legend)
    return (
        alt.Chart(data, title=title, width=WIDTH, height=HEIGHT)
        .mark_line(point=len(data) <= 30 * len(names), strokeWidth=2)
        .encode(x=x, y=y, color=colour)
    )


def step_axis(about: About, steps: int) -> alt.X:
    """The x axis for a column `when` made by `with_when`, with `steps` different values."""
    if about.step_names:
        axis = alt.Axis(labelAngle=0 if steps < 7 else -45, labelOverlap=True)
        return alt.X("when:O", sort=list(about.step_names), title=None, axis=axis)
    axis = alt.Axis(tickMinStep=1, format="d")
    return alt.X("when:Q", title="Step", axis=axis, scale=alt.Scale(nice=False, zero=False))


def with_when(table: pl.DataFrame, about: About) -> pl.DataFrame:
    """Adds `when`: each step's name, or its number."""
    if not about.step_names:
        return table.with_columns(when=pl.col("step"))
    return table.with_columns(when=pl.Series(about.step_names).gather(table["step"]))


def coarse_step(steps: int, most: int = MOST_POINTS) -> pl.Expr:
    """The column `step`, rounded down so that it has at most `most` different values."""
    stride = -(-steps // most)
    return pl.col("step") // stride * stride


def _specification(chart: Any) -> dict[str, Any]:
    with alt.data_transformers.enable("default", max_rows=None):
        return {**_legal_in_xml(chart.to_dict(validate=False)), "config": LOOK}


def _legal_in_xml(value: Any) -> Any:
    """A control character in a label would abort the renderer, and the process with it."""
    if isinstance(value, dict):
        return {key: _legal_in_xml(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_legal_in_xml(item) for item in value]
    return NOT_IN_XML.sub("\ufffd", value) if isinstance(value, str) else value


def to_svg(chart: Any) -> str:
    """Vega escapes all text. Each mark's description also becomes the browser's own tooltip."""
    svg = vl_convert.vegalite_to_svg(_specification(chart), allowed_base_urls=[])
    return re.sub(r'(<path aria-label="([^"]*)"[^<>]*)/>', r"\1><title>\2</title></path>", svg)


def to_pdf(chart: Any) -> bytes:
    return vl_convert.vegalite_to_pdf(_specification(chart), allowed_base_urls=[])
