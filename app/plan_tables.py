"""What `sublet plan` prints."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from app.options import Format
from app.output import plain, print_json, print_table
from sublet.planner.haproxy import BAGGAGE_KEY, token
from sublet.planner.models.traffic import Traffic
from sublet.planner.plans.goals import Goals
from sublet.planner.plans.plan import Plan


def print_traffic(traffic: Sequence[Traffic], percentile: float, output: Format) -> None:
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
        tail = f"p{percentile:g} ms"
        headers = ["request type", "service", "traces", "peak/s", "p50 ms", tail, "rate from"]
        print_table(headers, [list(row.values()) for row in rows])


def print_plan(plan: Plan, traffic: Sequence[Traffic], goals: Goals) -> None:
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
    sources = sorted({each.rate_source for each in traffic if each.name in goals.objectives})
    print(f"\n{plan.replicas} replicas in all. Loads seen are from: {'; '.join(sources)}.")
    noted = defaultdict(list)
    for each in plan.microservices:
        noted[each.note].append(each.name)
        if each.priority:
            ranks = ", then ".join(f"{name} (baggage {BAGGAGE_KEY}={token(name)})" for name in each.priority)
            noted[f"serves {ranks}"].append(each.name)
        elif each.name in goals.priorities:
            noted["priority would save no replica here"].append(each.name)
    for note, names in noted.items():
        if note:
            print(plain(f"{', '.join(names)}: {note}"))
