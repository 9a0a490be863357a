"""`sublet plan`: the fewest replicas that meet latency objectives, from traces."""

import asyncio
import gc
import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from app.options import Format, Output
from app.output import plain, print_json
from app.output_files import check_outputs
from app.plan_flags import Texts, counts, goals_of
from app.plan_tables import print_plan, print_traffic
from sublet.model.durations import parse_duration
from sublet.model.errors import SubletError
from sublet.planner.haproxy import priority_config, token
from sublet.planner.models.application import learn
from sublet.planner.models.traffic import sort_traffic
from sublet.planner.plans.goals import DEFAULT_HEADROOM, DEFAULT_SURGE
from sublet.planner.plans.plan import Plan
from sublet.planner.plans.planner import make_plan
from sublet.planner.settings import CPU_QUERY, MEMORY_QUERY, RATE_QUERY
from sublet.planner.sources import Sources


def _repeated(flag: str, metavar: str, text: str) -> object:
    return typer.Option(flag, metavar=metavar, help=f"{text} May be repeated.", show_default=False)


def command(
    files: Annotated[
        list[Path] | None, typer.Argument(metavar="FILE...", help="Jaeger or OTLP JSON, plain or gzipped.")
    ] = None,
    slo: Annotated[Texts, _repeated("--slo", "TYPE=LATENCY", "An objective, like 'GET /a=120ms'.")] = None,
    rate: Annotated[
        Texts, _repeated("--rate", "TYPE=N", "Requests per second; the peak seen if unset.")
    ] = None,
    percentile: Annotated[float, typer.Option(min=50, max=99, help="What objectives are about.")] = 95,
    headroom: Annotated[
        float, typer.Option(min=0, max=50, help="Percent of each objective kept back for error.")
    ] = DEFAULT_HEADROOM * 100,
    surge: Annotated[
        float, typer.Option(min=0, max=100, help="Percent rise of the rates that the plan should bear.")
    ] = DEFAULT_SURGE * 100,
    min_replicas: Annotated[
        Texts, _repeated("--min-replicas", "[NAME=]N", "For one microservice, or all.")
    ] = None,
    max_replicas: Annotated[
        Texts, _repeated("--max-replicas", "[NAME=]N", "For one microservice, or all.")
    ] = None,
    priority: Annotated[Texts, _repeated("--priority", "NAME", "A proxy will enforce priority here.")] = None,
    haproxy: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write those proxies' configuration.")
    ] = None,
    traced_replicas: Annotated[
        Texts, _repeated("--traced-replicas", "[NAME=]N", "Replicas in the traces, if spans name no pods.")
    ] = None,
    sampling: Annotated[
        float | None, typer.Option(min=1e-9, max=1, help="The share of requests traced, if spans do not say.")
    ] = None,
    jaeger: Annotated[str | None, typer.Option(metavar="URL", help="Read traces from a live Jaeger.")] = None,
    service: Annotated[Texts, _repeated("--service", "NAME", "An entry service to ask Jaeger about.")] = None,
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
    check_outputs(files or (), [html])
    gc.disable()  # millions of small records, no cycles, and a short life
    sources = Sources(
        files=files or (),
        jaeger_url=jaeger,
        services=service or (),
        since_s=parse_duration(since),
        prometheus_url=prometheus,
        prometheus_token=bearer,
        rate_query=rate_query,
        cpu_query=cpu_query,
        memory_query=memory_query,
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
        print_traffic(traffic, percentile, output)
        return

    application = learn(traffic, readings, percentile)
    goals = goals_of(application, slo, rate, min_replicas, max_replicas, priority)
    goals = replace(goals, headroom=headroom / 100, surge=surge / 100)
    plan = make_plan(application, goals)
    if html:
        from app.plan_page import write_plan_page

        write_plan_page(html, application, plan)
    if haproxy:
        _write_proxies(haproxy, plan)
    if output is Format.JSON:
        print_json(plan)
    else:
        print_plan(plan, traffic, goals)
    for request in plan.requests:
        if request.problem:
            print(plain(f"sublet: {request.name} cannot be met: {request.problem}"), file=sys.stderr)
    raise typer.Exit(0 if plan.met else 1)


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
