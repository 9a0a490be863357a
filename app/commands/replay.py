"""`sublet replay`: what would have been gained, and at what cost."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import Progress

from app.options import Format, Output
from app.output import print_json
from app.output_files import check_outputs
from app.replay_report import print_summary, write_report
from sublet.capacity.replay.prometheus import chunk_starts, fetch_samples
from sublet.capacity.replay.recording import build_recording
from sublet.capacity.replay.run import Replay, replay
from sublet.capacity.replay.samples import Given, Samples
from sublet.capacity.replay.summary import forecast_lines, summarize
from sublet.cluster.prometheus import Prometheus
from sublet.model import quantity
from sublet.model.durations import DAY, parse_duration
from sublet.model.errors import SubletError, quoted
from sublet.model.policy.colocation import COLOCATION, ColocationPolicy

_DEFAULTS = ColocationPolicy()
_LONGEST_SINCE_SECONDS = 400 * DAY
_Text = str | None


def command(
    file: Annotated[Path | None, typer.Argument(metavar="FILE", help="Usage, as Parquet or CSV.")] = None,
    sample: Annotated[bool, typer.Option("--sample", help="Replay generated usage.")] = False,
    prometheus: Annotated[_Text, typer.Option(metavar="URL", help="Read usage from Prometheus.")] = None,
    since: Annotated[str, typer.Option(help="How much to read from Prometheus.")] = "14d",
    until: Annotated[_Text, typer.Option(help="Up to when, like 2026-03-31T12:00Z. Now, if unset.")] = None,
    label: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="Read only series with this label.")
    ] = None,
    token: Annotated[_Text, typer.Option(envvar="PROMETHEUS_TOKEN", help="A bearer token.")] = None,
    risk: Annotated[
        float, typer.Option(help="The share of forecasts that may be outgrown.")
    ] = _DEFAULTS.risk,
    horizon: Annotated[str, typer.Option(help="How long a forecast must hold.")] = str(_DEFAULTS.horizon),
    profile_period: Annotated[str, typer.Option(help="How long a new workload counts in full.")] = str(
        _DEFAULTS.profile_period
    ),
    node_cpu: Annotated[_Text, typer.Option(help="The nodes' cores, where the input gives none.")] = None,
    node_memory: Annotated[_Text, typer.Option(help="The nodes' memory, like 256Gi.")] = None,
    cpu_request: Annotated[_Text, typer.Option(help="For workloads that have no CPU request.")] = None,
    memory_request: Annotated[_Text, typer.Option(help="For workloads that have no memory request.")] = None,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a report with charts.")] = None,
    forecasts: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the forecasts as CSV.")
    ] = None,
    output: Output = Format.TEXT,
) -> None:
    """Show what Sublet would have offered, and risked, on recorded usage. Needs no cluster."""
    if [file is not None, sample, prometheus is not None].count(True) != 1:
        raise SubletError("give one of FILE, --prometheus URL and --sample")
    if not 0.0001 <= risk <= 0.5:
        raise SubletError(f"--risk is {risk:g}; give a share from 0.0001 to 0.5, such as 0.01 for 1%")
    settings = {"risk": risk, "horizon": horizon, "profilePeriod": profile_period}
    policy = COLOCATION.overlay(_DEFAULTS, settings, "replay")
    node_size = _given("--node-{}", node_cpu, node_memory)
    request = _given("--{}-request", cpu_request, memory_request)
    check_outputs([file] if file else [], [html, forecasts])

    if prometheus is None:
        source, samples = file.name if file else "generated sample", _from_file(file)
    else:
        client = Prometheus(prometheus, token)
        source, samples = client.address, asyncio.run(_from_prometheus(client, since, until, label or []))
    recording = build_recording(samples, node_size, request)
    del samples  # larger than all that follows
    with _progress("Replaying", len(recording.times)) as advance:
        result = replay(recording, policy, advance)

    summary = summarize(result)
    if output is Format.JSON:
        print_json(summary)
    else:
        print_summary(summary)
    if html is not None:
        write_report(html, source, result, summary)
    if forecasts is not None:
        _write_forecasts(forecasts, result)


def _from_file(file: Path | None) -> Samples:
    try:
        from sublet.capacity.replay.files import columns_of, read_samples, samples_of
        from sublet.capacity.replay.generated import generated_table
    except ModuleNotFoundError as error:
        raise SubletError("FILE and --sample need pyarrow; run `pip install pyarrow`") from error
    return samples_of(columns_of(generated_table())) if file is None else read_samples(file)


async def _from_prometheus(client: Prometheus, since: str, until: _Text, labels: list[str]) -> Samples:
    try:
        moment = datetime.fromisoformat(until) if until else None
    except ValueError as error:
        raise SubletError(f"--until is {quoted(until)}; write it like 2026-03-31T12:00Z") from error
    end = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() if moment else time.time()
    if (seconds := parse_duration(since)) > _LONGEST_SINCE_SECONDS:
        raise SubletError(f"--since is {since}; use at most 400d")
    with _progress("Reading", len(chunk_starts(end - seconds, end))) as advance:
        async with client:
            return await fetch_samples(client, end - seconds, end, labels, advance)


def _given(option: str, cpu: _Text, memory: _Text) -> Given:
    cpu_milli = None if cpu is None else quantity.milli(cpu)
    memory_bytes = None if memory is None else quantity.whole(memory)
    if cpu_milli == 0:
        raise SubletError(f"{option.format('cpu')} is 0; give cores, like 4 or 500m")
    if memory_bytes is not None and memory_bytes < 2**20:
        raise SubletError(f"{option.format('memory')} is {memory} bytes; give a unit, like 16Gi")
    return cpu_milli, memory_bytes


@contextmanager
def _progress(doing: str, total: int) -> Iterator[Callable[[], None]]:
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task(doing, total=total)
        yield lambda: progress.advance(task)


def _write_forecasts(path: Path, result: Replay) -> None:
    try:
        with path.open("w", encoding="utf-8", newline="") as file:
            file.writelines(forecast_lines(result))
    except OSError as error:
        raise SubletError(f"cannot write {path}: {error.strerror}; choose another path") from error
