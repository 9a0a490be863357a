"""The agent's parts and loops, put together. Stopping it changes nothing in the kernel."""

import asyncio
import contextlib
import gc
import math
import time
from dataclasses import dataclass
from pathlib import Path

import structlog
from prometheus_client import REGISTRY

from agent import state_dir
from agent.enforcement.journal import Journal
from agent.enforcement.reconciler import Reconciler
from agent.enforcement.writer import Writer
from agent.eviction.evictor import Evictor
from agent.eviction.load import LoadGauge
from agent.history import History
from agent.kernel.host import Host
from agent.meter import Meter
from agent.reasons import AgentReason
from agent.reporting.metrics import NodeCollector
from agent.reporting.reporter import Reporter
from agent.reporting.server import serving
from agent.reporting.status import Status
from agent.suppression.suppressor import Suppressor
from agent.values.bursts import next_burst_factors
from agent.view import View
from sublet.cluster.api import Api
from sublet.cluster.events import Events, Subject
from sublet.cluster.loops import Loops, every
from sublet.model.report import Phase

log = structlog.get_logger()

_PODS_SAMPLED_PER_SECOND = 50
_LONGEST_SAMPLE_SECONDS = 5
_EVICTION_SECONDS = 0.5
_SNAPSHOT_SECONDS = 5
_CHECKPOINT_SECONDS = 300


@dataclass(frozen=True, slots=True)
class Options:
    node_name: str
    state_dir: Path
    dry_run: bool = False
    address: tuple[str | None, int] | None = None


class Agent:
    def __init__(self, api: Api, host: Host, view: View, options: Options) -> None:
        self._options, api_for_writes = options, None if options.dry_run else api
        self._events = events = Events(api_for_writes, "sublet-agent")
        journal = Journal(None if options.dry_run else options.state_dir / state_dir.JOURNAL)
        writer = Writer(host.knobs, journal, dry_run=options.dry_run)
        reconciler = Reconciler(host, view, writer, events)
        meter = Meter(host)
        suppressor = Suppressor(host, view, reconciler, meter, events)
        gauge = LoadGauge(host, view, reconciler, meter, suppressor)
        evictor = Evictor(api_for_writes, host, view, reconciler, gauge, events)
        history = History(options.state_dir, persist=not options.dry_run)
        self.status = Status(host, view, reconciler, meter, suppressor, evictor, history)
        self._reporter = Reporter(api, self.status)
        self._report_now = asyncio.Event()
        self._known_problems: tuple[str, ...] = ()
        self._checkpoint_due = -math.inf

        self.loops = Loops()
        self.loops.add("reconciler", reconciler.run)
        self.loops.add("sweep", every(1, reconciler.sweep))
        self.loops.add("meter", self._sample)
        self.loops.add("suppressor", suppressor.run)
        self.loops.add("evictor", every(_EVICTION_SECONDS, self._evict))
        self.loops.add("events", events.run)
        if not options.dry_run:
            self.loops.add("reporter", every(1, self._reporter.step, self._report_now))
            self.loops.add("state", every(_SNAPSHOT_SECONDS, self.save))

    async def save(self, *, stopping: bool = False) -> None:
        """Keep the state directory up to date or, once an uninstall has restored the node, empty it."""
        status, now = self.status, time.monotonic()
        try:
            if status.view.restoring:
                if status.reconciler.phase is Phase.RESTORED:
                    state_dir.clear(self._options.state_dir)
                return
            await status.view.save()
            if stopping or now >= self._checkpoint_due:
                await asyncio.to_thread(status.history.checkpoint)
                self._checkpoint_due = now + _CHECKPOINT_SECONDS
            status.disk_problem = None
        except OSError as error:
            status.disk_problem = state_dir.write_problem(self._options.state_dir, error)

    async def _sample(self) -> None:
        status, view, reconciler = self.status, self.status.view, self.status.reconciler
        while True:
            if sample := status.meter.sample(reconciler.pods.values()):
                status.history.observe(sample, view.colocation)
                self._reporter.observe(sample)
                factors = next_burst_factors(
                    reconciler.burst_factors, sample, status.host.cpu_milli, view.burst
                )
                reconciler.set_burst_factors(factors)
            self._record_new_problems()
            seconds = len(reconciler.pods) / _PODS_SAMPLED_PER_SECOND if sample else 1
            await asyncio.sleep(min(max(seconds, 1), _LONGEST_SAMPLE_SECONDS))

    async def _evict(self) -> None:
        evictor = self.status.evictor
        before = evictor.pressure.reasons, evictor.cooling_until
        await evictor.step()
        if before != (evictor.pressure.reasons, evictor.cooling_until):
            self._report_now.set()

    def _record_new_problems(self) -> None:
        known, self._known_problems = self._known_problems, self.status.problems()
        for problem in self._known_problems:
            if problem not in known:
                self._events.record(
                    Subject.node(self._options.node_name), AgentReason.PROBLEM, problem, warning=True
                )


async def run_agent(api: Api, host: Host, options: Options) -> None:
    """Until it is cancelled."""
    view, watches = View(api, options.node_name, options.state_dir), Loops()
    for watch in view.watches:
        watches.add(f"watch {watch.resource}", watch.run)
    agent: Agent | None = None

    def health() -> str | None:
        dead = watches.dead + (agent.loops.dead if agent else [])
        return f"dead loops: {', '.join(dead)}" if dead else None

    async with contextlib.AsyncExitStack() as stack:
        stack.callback(host.tree.inotify.close)
        if options.address:
            await stack.enter_async_context(
                serving(options.address, health, lambda: None if agent else "waiting for the API server")
            )
        await stack.enter_async_context(watches.running())
        await view.start()
        agent = Agent(api, host, view, options)
        REGISTRY.register(collector := NodeCollector(agent.status))
        stack.callback(REGISTRY.unregister, collector)
        if not options.dry_run:
            stack.push_async_callback(agent.save, stopping=True)
        await stack.enter_async_context(agent.loops.running())
        features = {
            name: f"{each.state} {each.cause}".strip() for name, each in agent.status.features().items()
        }
        log.info("agent started", cgroups=host.layout.version, driver=host.layout.driver, features=features)
        gc.freeze()  # or each full collection would walk the imported modules, and hold up a new container
        await asyncio.Future()
