"""`sublet plan`."""

import asyncio
import gc
import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from app.options import Format, Output
from app.output import plain, print_json, print_table
from app.plan_flags import Texts, brief_of, counts
from sublet.model.durations import parse_duration
from sublet.model.errors import SubletError
from sublet.planner.haproxy import BAGGAGE_KEY, priority_config, token
from sublet.planner.models.application import learn
from sublet.planner.models.traffic import Traffic, sort_traffic
from sublet.planner.plans.brief import DEFAULT_HEADROOM, DEFAULT_SURGE, Brief, Plan
from sublet.planner.plans.planner import make_plan
from sublet.planner.settings import CPU_QUERY, MEMORY_QUERY, RATE_QUERY
from sublet.planner.sources import Sources


def _pairs(flag: str, metavar: str, text: str) -> object:
    return typer.Option(flag, metavar=metavar, help=f"{text} May be repeated.", show_default=False)


def command(
    files: Annotated[
        list[Path] | None, typer.Argument(metavar="FILE...", help="Jaeger or OTLP JSON, plain or gzipped.")
    ] = None,
    slo: Annotated[Texts, _pairs("--slo", "TYPE=LATENCY", "An objective, like 'GET /a=120ms'.")] = None,
    rate: Annotated[Texts, _pairs("--rate", "TYPE=N", "Requests per second; the peak seen if unset.")] = None,
    percentile: Annotated[float, typer.Option(min=50, max=99, help="What objectives are about.")] = 95,
    headroom: Annotated[
        float, typer.Option(min=0, max=50, help="Percent of each objective kept back for error.")
    ] = DEFAULT_HEADROOM * 100,
    surge: Annotated[
        float, typer.Option(min=0, max=100, help="Percent rise of the rates that the plan should bear.")
    ] = DEFAULT_SURGE * 100,
    min_replicas: Annotated[
        Texts, _pairs("--min-replicas", "[NAME=]N", "For one microservice, or all.")
    ] = None,
    max_replicas: Annotated[
        Texts, _pairs("--max-replicas", "[NAME=]N", "For one microservice, or all.")
    ] = None,
    priority: Annotated[Texts, _pairs("--priority", "NAME", "A proxy will enforce priority here.")] = None,
    haproxy: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write those proxies' configuration.")
    ] = None,
    traced_replicas: Annotated[
        Texts, _pairs("--traced-replicas", "NAME=N", "Replicas in the traces, if spans name no pods.")
    ] = None,
    sampling: Annotated[
        float | None, typer.Option(min=1e-9, max=1, help="The share of requests traced, if spans do not say.")
    ] = None,
    jaeger: Annotated[str | None, typer.Option(metavar="URL", help="Read traces from a live Jaeger.")] = None,
    service: Annotated[Texts, _pairs("--service", "NAME", "An entry service to ask Jaeger about.")] = None,
    since: Annotated[str, typer.Option(help="How far back to read Jaeger.")] = "1h",
    prometheus: Annotated[str | None, typer.Option(metavar="URL", help="For rates and utilisation.")] = None,
    bearer: Annotated[
        str | None, typer.Option("--token", envvar="PROMETHEUS_TOKEN", help="A bearer token.")
    ] = None,
    rate_query: Annotated[str, typer.Option(show_default=False, help="PromQL, by span_name.")] = RATE_QUERY,
    cpu_query: Annotated[str, typer.Option(show_default=False, help="PromQL, 0 to 1 by node.")] = CPU_QUERY,
    memory_query: Annotated[
        str, typer.Option(show_default=False, help="PromQL, 0 to 1 by node.")
    ] = MEMORY_QUERY,
    window: Annotated[str, typer.Option(help="What $window stands for in those queries.")] = "1m",
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write graphs and curves.")] = None,
    output: Output = Format.TEXT,
) -> None:
    """Find the fewest replicas that meet latency objectives. Without --slo, list the request types traced.

    Exits with 1 if an objective cannot be met.
    """
    if haproxy and not priority:
        raise SubletError(
            "--haproxy needs --priority NAME for each shared microservice to put a proxy before"
        )
    if not slo and (html or haproxy):
        raise SubletError("--html and --haproxy describe a plan; give an objective with --slo 'TYPE=120ms'")
    gc.disable()  # millions of small records, no cycles, and a short life
    sources = Sources(
        files=files or (),
        jaeger_url=jaeger,
        services=service or (),
        since_s=parse_duration(since),
        prometheus_url=prometheus,
        prometheus_token=bearer,
        queries=(rate_query, cpu_query, memory_query),
        window_s=max(round(parse_duration(window)), 1),
    )
    requests, measured = asyncio.run(sources.read())
    traced = (
        {call.process.service for request in requests for call in request.calls} if traced_replicas else set()
    )
    readings = replace(
        measured, sampling=sampling, replicas=counts("--traced-replicas", traced_replicas, traced)
    )
    traffic = sort_traffic(requests, readings)
    if left_out := len(requests) - sum(len(each.requests) for each in traffic):
        print(
            f"sublet: {left_out} traces are left out, being of none of the {len(traffic)} commonest types; "
            "name root spans after routes, not URLs",
            file=sys.stderr,
        )
    if not slo:
        _print_traffic(traffic, percentile, output)
        return

    application = learn(traffic, readings, percentile)
    brief = brief_of(application, slo, rate, min_replicas, max_replicas, priority)
    brief = replace(brief, headroom=headroom / 100, surge=surge / 100)
    plan = make_plan(application, brief)
    if html:
        from app.plan_page import write_plan_page

        write_plan_page(html, application, plan)
    if haproxy:
        _write_proxies(haproxy, plan)
    if output is Format.JSON:
        print_json(plan)
    else:
        _print_plan(plan, traffic, brief)
    for request in plan.requests:
        if request.problem:
            print(plain(f"sublet: {request.name} cannot be met: {request.problem}"), file=sys.stderr)
    raise typer.Exit(0 if plan.met else 1)


