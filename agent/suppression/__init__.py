"""Holding BE pods back. `terms`, `control` and `shares` decide; `gauges` measures; `suppressor` acts."""
