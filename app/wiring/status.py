"""The status page at `/`."""

import asyncio
import time
from typing import Annotated

from fastapi import Query
from fastapi.responses import HTMLResponse

from app.service import Service
from app.status_page import StatusPage, View
from sublet.capacity.book import Book
from sublet.cluster.loops import every
from sublet.operations.status.overview import Order, Overview

Name = Annotated[str, Query(max_length=253)]


def wire(service: Service) -> None:
    overview = service.part(Overview, lambda: Overview(service.part(Book)))
    status = StatusPage(service, overview)

    async def record() -> None:
        overview.record(time.time())

    async def lead() -> None:
        status.leading = True
        try:
            await asyncio.Event().wait()
        finally:
            status.leading = False

    @service.routes.get("/", summary="The status page", response_class=HTMLResponse)
    async def show(
        node: Name = "",
        find: Name = "",
        order: Order = Order.NAME,
        page: Annotated[int, Query(ge=1)] = 1,
        live: bool = True,
    ) -> str:
        return await status.load(View(node, find, order, page, live))

    service.after_sync("timeline", every(2, record))
    service.leader_loops.add("tell the status page", lead)
