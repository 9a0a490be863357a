"""Every benchmark in turn; about an hour and a half. docs/performance.md has the figures and their method."""

import argparse
import subprocess
import sys
from pathlib import Path


def plan(data):
    """Without recorded data, the forecasts run on generated usage and the planner's accuracy is left out."""
    months = sorted(data.glob("usage/bitbrains-*-0[89].parquet")) if data else []
    traces = sorted(data.glob("traces/*.json.gz")) if data else []
    return [
        ["hot_routes"],
        ["scheduling"],
        ["admission"],
        ["scale"],
        ["pod_events"],
        ["commands"],
        ["capacity"],
        ["operations"],
        ["agent_reaction"],
        ["agent_colocation"],
        ["agent_footprint", "--churn", "10000"],
        ["forecast_accuracy", *months],
        *(["turnover", *months, "--mid-share", share] for share in ("0.6", "0.35")),
        ["replay_speed", *months[:1], "--times", "10"],
        ["queue_releases"],
        ["queue_decisions"],
        ["queue_startup"],
        ["planner_savings", "--oracle"],
        ["planner_speed", *traces],
        *([["planner_accuracy", data / "traces"]] if traces else []),
        ["caches"],
        ["soak"],
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder with usage/ and traces/")
    failed = []
    for name, *arguments in plan(parser.parse_args().data):
        print(f"\n== {name}", flush=True)
        if subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *arguments]).returncode:
            failed.append(name)
    sys.exit(f"could not finish: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
