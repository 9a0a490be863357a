"""Time and memory of `sublet replay`, with its report and forecasts, on a month of 300 workloads.

python -m benchmarks.replay_speed [FILE...] [--times 10]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.usage_data import arguments, show
from sublet.capacity.replay.generated import generated_table


def write_copies(table, copies, path):
    with pq.ParquetWriter(path, table.schema) as writer:
        for copy in range(copies):
            names = pc.binary_join_element_wise(table["workload"].cast(pa.string()), str(copy), "-")
            at = table.schema.get_field_index("workload")
            writer.write_table(table.set_column(at, table.field(at), names.cast(table.field(at).type)))


def run(path, directory):
    """Seconds on the clock and on the CPU, and GiB at the peak."""
    outputs = ["--html", directory / "report.html", "--forecasts", directory / "forecasts.csv"]
    started = time.monotonic()
    child = subprocess.Popen(
        [sys.executable, "-m", "app", "replay", path, *outputs], stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = status
    assert status == 0
    return time.monotonic() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 2**20


def main():
    parser = arguments(__doc__)
    parser.add_argument("--times", type=int, default=1, help="also replay this many copies of the workloads")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        for path in options.files or [None]:
            table = generated_table(300, days=30, seed=options.seed) if path is None else pq.read_table(path)
            print(f"{path or 'generated usage'}: {table.num_rows:,} samples")
            for copies in sorted({1, options.times}):
                write_copies(table, copies, directory / "usage.parquet")
                seconds, cpu_seconds, gib = run(directory / "usage.parquet", directory)
                show(f"x{copies}: seconds", seconds, f"under {30 * copies}", seconds < 30 * copies)
                show(f"x{copies}: CPU seconds", cpu_seconds)
                show(f"x{copies}: GiB", gib, f"under {copies}", gib < copies)


if __name__ == "__main__":
    main()
