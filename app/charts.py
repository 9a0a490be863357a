"""Line charts as inline SVG. Colours come from the page's style sheet, so they follow its dark mode."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from markupsafe import Markup
from numpy.typing import ArrayLike, NDArray

from app.pages import render

WIDTH, HEIGHT = 560, 260
LEFT, RIGHT, TOP, BOTTOM = 52, 548, 12, 220  # the plot's edges
COLUMNS = 500  # a longer line keeps the lowest and highest point of each column

Values = NDArray[np.float64]


@dataclass(frozen=True, slots=True)
class Line:
    """Points in order of x; a y that is not finite leaves a gap."""

    label: str
    x: ArrayLike
    y: ArrayLike
    style: str = "solid"  # or dashed, area, dots
    colour: int | None = None  # 1 to 6, or 0 for grey; by default its place in the chart


@dataclass(frozen=True, slots=True)
class _Axis:
    low: float
    high: float
    start: int
    end: int

    def position(self, values: Values) -> Values:
        return self.start + (values - self.low) / (self.high - self.low) * (self.end - self.start)

    def ticks(self) -> list[tuple[float, str]]:
        step = _round_step(self.high - self.low)
        first, last = math.ceil(self.low / step), math.floor(self.high / step + 1e-9)
        values = (np.arange(first, last + 1) * step).astype(np.float64)
        return list(zip(self.position(values).round(1).tolist(), map(_tick_label, values), strict=True))


def line_chart(title: str, lines: Sequence[Line], *, x_label: str = "", y_label: str = "") -> Markup:
    """A `<figure>` with a caption and a legend. The y axis always includes zero."""
    points = [(np.asarray(line.x, float), np.asarray(line.y, float)) for line in lines]
    x_axis = _Axis(*_extent([x for x, _ in points]), LEFT, RIGHT)
    low, high = _extent([np.zeros(1), *(y for _, y in points)])
    step = _round_step(high - low)
    y_axis = _Axis(math.floor(low / step) * step, math.ceil(high / step) * step, BOTTOM, TOP)
    drawn = [
        {
            "label": line.label,
            "style": line.style,
            "colour": index % 6 + 1 if line.colour is None else line.colour,
            "path": _path(x_axis.position(x), y_axis.position(y), line.style),
        }
        for index, (line, (x, y)) in enumerate(zip(lines, points, strict=True))
    ]
    return Markup(
        render(
            "chart.html",
            title=title,
            lines=drawn,
            x_label=x_label,
            y_label=y_label,
            x_ticks=x_axis.ticks(),
            y_ticks=y_axis.ticks(),
            box={"width": WIDTH, "height": HEIGHT, "left": LEFT, "right": RIGHT, "bottom": BOTTOM},
        )
    )


def _extent(arrays: Sequence[Values]) -> tuple[float, float]:
    values = np.concatenate([np.zeros(0), *arrays])
    values = values[np.isfinite(values)]
    low, high = (float(values.min()), float(values.max())) if len(values) else (0.0, 0.0)
    return low, high if high > low else low + 1


def _round_step(span: float) -> float:
    """1, 2 or 5 times a power of ten, such that the span has about five steps."""
    power = 10.0 ** math.floor(math.log10(span / 6))
    return next(factor * power for factor in (1, 2, 5, 10) if span / (factor * power) <= 6 + 1e-9)


def _tick_label(value: float) -> str:
    for size, suffix in ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e4, "k")):
        if abs(value) >= size:
            return f"{value / (1e3 if suffix == 'k' else size):g}{suffix}"
    return f"{value:g}"


def _path(x: Values, y: Values, style: str) -> str:
    if style == "dots":  # a line of no length, which its round cap makes a dot
        return "".join(f"M{a:.1f} {b:.1f}h0" for a, b in zip(x, y, strict=True) if math.isfinite(a + b))
    x, y = _thinned(x, y)
    drawable = np.flatnonzero(np.isfinite(x + y))
    path = []
    for run in np.split(drawable, np.flatnonzero(np.diff(drawable) > 1) + 1) if len(drawable) else ():
        # One call formats them all, several times as quickly as one for each point.
        points = "L".join(["%.1f %.1f"] * len(run)) % tuple(np.column_stack([x, y])[run].ravel().tolist())
        path.append(f"M{points}h0")
        if style == "area":
            path.append(f"V{BOTTOM}H{x[run[0]]:.1f}Z")
    return "".join(path)


def _thinned(x: Values, y: Values) -> tuple[Values, Values]:
    if len(x) <= 2 * COLUMNS:
        return x, y
    kept = [
        at
        for column in np.array_split(np.arange(len(x)), COLUMNS)
        for at in sorted({column[y[column].argmin()], column[y[column].argmax()]})
    ]
    return x[kept], y[kept]
