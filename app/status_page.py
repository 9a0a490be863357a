"""The status page. It shares a thread with admission, so it is built in small steps with rests between."""

import asyncio
import math
import time
from collections import Counter
from dataclasses import dataclass, replace
from itertools import islice
from urllib.parse import urlencode

import numpy as np
from markupsafe import Markup

from app.charts import Line, line_chart
from app.pages import render
from app.service import Service
from sublet.capacity.book import Book
from sublet.capacity.breakdown import Breakdown
from sublet.capacity.forecast.arrays import HOUR
from sublet.model.durations import format_duration
from sublet.model.quantity import approximate_bytes
from sublet.model.tiers import Tier
from sublet.operations.node_story import NodeStory, tell_node
from sublet.operations.overview import Happening, Order, Overview
from sublet.operations.phrases import cores
from sublet.operations.tenancy import TIER_NAMES, tenancies
from sublet.operations.timeline import Track
from sublet.queues.tracker import Tracker
from sublet.queues.views import QueueView, queue_views

NODES_PER_PAGE = 15
_DECISIONS_SHOWN = 12
_DECISIONS_PER_REASON = 3
_QUEUES_SHOWN = 40
_WORDS = {
    "tiers": {tier: TIER_NAMES[tier] for tier in (Tier.PROD, Tier.MID, Tier.BATCH)},
    "cores": cores,
    "size": approximate_bytes,
}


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
        # Compiling a template takes tens of milliseconds, which no request should have to spend.
        line_chart("", [])
        render("status.html", synced=False, view=View())
        render("status_row.html", row=None)

    async def draw(self, view: View) -> str:
        if not self._service.synced.is_set():
            return render("status.html", synced=False, view=view)
        now, gain = time.time(), self._overview.gain()
        names = self._overview.names(view.find.strip().lower(), view.order)
        pages = max(math.ceil(len(names) / NODES_PER_PAGE), 1)
        view = replace(view, page=min(view.page, pages))
        shown = names[(view.page - 1) * NODES_PER_PAGE :][:NODES_PER_PAGE]
        chosen = view.node or next(iter(shown), "")
        rows = await self._rows(shown, chosen, view, now)
        story = self._story(chosen, now)
        return render(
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
            story=story,
            charts=await self._charts(story.breakdown, now) if story else [],
            queues=await self._queues(),
            decisions=self._decisions(),
            ago=lambda at: format_duration(max(round(now - at), 0)),
            **_WORDS,
        )

    async def _rows(self, names: list[str], chosen: str, view: View, now: float) -> list[Markup]:
        rows = []
        await asyncio.sleep(0)
        for nodes in self._book.slices(names):
            for row in tenancies(self._book.inputs, nodes, now):
                await asyncio.sleep(0)
                rows.append(Markup(render("status_row.html", row=row, chosen=chosen, view=view, **_WORDS)))
        return rows

    def _story(self, node: str, now: float) -> NodeStory | None:
        inputs = self._book.inputs
        report = inputs.reports.get(node)
        return (
            tell_node(inputs, node, report.status if report else None, now)
            if node in inputs.state.nodes
            else None
        )

    async def _charts(self, breakdown: Breakdown, now: float) -> list[Markup]:
        times, amounts = self._overview.history(breakdown.node, now)
        unit, seconds = ("hours", HOUR) if now - times[0] > 2 * HOUR else ("minutes", 60)
        x, charts = (times - now) / seconds, []
        resources = ("CPU", "cores", 1000, breakdown.cpu), ("Memory", "GiB", 2**30, breakdown.memory)
        for at, (title, y_label, scale, terms) in enumerate(resources):
            await asyncio.sleep(0)
            y = amounts[:, :, at].T / scale
            lines = [
                Line("all tiers", x, y[: len(Tier)].sum(axis=0), "area", colour=0),
                Line("Prod", x, y[Track.PROD_USED], "area", colour=3),
                Line("forecast", x, y[Track.FORECAST], "dashed", colour=3),
                Line("Mid offer", x, y[Track.MID_OFFER], colour=1),
                Line("Batch offer", x, y[Track.BATCH_OFFER], colour=2),
                Line("capacity", x[[0, -1]], np.full(2, terms.capacity / scale), "dashed", colour=0),
            ]
            charts.append(line_chart(title, lines, x_label=f"{unit} from now", y_label=y_label))
        return charts

    async def _queues(self) -> list[QueueView]:
        await asyncio.sleep(0)
        return list(islice(queue_views(self._service.part(Tracker).engine), _QUEUES_SHOWN))

    def _decisions(self) -> list[Happening]:
        """Newest first, and only a few of each reason, so that routine ones do not hide the rare."""
        own = (
            Happening(e.at, e.subject, e.reason, e.message, e.warning) for e in self._service.events.recent
        )
        shown, reasons = [], Counter[str]()
        for each in sorted((*own, *self._overview.evictions), key=lambda each: -each.at):
            reasons[each.reason] += 1
            if reasons[each.reason] <= _DECISIONS_PER_REASON:
                shown.append(each)
        return shown[:_DECISIONS_SHOWN]
