"""The cluster's totals, and the risk that was promised beside the risk that was seen."""

import numpy as np
from prometheus_client import Gauge

from sublet.capacity.book import Book
from sublet.capacity.forecast.calibrated import risk_seen
from sublet.capacity.inputs import calibration_name
from sublet.capacity.standing import STANDINGS, Standing
from sublet.capacity.survey import BATCH, MID, published_and_bound
from sublet.model.tiers import CPU, MEMORY, Tier

_TERM = ["tier", "term"]
_TERMS = "by term: offered (on open nodes), published or bound"
TIER_CPU = Gauge("sublet_tier_cpu_cores", f"A tier's CPU over all nodes, {_TERMS}", _TERM)
TIER_MEMORY = Gauge("sublet_tier_memory_bytes", f"A tier's memory over all nodes, {_TERMS}", _TERM)
_PRODUCTION = "on reporting nodes, by term: forecast or reclaimable"
PRODUCTION_CPU = Gauge("sublet_production_cpu_cores", f"Production's CPU {_PRODUCTION}", ["term"])
PRODUCTION_MEMORY = Gauge("sublet_production_memory_bytes", f"Production's memory {_PRODUCTION}", ["term"])
NODES = Gauge("sublet_nodes", f"Nodes by standing: {', '.join(STANDINGS)}", ["standing"])
_PROMISE = ["calibration", "resource"]
RISK_CHOSEN = Gauge("sublet_forecast_risk_chosen", "The share of forecasts that may be outgrown", _PROMISE)
RISK_SEEN = Gauge("sublet_forecast_risk_seen", "The share of the last week's forecasts that were", _PROMISE)
WINDOWS = Gauge("sublet_forecast_windows", "How many forecasts the risk seen rests on", _PROMISE)
PROFILES = Gauge("sublet_workload_profiles", "Workloads with a stored profile")
POLICY_VALID = Gauge("sublet_colocation_policy_valid", "0 while the last good policy stands in for a bad one")


def export(book: Book) -> None:
    columns, inputs = book.columns, book.inputs
    rows = np.flatnonzero(inputs.state.exists[: len(columns.standing)])
    standing = columns.standing[rows]
    for each, count in zip(STANDINGS, np.bincount(standing, minlength=len(STANDINGS)), strict=True):
        NODES.labels(each).set(count)

    is_open = columns.standing == STANDINGS.index(Standing.OPEN)
    published, bound = (ledger.sum(axis=0) for ledger in published_and_bound(inputs.state, rows))
    offered = columns.offer.sum(axis=0, where=is_open[:, None])
    for term, figures in (("offered", offered), ("published", published), ("bound", bound)):
        for tier, (cpu, memory) in ((Tier.MID, figures[MID]), (Tier.BATCH, figures[BATCH])):
            TIER_CPU.labels(tier, term).set(cpu / 1000)
            TIER_MEMORY.labels(tier, term).set(memory)
    for term, column in (("forecast", columns.forecast), ("reclaimable", columns.reclaimable)):
        cpu, memory = column.sum(axis=0, where=np.isfinite(columns.stale_at)[:, None])
        PRODUCTION_CPU.labels(term).set(cpu / 1000)
        PRODUCTION_MEMORY.labels(term).set(memory)
    PROFILES.set(len(inputs.workloads))
    POLICY_VALID.set(not (inputs.colocation.problem or inputs.thresholds.problem))

    scoped = inputs.colocation.scoped
    for gauge in (RISK_CHOSEN, RISK_SEEN, WINDOWS):
        gauge.clear()
    for policy in (scoped.cluster, *(policy for _, policy in scoped.overrides)):
        name, calibration = calibration_name(policy), inputs.calibration(policy)
        learnt = calibration.cpu, calibration.memory
        for resource, seen, record in zip((CPU, MEMORY), risk_seen(calibration), learnt, strict=True):
            RISK_CHOSEN.labels(name, resource).set(policy.risk)
            RISK_SEEN.labels(name, resource).set(seen)
            WINDOWS.labels(name, resource).set(record.windows)
