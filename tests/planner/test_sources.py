import asyncio
import time

import httpx
import numpy as np
import pytest

from sublet.cluster.prometheus import Prometheus
from sublet.model.errors import SubletError
from sublet.planner.models.load import Readings
from sublet.planner.models.traffic import sort_traffic
from sublet.planner.queries import Queries
from sublet.planner.settings import CPU_QUERY, MEMORY_QUERY, RATE_QUERY
from sublet.planner.traces.jaeger import Jaeger
from sublet.planner.traces.requests import requests_of
from tests.support.jaeger import running_jaeger
from tests.support.programs import free_port
from tests.support.prometheus import running_prometheus


async def test_a_sample_of_a_busy_jaeger_leaves_out_whole_stretches_and_no_single_traces(tmp_path):
    start, endpoint = int(time.time()) - 100, {"serviceName": "web"}
    spans = [
        {"traceId": f"{at:032x}", "id": f"{at:016x}", "name": "get", "localEndpoint": endpoint}
        | {"timestamp": start * 10**6 + at * 20_000, "duration": 1000}
        for at in range(1, 1901)
    ]
    with running_jaeger(tmp_path) as server:
        await asyncio.to_thread(httpx.post, server.zipkin_url, json=spans, timeout=60, trust_env=False)
        async with Jaeger(server.url) as jaeger:
            while len(await jaeger.search("web", start, start + 40, 5000)) < len(spans):  # noqa: ASYNC110
                await asyncio.sleep(0.2)
            found = await jaeger.sample("web", start, start + 38, slices=4, limit=200)
    (traffic,) = sort_traffic(requests_of(found), Readings())
    assert len(found) < len(spans) / 3
    assert traffic.peak_rate == pytest.approx(50, rel=0.02)


async def test_a_jaeger_that_is_down_is_named_without_its_password():
    with pytest.raises(SubletError, match=r"cannot reach Jaeger at http://127\.0\.0\.1:\d+ "):
        async with Jaeger(f"http://ann:secret@127.0.0.1:{free_port()}") as jaeger:
            await jaeger.search("web", 0, 1, 1)


async def test_rates_and_node_utilisation_come_from_the_usual_metrics(tmp_path):
    start = int(time.time()) - 1000

    def rising(name, per_second, offset=0, **labels):
        return {"__name__": name} | labels, [
            (start + at, offset + at * per_second) for at in range(0, 600, 15)
        ]

    calls = {"span_name": "get", "span_kind": "SPAN_KIND_SERVER"}
    series = [
        rising("traces_span_metrics_calls_total", 30, service_name='we"b', **calls),
        rising("traces_span_metrics_calls_total", 999, service_name="other", **calls),
        rising("node_cpu_seconds_total", 0.25, mode="idle", instance="n1"),
        rising("node_memory_MemAvailable_bytes", 0, 40, instance="n1"),
        rising("node_memory_MemTotal_bytes", 0, 100, instance="n1"),
    ]
    with running_prometheus(tmp_path) as server:
        server.write(series)
        async with Prometheus(server.url) as prometheus:
            queries, period = Queries(prometheus, 60), (start + 100, start + 500)
            found = [await queries.rates(RATE_QUERY, 'we"b', *period)]
            found += [await queries.utilisation(query, *period) for query in (CPU_QUERY, MEMORY_QUERY)]
    middle = np.array([start + 300])
    values = [{key: round(each.at(middle)[0], 3) for key, each in by_key.items()} for by_key in found]
    assert values == [{('we"b', "get"): 30}, {"n1": 0.75}, {"n1": 0.6}]
