"""The status page. It shares the event loop with admission, so it is drawn in slices, one page at a time."""

import asyncio
import math
import time
from collections import Counter
from dataclasses import dataclass, replace
from itertools import islice
from urllib.parse import urlencode

from markupsafe import Markup

from app.charts import Line, line_chart
from app.pages import render, render_in_slices
from app.service import Service
from sublet.capacity.book import Book
from sublet.capacity.standing import STANDINGS
from sublet.cluster.events import Decision
from sublet.cluster.pacing import Pacer
from sublet.model.durations import HOUR
from sublet.model.quantity import approximate_bytes
from sublet.model.tiers import CPU, MEMORY, Tier
from sublet.operations.explain.node import NodeExplanation, explain_offers
from sublet.operations.phrases import TIER_NAMES, cores, elapsed
from sublet.operations.status.overview import Order, Overview, ReportedEviction
from sublet.operations.status.timeline import Track
from sublet.operations.totals import NodeTotals, totals_of
from sublet.queues.tracker import Tracker
from sublet.queues.views import queue_views

NODES_PER_PAGE = 15
_DECISIONS_SHOWN = 12
_DECISIONS_PER_REASON = 3
_QUEUES_SHOWN = 40
_REUSE_SECONDS = 1.0
_TIERS_SHOWN = {tier: TIER_NAMES[tier] for tier in (Tier.PROD, Tier.MID, Tier.BATCH)}


@dataclass(frozen=True)
class View:
    """What the reader has chosen. Each field is a query parameter."""

    node: str = ""
    find: str = ""
    order: Order = Order.NAME
    page: int = 1
    live: bool = True

    def link(self, **changes: object) -> str:
        chosen = vars(self) | changes
        return "?" + urlencode({key: value for key, value in chosen.items() if value != getattr(View, key)})


class StatusPage:
    def __init__(self, service: Service, overview: Overview) -> None:
        self.leading = service.api is None
        self._service, self._overview, self._book = service, overview, service.part(Book)
        self._drawing = asyncio.Lock()
        self._drawn: dict[View, str] = {}
        self._drawn_until = -math.inf
        # Compiling a template takes tens of milliseconds, which no request should have to spend.
        line_chart("", [])
        render("status.html", synced=False, view=View())

    async def load(self, view: View) -> str:
        """However often a view is loaded, it is drawn once a second."""
        async with self._drawing:
            if (now := time.monotonic()) >= self._drawn_until:
                self._drawn, self._drawn_until = {}, now + _REUSE_SECONDS
            if view not in self._drawn:
                self._drawn[view] = await self.draw(view)
            return self._drawn[view]

    async def draw(self, view: View) -> str:
        if not self._service.synced.is_set():
            return render("status.html", synced=False, view=view)
        now, pacer = time.time(), Pacer()
        names = self._overview.names(view.order)
        await pacer.rest()
        if wanted := view.find.strip().lower():
            names = [name for name in names if wanted in name]
        pages = max(math.ceil(len(names) / NODES_PER_PAGE), 1)
        view = replace(view, page=min(view.page, pages))
        shown = names[(view.page - 1) * NODES_PER_PAGE : view.page * NODES_PER_PAGE]
        rows = await self._rows(shown, now, pacer)
        chosen = view.node or next(iter(shown), "")
        await pacer.rest()
        explanation = self._explain(chosen, now)
        await pacer.rest()
        charts = await self._charts(chosen, now, pacer)
        await pacer.rest()
        gain, decisions = self._overview.gain(), self._decisions()
        queues = list(islice(queue_views(self._service.part(Tracker).engine), _QUEUES_SHOWN))
        await pacer.rest()
        return await render_in_slices(
            "status.html",
            synced=True,
            view=view,
            demo=self._service.api is None,
            leading=self.leading,
            gain=gain,
            rows=rows,
            matches=len(names),
            pages=pages,
            chosen=chosen,
            explanation=explanation,
            charts=charts,
            queues=queues,
            decisions=decisions,
            tiers=_TIERS_SHOWN,
            ago=lambda at: elapsed(at, now),
            cores=cores,
            size=approximate_bytes,
            percent=_percent,
        )

    async def _rows(self, names: list[str], now: float, pacer: Pacer) -> list[NodeTotals]:
        rows, state = [], self._book.inputs.state
        for name in names:
            if pacer.due():
                await pacer.rest()
            if node := state.nodes.get(name):  # it may have gone during a rest
                row = state.rows_of([name])
                standing = STANDINGS[self._book.covering(row, now).standing[row].item()]
                rows.append(totals_of(self._book.inputs, node, standing))
        return rows

    def _explain(self, node: str, now: float) -> NodeExplanation | None:
        inputs = self._book.inputs
        if node not in inputs.state.nodes:
            return None
        report = inputs.reports.get(node)
        return explain_offers(inputs, node, report.status if report else None, now)

    async def _charts(self, name: str, now: float, pacer: Pacer) -> list[Markup]:
        if (node := self._book.inputs.state.nodes.get(name)) is None:
            return []
        times, amounts = self._overview.history(name, now)
        unit, seconds = ("hours", HOUR) if now - times[0] > 2 * HOUR else ("minutes", 60)
        x, charts = (times - now) / seconds, []
        resources = ("CPU", "cores", 1000, CPU), ("Memory", "GiB", 2**30, MEMORY)
        for at, (title, y_label, scale, resource) in enumerate(resources):
            await pacer.rest()
            y, capacity = amounts[:, :, at].T / scale, node.capacity.get(resource, 0) / scale
            lines = [
                Line("all tiers", x, y[: len(Tier)].sum(axis=0), "area", colour=0),
                Line("Prod", x, y[Track.PROD_USED], "area", colour=3),
                Line("forecast", x, y[Track.FORECAST], "dashed", colour=3),
                Line("Mid offer", x, y[Track.MID_OFFER], colour=1),
                Line("Batch offer", x, y[Track.BATCH_OFFER], colour=2),
                Line("capacity", x[[0, -1]], [capacity, capacity], "dashed", colour=0),
            ]
            charts.append(line_chart(title, lines, x_label=f"{unit} from now", y_label=y_label))
        return charts

    def _decisions(self) -> list[Decision | ReportedEviction]:
        """Newest first, and only a few of each reason, so that routine ones do not hide the rare."""
        recent: list[Decision | ReportedEviction] = [*self._service.events.recent, *self._overview.evictions]
        shown, reasons = [], Counter[str]()
        for each in sorted(recent, key=lambda each: -each.at):
            reasons[each.reason] += 1
            if reasons[each.reason] <= _DECISIONS_PER_REASON:
                shown.append(each)
        return shown[:_DECISIONS_SHOWN]


def _percent(part: float, whole: float) -> str:
    return f"{part / whole if whole else 0:.0%}"
