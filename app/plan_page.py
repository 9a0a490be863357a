"""The HTML report of a plan: its call graphs and fitted curves."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from markupsafe import Markup

from app.charts import Line, line_chart
from app.pages import write_page
from sublet.planner.models.application import Application, Microservice
from sublet.planner.models.graph import Graph, Stage
from sublet.planner.plans.plan import MicroservicePlan, Plan


@dataclass(frozen=True, slots=True)
class _Box:
    stage: Stage
    column: int
    row: int
    caller: "_Box | None"
    step: int  # counted from 1; boxes with one caller and one step run in parallel


def write_plan_page(path: Path, application: Application, plan: Plan) -> None:
    graphs = {each.name: application.request_types[each.name].graph for each in plan.requests}
    write_page(
        path,
        "plan.html",
        plan=plan,
        planned={each.name: each for each in plan.microservices},
        models=application.microservices,
        graphs={name: _lay_out(graph) for name, graph in graphs.items() if graph},
        charts=[
            _chart(application.microservices[each.name], each, plan.percentile) for each in plan.microservices
        ],
    )


def _lay_out(graph: Graph) -> list[_Box]:
    """Depth first: a first callee shares its caller's row, and every other stage starts a new one."""
    boxes: list[_Box] = []
    pending: list[tuple[int, _Box | None, int]] = [(0, None, 0)]
    while pending:
        index, caller, step = pending.pop()
        row = boxes[-1].row + (caller is not boxes[-1]) if boxes else 0
        boxes.append(box := _Box(graph.stages[index], caller.column + 1 if caller else 0, row, caller, step))
        pending += reversed(
            [(callee, box, at) for at, each in enumerate(box.stage.steps, 1) for callee in each]
        )
    return boxes


def _chart(model: Microservice, planned: MicroservicePlan, percentile: float) -> Markup:
    curve, windows = model.fit.curve, model.fit.windows
    loads = np.linspace(curve.lowest_load, curve.highest_load, 60)
    lines = [
        Line("traces", windows.loads, windows.latencies, "dots", colour=0),
        Line("fit", loads, curve.latency(loads, model.utilisation), colour=1),
        Line("planned load", [planned.load] * 2, [0, planned.predicted_ms], "dashed", colour=2),
    ]
    return line_chart(
        model.name, lines, x_label="calls per second and replica", y_label=f"p{percentile:g}, ms"
    )
