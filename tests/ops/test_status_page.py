"""The demo and its status page, in a real browser."""

import re

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.programs import SUBLET, Process, free_port, program
from tests.support.waiting import wait_until

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    port = free_port()
    with Process(
        [*SUBLET, "serve", "--demo", "--port", port], tmp_path_factory.mktemp("demo") / "log"
    ) as process:
        process.url = f"http://127.0.0.1:{port}"
        wait_until(
            lambda: process.check_running() or httpx.get(f"{process.url}/readyz", trust_env=False).is_success
        )
        yield process


@pytest.fixture(scope="module")
def page(demo):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"))
        page = browser.new_page(base_url=demo.url, viewport={"width": 1280, "height": 900})
        page.set_default_timeout(60_000)
        page.complaints, page.fetched = [], set()
        page.on("console", lambda message: page.complaints.append(message.text))
        page.on("request", lambda request: page.fetched.add(request.resource_type))
        yield page
        browser.close()


def nodes_listed(page):
    return page.locator("#nodes td:first-child").all_inner_texts()


def test_it_shows_the_gain_a_chart_and_the_queues_and_loads_nothing_else(page):
    page.goto("/?live=false")
    without, with_tiers = map(int, re.findall(r"\d+", page.locator(".tile b").first.inner_text()))
    assert 0 < without < with_tiers - 10
    assert nodes_listed(page) == [f"node-{number}" for number in range(1, 9)]
    forecast = page.locator("#node path.line", has_text="forecast").first
    assert forecast.bounding_box()["width"] > 400
    expect(page.locator("#queues")).to_contain_text("analytics")
    assert (page.complaints, page.fetched) == ([], {"document"})


def test_nodes_can_be_sorted_found_and_chosen(page):
    page.goto("/?live=false")
    page.get_by_role("link", name="Prod CPU").click()
    expect(page.locator("#node h2")).to_contain_text("node-3")
    expect(page.locator("#node")).to_contain_text("Closed, because it is hot")
    page.locator("#nodes").get_by_role("link", name="node-5").click()
    expect(page.locator("#node h2")).to_contain_text("node-5")
    page.get_by_label("Find a node").fill(" NODE-7")
    page.keyboard.press("Enter")
    expect(page.locator("#nodes td:first-child")).to_have_text(["node-7"])


def test_what_is_typed_stays_text(page):
    typed = '"><b id="mine">{{ 7 * 7 }}'
    page.goto(str(httpx.URL("/", params={"live": "false", "find": typed, "node": typed, "page": 99})))
    assert page.locator("#mine").count() == 0
    assert page.get_by_label("Find a node").input_value() == typed
    expect(page.locator("#node")).to_have_text(f"There is no node {typed}")


def test_it_fits_a_phone(page):
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto("/?live=false")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    page.set_viewport_size({"width": 1280, "height": 900})


def test_the_page_refreshes_itself_and_the_demo_moves(page, demo):
    page.goto("/")
    first = page.locator("#nodes").inner_text()
    expect(page.locator("#nodes")).not_to_have_text(first, use_inner_text=True)
    expect(page.locator("#decisions")).to_contain_text("QueueFull")
    body = re.search(r"-d '(.*)'", demo.output())[1]
    assert httpx.post(f"{demo.url}/filter", content=body, trust_env=False).json()["NodeNames"] == [
        "node-1",
        "node-2",
    ]
    assert httpx.get(f"{demo.url}/healthz", trust_env=False).is_success
