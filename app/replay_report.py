"""A replay's findings for people: in the terminal, and as one HTML page."""

import textwrap
from pathlib import Path

import numpy as np
from markupsafe import Markup

from app.charts import Line, line_chart
from app.output import print_table
from app.pages import write_page
from sublet.capacity.forecast.arrays import share
from sublet.capacity.replay.run import DEFAULT_METHOD, METHODS, Replay
from sublet.capacity.replay.summary import Amounts, MethodSummary, Percents, Summary
from sublet.model.arrays import Floats
from sublet.model.durations import DAY, HOUR, format_duration
from sublet.model.quantity import approximate_bytes

HEADERS = ("Method", "Reclaimed", "Violations", "Churn/h", "Mid offered", "Batch offered", "Evictions")
NODE_CHARTS = 4
_RESOURCES = (("CPU", "cores", 1000), ("Memory", "GiB", 2**30))


def print_summary(summary: Summary) -> None:
    print(_paragraph(_introduction(summary)), end="\n\n")
    print_table(HEADERS, map(_cells, summary.methods))
    print("\n" + "\n".join(map(_paragraph, [*_legend(summary), *summary.assumptions])))


def write_report(path: Path, source: str, replay: Replay, summary: Summary) -> None:
    violated = replay.outcomes.violated(replay.forecasts[DEFAULT_METHOD])
    hardest = np.argsort(-violated[replay.outcomes.scored, :, 0].sum(axis=0), kind="stable")[:NODE_CHARTS]
    write_page(
        path,
        "replay.html",
        source=source,
        introduction=_introduction(summary),
        tiles=_tiles(summary),
        headers=HEADERS,
        rows=[_cells(method) for method in summary.methods],
        chosen=DEFAULT_METHOD,
        legend=_legend(summary),
        assumptions=summary.assumptions,
        cluster_charts=[
            chart(replay, at) for chart in (_cluster_chart, _reclaimed_chart, _risk_chart) for at in (0, 1)
        ],
        node_charts=[_node_chart(replay, node) for node in hardest.tolist()],
    )


def _paragraph(text: str) -> str:
    return textwrap.fill(text, 110, break_on_hyphens=False)


def _introduction(summary: Summary) -> str:
    horizon, warm_up = format_duration(summary.horizon_seconds), format_duration(summary.warm_up_seconds)
    return (
        f"{_count(summary.workloads, 'workload')} on {_count(summary.nodes, 'node')} over "
        f"{format_duration(summary.duration_seconds)}, requesting {_amounts(summary.requested)} and using "
        f"{_amounts(summary.used)}. Risk {100 * summary.risk:g}%, horizon {horizon}; "
        f"the first {warm_up} are not scored."
    )


def _legend(summary: Summary) -> list[str]:
    horizon = format_duration(summary.horizon_seconds)
    legend = [
        "Pairs are CPU / memory. Reclaimed: requests less the forecast. Violations: forecasts that "
        f"production outgrew within {horizon}. Churn: how far the reclaimed share moves. Evictions: of Mid "
        "pods that fill every offer and use all they request, in all and per 1,000 core-hours that they ran."
    ]
    if summary.methods[DEFAULT_METHOD].violations_percent.cpu is None:
        legend.append(
            f"Violations need {horizon} of usage after the warm-up; record more, or shorten --horizon."
        )
    return legend


def _cells(method: MethodSummary) -> list[str]:
    rate = method.evictions_per_thousand_core_hours
    return [
        method.method,
        _pair(method.reclaimed_percent, 1),
        _pair(method.violations_percent, 2),
        _pair(method.churn_percent_per_hour, 1),
        _amounts(method.mid_offered),
        _amounts(method.batch_offered),
        f"{method.evictions:,}" + ("" if rate is None else f" ({rate:.2f})"),
    ]


