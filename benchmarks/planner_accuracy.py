"""Predicts the p95 of a load left out of the fit: `python -m benchmarks.planner_accuracy DIRECTORY`.

The directory holds one trace file per load, named `APPLICATION-loadN.*`, with one replica per microservice.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np

from sublet.planner.models.application import learn
from sublet.planner.models.load import Readings
from sublet.planner.models.traffic import sort_traffic
from sublet.planner.plans.goals import Bounds, Goals
from sublet.planner.plans.planner import make_plan
from sublet.planner.traces.files import read_spans
from sublet.planner.traces.requests import requests_of


def predict(recordings, left_out):
    """The error, and whether the load left out lies within those fitted."""
    fitted = [request for path, requests in recordings.items() if path != left_out for request in requests]
    application = learn(sort_traffic(sorted(fitted, key=lambda each: each.time), Readings()), Readings(), 95)
    truth = sort_traffic(recordings[left_out], Readings())[0]
    bounds = dict.fromkeys(application.microservices, Bounds(1, 1))
    plan = make_plan(application, Goals({truth.name: 1e6}, {truth.name: truth.peak_rate}, bounds))
    predicted, observed, entry = (
        plan.requests[0].predicted_ms,
        np.percentile(truth.latencies, 95),
        plan.microservices[0],
    )
    within = entry.load >= entry.loads_seen[0] and not entry.extrapolated
    print(
        f"{left_out.name}: {truth.peak_rate:4.0f}/s, predicted {predicted:5.1f} ms, "
        f"observed {observed:5.1f} ms, {predicted / observed - 1:+4.0%}"
        f"{'' if within else ' (outside the loads fitted)'}"
    )
    return abs(predicted / observed - 1), within


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    applications = defaultdict(dict)
    for path in sorted(parser.parse_args().directory.glob("*-load*")):
        applications[path.name.partition("-load")[0]][path] = requests_of(read_spans([path]))
    if not applications:
        parser.error("the directory holds no APPLICATION-loadN files")
    results = [predict(recordings, path) for recordings in applications.values() for path in recordings]
    for label, wanted in (("within", True), ("outside", False)):
        if errors := [error for error, within in results if within == wanted]:
            print(
                f"{label} the loads fitted: mean error {np.mean(errors):.1%}, worst {max(errors):.1%}; "
                f"{sum(error <= 0.15 for error in errors)} of {len(errors)} within the target of 15%"
            )


if __name__ == "__main__":
    main()