def _print_traffic(traffic: Sequence[Traffic], percentile: float, output: Format) -> None:
    rows = [
        {
            "name": each.name,
            "service": each.key[0],
            "traces": len(each.requests),
            "peakRate": round(each.peak_rate, 1),
            "medianMs": round(float(np.median(each.latencies)), 1),
            "tailMs": round(float(np.percentile(each.latencies, percentile)), 1),
            "rateSource": each.rate_source,
        }
        for each in traffic
    ]
    if output is Format.JSON:
        print_json({"percentile": percentile, "requestTypes": rows})
    else:
        headers = [
            "request type",
            "service",
            "traces",
            "peak/s",
            "p50 ms",
            f"p{percentile:g} ms",
            "rate from",
        ]
        print_table(headers, [list(row.values()) for row in rows])


def _print_plan(plan: Plan, traffic: Sequence[Traffic], brief: Brief) -> None:
    print_table(
        ["microservice", "replicas", "target", "predicted", "calls/s each", "loads seen", "fit error"],
        [
            [
                each.name,
                each.replicas,
                f"{each.target_ms:.1f}ms",
                f"{each.predicted_ms:.1f}ms",
                f"{each.load:.1f}",
                "{:.1f}-{:.1f}".format(*each.loads_seen),
                "unknown" if each.fit_error is None else f"{each.fit_error:.0%}",
            ]
            for each in plan.microservices
        ],
    )
    print()
    print_table(
        ["request type", "rate", f"p{plan.percentile:g} objective", "predicted", "floor"],
        [
            [
                each.name,
                f"{each.rate:.1f}/s",
                f"{each.objective_ms:g}ms",
                f"{each.predicted_ms:.1f}ms",
                f"{each.floor_ms:.1f}ms",
            ]
            for each in plan.requests
        ],
    )
    sources = sorted({each.rate_source for each in traffic if each.name in brief.objectives})
    print(f"\n{plan.replicas} replicas in all. Loads seen are from: {'; '.join(sources)}.")
    noted = defaultdict(list)
    for each in plan.microservices:
        noted[each.note].append(each.name)
        if each.priority:
            ranks = ", then ".join(f"{name} (baggage {BAGGAGE_KEY}={token(name)})" for name in each.priority)
            noted[f"serves {ranks}"].append(each.name)
        elif each.name in brief.priorities:
            noted["priority would save no replica here"].append(each.name)
    for note, names in noted.items():
        if note:
            print(plain(f"{', '.join(names)}: {note}"))


def _write_proxies(directory: Path, plan: Plan) -> None:
    objectives = {each.name: each.objective_ms for each in plan.requests}
    try:
        directory.mkdir(parents=True, exist_ok=True)
        for each in plan.microservices:
            if each.priority:
                (directory / f"{token(each.name)}.cfg").write_text(priority_config(each, objectives))
    except OSError as error:
        raise SubletError(
            f"cannot write to {directory}: {error.strerror}; choose another directory"
        ) from error