def _tiles(summary: Summary) -> list[tuple[str, str]]:
    ours = summary.methods[DEFAULT_METHOD]
    amount, percent = ours.reclaimed, ours.reclaimed_percent
    return [
        (_cores(amount), f"reclaimed, {_percent(percent.cpu, 0)} of requests"),
        (approximate_bytes(amount.memory_bytes), f"reclaimed, {_percent(percent.memory, 0)} of requests"),
        (_percent(ours.violations_percent.cpu, 2), f"CPU violations, {100 * summary.risk:g}% allowed"),
        (f"{ours.evictions:,}", f"Mid evictions in {ours.mid_core_hours:,.0f} core-hours"),
    ]


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _cores(amounts: Amounts) -> str:
    return f"{amounts.cpu_cores:,.{0 if amounts.cpu_cores >= 100 else 1}f} cores"


def _amounts(amounts: Amounts) -> str:
    return f"{_cores(amounts)} / {approximate_bytes(amounts.memory_bytes)}"


def _percent(value: float | None, digits: int) -> str:
    return "n/a" if value is None else f"{value:.{digits}f}%"


def _pair(percents: Percents, digits: int) -> str:
    return f"{_percent(percents.cpu, digits)} / {_percent(percents.memory, digits)}"


def _over_time(replay: Replay, title: str, unit: str, lines: list[tuple[str, Floats, str, int]]) -> Markup:
    elapsed = replay.recording.times - replay.recording.times[0]
    x_label, x = ("days", elapsed / DAY) if elapsed[-1] > 2 * DAY else ("hours", elapsed / HOUR)
    drawn = [Line(label, x, y, style, colour) for label, y, style, colour in lines]
    return line_chart(title, drawn, x_label=x_label, y_label=unit)


def _usage_chart(replay: Replay, title: str, nodes: slice, resource: int) -> Markup:
    _, unit, size = _RESOURCES[resource]

    def total(amounts: Floats) -> Floats:
        summed: Floats = amounts[:, nodes, resource].sum(axis=1) / size
        return summed

    lines = [
        ("used", total(replay.outcomes.usage), "area", 0),
        ("requested", total(replay.outcomes.requests), "dashed", 0),
        (METHODS[-1], total(replay.forecasts[-1]), "solid", len(METHODS)),
        (METHODS[DEFAULT_METHOD], total(replay.forecasts[DEFAULT_METHOD]), "solid", DEFAULT_METHOD + 1),
    ]
    return _over_time(replay, title, unit, lines)


def _cluster_chart(replay: Replay, resource: int) -> Markup:
    return _usage_chart(replay, f"{_RESOURCES[resource][0]} and its forecast peak", slice(None), resource)


def _node_chart(replay: Replay, node: int) -> Markup:
    return _usage_chart(replay, replay.recording.nodes[node], slice(node, node + 1), resource=0)


def _reclaimed_chart(replay: Replay, resource: int) -> Markup:
    outcomes = replay.outcomes
    requests = outcomes.requests[..., resource].sum(axis=1)
    lines = []
    for at, method in enumerate(METHODS):
        reclaimed = outcomes.reclaimed(replay.forecasts[at])[..., resource].sum(axis=1)
        lines.append((method, 100 * share(reclaimed, requests), "solid", at + 1))
    return _over_time(replay, f"{_RESOURCES[resource][0]} reclaimed", "% of requests", lines)


def _risk_chart(replay: Replay, resource: int) -> Markup:
    """The running rate, from the very first step: it shows the cold start too."""
    outcomes = replay.outcomes
    judged = outcomes.judged[..., resource].sum(axis=1).cumsum()
    lines = [("risk allowed", np.full(len(judged), 100 * replay.policy.risk), "dashed", 0)]
    for at in (len(METHODS) - 1, DEFAULT_METHOD):
        violations = outcomes.violated(replay.forecasts[at])[..., resource].sum(axis=1).cumsum()
        lines.append((METHODS[at], 100 * share(violations, judged), "solid", at + 1))
    return _over_time(replay, f"{_RESOURCES[resource][0]} violations so far", "% of forecasts", lines)
