"""What the status page is drawn from."""

import asyncio
import json
import re
import time
from datetime import UTC, datetime
from types import SimpleNamespace

import numpy as np
import pytest

from app import demo
from app.server import create_service
from app.settings import Settings
from app.status_page import NODES_PER_PAGE, StatusPage, View
from sublet.capacity.book import Book
from sublet.capacity.inputs import Inputs, Report
from sublet.model.report import EvictionReport, NodeUsage, Phase, ReportStatus, Usage
from sublet.operations.status.overview import Order, Overview
from sublet.operations.status.timeline import Timeline, Track
from tests.support.builders import make_node, make_state


def report(book, node, now, production=0, batch=0, **status):
    usage = NodeUsage(production=Usage(production), batch=Usage(batch))
    status = ReportStatus(datetime.fromtimestamp(now, UTC), Phase.ENFORCING, usage, **status)
    book.inputs.reports.put(node, Report.of(node, status))


async def test_the_gain_counts_only_nodes_with_a_fresh_report():
    book = Book(Inputs(make_state([make_node(name) for name in ("fresh", "stale", "silent")])))
    overview = Overview(book)
    report(book, "fresh", 10_000, production=4000, batch=2000)
    report(book, "stale", 0, production=9000)
    await book.refresh(10_000)
    gain = overview.gain()
    assert (gain.capacity[0], gain.production_used[0], gain.tiers_used[0]) == (16_000, 4000, 2000)
    assert overview.names(Order.STANDING)[0] == "stale"
    assert np.isnan(overview.history("stale", 10_000)[1]).all()


async def test_a_new_node_does_not_inherit_the_chart_of_the_one_whose_row_it_takes():
    book = Book(Inputs(state := make_state([make_node("old")])))
    overview = Overview(book)
    report(book, "old", 0, production=8000)
    await book.refresh(0)
    overview.record(0)
    assert overview.history("old", 5)[1][:, Track.PROD_USED, 0].tolist() == [8000, 8000]
    state.nodes.remove("old")
    report(book, "new", 20, production=2000)
    state.nodes.put("new", make_node("new"))
    await book.refresh(20)
    assert overview.history("new", 20)[1][:, Track.PROD_USED, 0].tolist() == [2000]


def test_an_eviction_is_listed_once_however_many_reports_repeat_it():
    book = Book(Inputs(make_state([make_node()])))
    overview = Overview(book)
    eviction = EvictionReport("1", "jobs", "etl", datetime.fromtimestamp(0, UTC), "MemoryPressure", "evicted")
    for now in range(3):
        report(book, "node", now, evictions=(eviction,))
    assert [each.subject.name for each in overview.evictions] == ["etl"]


def test_the_timeline_widens_to_a_day_in_bounded_memory():
    timeline, shares = Timeline(), np.zeros((1, len(Track), 2))
    for now in range(0, 3 * 86_400, 7):
        if timeline.is_due(now):
            timeline.record(now, shares)
            assert len(timeline.of(0, -1)[0]) <= 146
    times = timeline.of(0, -1)[0]
    assert 85_000 < times[-1] - times[0] <= 86_400
    assert np.diff(times).max() < 1300


async def test_a_page_of_five_thousand_nodes_is_no_larger_than_one_of_fifteen():
    service = create_service(None, Settings(demo=True))
    for number in range(5000):
        service.state.nodes.put(name := f"worker-{number:04}", make_node(name))
    report(service.part(Book), "worker-4321", time.time(), batch=1)
    service.synced.set()
    status = StatusPage(service, service.part(Overview))
    page = await status.draw(View(order=Order.BATCH))
    listed = re.findall(r">(worker-\d+)</a>", page)
    assert (len(listed), listed[0]) == (NODES_PER_PAGE, "worker-4321")
    assert "5,000 nodes · page 1 of 334" in page
    assert ">worker-4999</a>" in await status.draw(View(page=10**9))


async def test_a_view_that_many_load_at_once_is_drawn_once_and_later_anew(monkeypatch):
    service = create_service(None, Settings(demo=True))
    service.synced.set()
    status, clock = StatusPage(service, service.part(Overview)), [0.0]
    monkeypatch.setattr("app.status_page.time", SimpleNamespace(time=time.time, monotonic=lambda: clock[0]))
    first, second = await asyncio.gather(status.load(View()), status.load(View()))
    assert first is second
    service.state.nodes.put("joined", make_node("joined"))
    clock[0] += 2
    assert ">joined</a>" in await status.load(View())


async def test_nodes_may_leave_while_the_page_is_drawn():
    service = create_service(None, Settings(demo=True))
    service.synced.set()
    status = StatusPage(service, service.part(Overview))
    for turns in range(40):
        service.state.nodes.put("leaving", make_node("leaving"))
        drawing = asyncio.create_task(status.draw(View()))
        for _ in range(turns):
            await asyncio.sleep(0)
        service.state.nodes.remove("leaving")
        assert "</html>" in await drawing


@pytest.mark.parametrize("hour", [2, 13, 19])
async def test_the_greetings_curl_line_has_the_same_answer_at_any_hour(hour, monkeypatch):
    clock = [1_800_000_000 // 86_400 * 86_400 + hour * 3600.0]
    monkeypatch.setattr(time, "time", lambda: clock[0])
    service = create_service(None, Settings(demo=True))
    cluster = demo.SampleCluster(service)
    await cluster.relive_yesterday()
    body = re.search(r"-d '(.*)'", demo.greeting(""))[1].encode()
    for _ in range(15):
        assert json.loads((await service.extender.filter(body))[1])["NodeNames"] == ["node-1", "node-2"]
        clock[0] += 2
        await cluster.live()
        await service.part(Book).refresh(clock[0])
    assert service.part(Overview).evictions
