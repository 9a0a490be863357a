import gzip
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sublet.capacity.replay.files import read_samples
from sublet.model.errors import SubletError

HEADER = "workload,time_s,cpu_cores,memory_bytes,cpu_request_cores,memory_request_bytes"
CLEAN = f"{HEADER}\nweb,1200,0.5,1048576,2,2147483648\nweb,1500,1.25,2097152,2,2147483648\n"
MARCH_31 = datetime(2026, 3, 31, 14, tzinfo=UTC).timestamp()


@pytest.fixture
def read(tmp_path):
    def read(content, name="usage.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_samples(tmp_path / name)

    return read


def measured(samples):
    return [
        (samples.workload[row], samples.time_s[row], *samples.usage[row], *samples.requests[row])
        for row in np.flatnonzero(~np.isnan(samples.usage[:, 0]))
    ]


EXPECTED = [("web", 1200, 500, 2**20, 2000, 2**31), ("web", 1500, 1250, 2**21, 2000, 2**31)]
SEMICOLONS = CLEAN.replace(",", ";")
SPELLINGS = {
    "clean": CLEAN,
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "padded": CLEAN.replace(",", " , "),
    "decimal commas": SEMICOLONS.replace(".", ","),
    "grouped by points": SEMICOLONS.replace(".", ",")
    .replace("1200", "1.200")
    .replace("1048576", "1.048.576"),
    "grouped by commas": CLEAN.replace("1200", '"1,200"').replace("1048576", '"1,048,576"'),
    "grouped by spaces": CLEAN.replace("1048576", "1\u00a0048\u00a0576"),
    "quantities": CLEAN.replace("0.5", "500m").replace("2147483648", "2Gi"),
    "title": "Usage, by workload\n\nsep=,\n" + CLEAN,
    "worded header": CLEAN.replace(HEADER, HEADER.replace("_", " ").title()),
    "empty rows": CLEAN.replace("\nweb", "\n\n,,,,,\n  \nweb") + "Exported on Monday\n",
    "a total": CLEAN + "Total,2700,1.75,3145728,4,4294967296\n",
    "other columns": "".join(f"note,{line},\n" for line in CLEAN.splitlines()),
    "two files joined": CLEAN.replace("\nweb,1500", f"\n{HEADER}\nweb,1500"),
    "an empty node column": CLEAN.replace("\n", ",\n").replace("bytes,\n", "bytes,node\n"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_csv_reads_the_same_however_it_was_saved(read, spelling):
    assert measured(read(SPELLINGS[spelling])) == EXPECTED


def test_a_compressed_csv(read):
    assert measured(read(gzip.compress(CLEAN.encode()), "usage.csv.gz")) == EXPECTED


@pytest.mark.parametrize(
    "time",
    [
        "2026-03-31T14:00:00Z",
        "2026-03-31 16:00+02:00",
        "31.03.2026 14:00",
        "3/31/2026 2:00 PM",
        "31/03/2026 14:00:00",
    ],
)
def test_times_may_be_dates(read, time):
    assert read(f"{HEADER}\nweb,{time},1,1,1,1\n").time_s.tolist() == [MARCH_31]


def test_parquet_of_other_types_and_without_requests(tmp_path):
    columns = {
        "Workload": pa.array([7, 7]),
        "time_s": pa.array([int(MARCH_31) * 1000] * 2, pa.timestamp("ms")),
        "cpu_cores": pa.array([0.5, None], pa.float32()),
        "memory_bytes": ["1Mi", "2Mi"],
        "node": pa.array(["a", "a"]).dictionary_encode(),
    }
    pq.write_table(pa.table(columns), tmp_path / "usage.data")
    samples = read_samples(tmp_path / "usage.data")
    assert [row[:4] for row in measured(samples)] == [("7", MARCH_31, 500, 2**20)]
    assert samples.node.names == ["a"]
    assert np.isnan(samples.requests).all()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no column workload"),
        (HEADER + "\n", "nothing to replay"),
        (CLEAN.replace("cpu_cores", "cpu"), "no column cpu_cores"),
        (CLEAN.replace("cpu_request_cores", "CPU cores"), "two columns"),
        (CLEAN.replace("0.5", "lots"), "cpu_cores holds 'lots'"),
        (CLEAN.replace("0.5", "-1"), "cpu_cores is -1 for workload 'web'"),
        (CLEAN.replace("0.5", "inf"), "cpu_cores is inf"),
        (CLEAN.replace("1200", "1774965600000"), "give seconds"),
        (CLEAN.replace("1200", ""), "no time_s"),
        (CLEAN.replace("web,1200", ",1200"), "no workload"),
        (CLEAN.replace("0.5", "0,5"), "Expected 6 columns"),
        (f'{HEADER}\nweb,0,"1,250",1,1,1\n', "decimals or thousands"),
        (f"{HEADER}\nweb,01/02/2026 10:00,1,1,1,1\n", "day first or month first"),
        (f"{HEADER}\nweb,2026-03-31 10:00,1,1,1,1\nweb,noon,1,1,1,1\n", "time_s holds 'noon'"),
        (CLEAN + SEMICOLONS, "Expected 6 columns"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (CLEAN.replace("web", "café").encode("latin-1"), "UTF-8"),
        (b"PAR1 and then nothing", "cannot read"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(read, content, message):
    with pytest.raises(SubletError, match=message):
        read(content)
