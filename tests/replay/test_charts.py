import re

import numpy as np
import pytest

from app.charts import BOTTOM, LEFT, RIGHT, TOP, Line, line_chart


def path_of(chart):
    return re.search(r'class="line[^"]*" d="([^"]*)"', chart)[1]


def test_a_line_spans_the_plot_and_a_missing_value_leaves_a_gap():
    chart = line_chart("t", [Line("a", [0, 1, 2], [0, np.nan, 10])])
    assert path_of(chart) == f"M{LEFT}.0 {BOTTOM}.0h0M{RIGHT}.0 {TOP}.0h0"


def test_a_long_line_is_thinned_and_keeps_its_spike():
    y = np.zeros(100_000)
    y[54_321] = 10
    path = path_of(line_chart("t", [Line("a", np.arange(len(y)), y)]))
    assert (f" {TOP}.0" in path, len(path) < 15_000) == (True, True)


@pytest.mark.parametrize("values", [[], [0], [5, 5], [np.nan], [-3, 1e12]])
def test_any_values_give_finite_coordinates(values):
    chart = line_chart("t", [Line("a", range(len(values)), values, style) for style in ("area", "dots")])
    assert not re.search(r"nan|inf", chart)


def test_labels_stay_text():
    assert "<b>" not in line_chart('"><b>', [Line("<b>", [0], [0])], x_label="<b>", y_label="<b>")
