"""Reads recorded usage from Parquet or CSV."""

import csv
import io
import re
from collections.abc import Sequence
from itertools import compress, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from sublet.capacity.replay.samples import MAX_SAMPLES, MILLI, Names, Samples, is_measured
from sublet.capacity.replay.spelling import Columns, read_numbers
from sublet.model.arrays import Floats, Mask
from sublet.model.errors import SubletError, quoted

USAGE = ("cpu_cores", "memory_bytes")
REQUESTS = ("cpu_request_cores", "memory_request_bytes")
REQUIRED = ("workload", "time_s", *USAGE)
MAX_CSV_BYTES = 8 * 2**30

_NAMES = ("workload", "pod", "node")
_LARGEST = {  # a value above this is in another unit
    "time_s": 1e11,
    "cpu_cores": 1e6,
    "cpu_request_cores": 1e6,
    "memory_bytes": 2.0**50,
    "memory_request_bytes": 2.0**50,
}
_COLUMNS = {name.replace("_", ""): name for name in (*_NAMES, *_LARGEST)}
_SEPARATORS = ",;\t|"
_HEAD_BYTES = 2**16
_LINES_ABOVE_HEADER = 50


def read_samples(path: Path) -> Samples:
    """The format is told by the content. A CSV may be compressed, if its name says so."""
    try:
        if not path.is_file():
            raise SubletError("there is no such file; check the path")
        with pa.input_stream(path) as stream:
            head = stream.read(_HEAD_BYTES)
        return samples_of(columns_of(_parquet(path) if head.startswith(b"PAR1") else _csv(path, head)))
    except SubletError as error:
        raise SubletError(f"{path}: {error}") from error
    except (OSError, pa.ArrowException, csv.Error) as error:
        cause = quoted(str(error).partition("\n")[0], 200)
        raise SubletError(
            f"cannot read {path}: {cause}; save it again, as Parquet or as CSV in UTF-8"
        ) from error


def samples_of(columns: Columns) -> Samples:
    """From columns that have their proper names, and any type. Each is dropped once read, to save memory."""
    names = {name: _names(columns.pop(name)) for name in _NAMES if name in columns}
    texts = [name for name, column in columns.items() if not _is_numeric(column.type)]
    columns |= read_numbers({name: columns.pop(name).cast(pa.string()) for name in texts})

    def numbers(name: str) -> Floats:
        values = _floats(columns.pop(name))
        lowest = -_LARGEST[name] if name == "time_s" else 0
        if len(wrong := np.flatnonzero((values < lowest) | (values > _LARGEST[name]))):
            raise SubletError(
                f"{name} is {values[wrong[0]]:g} for workload {quoted(names['workload'][wrong[0]])}; "
                "give seconds, cores and bytes, and no negative amount"
            )
        return values

    def amounts(pair: Sequence[str]) -> Floats:
        both = np.empty((len(time_s), 2), np.float32)
        for at, name in enumerate(pair):
            np.multiply(numbers(name) if name in columns else np.nan, MILLI[at], out=both[:, at])
            pa.default_memory_pool().release_unused()
        return both

    time_s = numbers("time_s")
    usage, requests = amounts(USAGE), amounts(REQUESTS)
    measured = is_measured(usage)
    if (measured & np.isnan(time_s)).any():
        raise SubletError("a row has usage but no time_s; fill it in, or remove the row if it is a total")
    workload, pod, node = (_in_use(name, names.get(name), measured) for name in _NAMES)
    if workload is None:
        raise SubletError("no row has a workload, a CPU usage and a memory usage; there is nothing to replay")
    return Samples(time_s, workload, usage, requests, pod, node)


def columns_of(table: pa.Table) -> Columns:
    return dict(zip(table.column_names, table.columns, strict=True))


def _refuse_too_many(rows: int) -> None:
    if rows > MAX_SAMPLES:
        raise SubletError(f"it has more than {MAX_SAMPLES:,} rows; replay a shorter time, or fewer nodes")


def _parquet(path: Path) -> pa.Table:
    metadata = pyarrow.parquet.read_metadata(path)
    _refuse_too_many(metadata.num_rows)
    found = _recognised(metadata.schema.to_arrow_schema().names)
    file = pyarrow.parquet.ParquetFile(
        path, read_dictionary=[found[name] for name in _NAMES if name in found]
    )
    return file.read(list(found.values()), use_threads=False).rename_columns(list(found))


def _csv(path: Path, head: bytes) -> pa.Table:
    if path.stat().st_size > MAX_CSV_BYTES:
        raise SubletError(f"it is larger than {MAX_CSV_BYTES >> 30} GiB; save it as Parquet")
    if b"\0" in head:
        raise SubletError("it is neither Parquet nor UTF-8 text; save it as CSV in UTF-8")
    lines_above, separator, header = _find_header(head)
    found = _recognised(header)
    places = [str(header.index(cell)) for cell in found.values()]
    with pa.input_stream(path) as stream:
        reader = pyarrow.csv.open_csv(
            stream,
            pyarrow.csv.ReadOptions(
                skip_rows=lines_above + 1, column_names=[str(at) for at in range(len(header))]
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator, newlines_in_values=True, invalid_row_handler=_skip_if_no_data
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(places, pa.string()),
                include_columns=places,
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
        batches, rows = [], 0
        for batch in reader:
            _refuse_too_many(rows := rows + batch.num_rows)
            batches.append(batch)
    table = pa.Table.from_batches(batches, reader.schema).rename_columns(list(found))
    return _without_headers_and_total(table, found["time_s"])


def _find_header(head: bytes) -> tuple[int, str, list[str]]:
    """The number of the line, and the separator, that give the most column names; and that line's cells."""
    lines = islice(io.StringIO(head.decode("utf-8-sig", "replace"), newline=None), _LINES_ABOVE_HEADER)
    candidates = [
        (number, separator, next(csv.reader([line], delimiter=separator, skipinitialspace=True), []))
        for number, line in enumerate(lines)
        for separator in _SEPARATORS
    ]
    return max(
        candidates,
        key=lambda each: sum(_proper_name(cell) is not None for cell in each[2]),
        default=(0, ",", []),
    )


def _without_headers_and_total(table: pa.Table, time_header: str) -> pa.Table:
    """Files joined with `cat` repeat the header, and a spreadsheet may add up its columns in one last row."""
    dropped = pc.equal(table["time_s"], time_header).fill_null(False)
    totals = pc.is_in(pc.utf8_lower(table["workload"]), pa.array(["total", "grand total", "sum"]))
    if pc.sum(totals).as_py() == 1:  # a workload of that name would have more samples
        dropped = pc.or_(dropped, totals)
    return table.filter(pc.invert(dropped)) if pc.any(dropped).as_py() else table


def _skip_if_no_data(row: pyarrow.csv.InvalidRow) -> str:
    """A row with another number of cells is let through only if it is blank, a comment or a lone remark."""
    is_prose = row.actual_columns == 1 and sum(map(row.text.count, _SEPARATORS)) < len(REQUIRED) - 1
    is_remark = is_prose or row.text.startswith("#")
    return "skip" if is_remark or not row.text.strip(_SEPARATORS + ' "') else "error"


def _proper_name(cell: str) -> str | None:
    return _COLUMNS.get(re.sub("[^a-z0-9]", "", cell.lower()))


def _recognised(header: Sequence[str]) -> dict[str, str]:
    """Each column that we read, and how this file spells it."""
    found: dict[str, str] = {}
    for cell in header:
        if name := _proper_name(cell):
            if name in found:
                raise SubletError(f"two columns are called {name}; keep one")
            found[name] = cell
    if missing := [name for name in REQUIRED if name not in found]:
        raise SubletError(
            f"it has no column {', '.join(missing)}; the header needs {', '.join(REQUIRED)}, "
            f"and may add {', '.join(REQUESTS)}, pod and node"
        )
    return found


def _names(column: pa.ChunkedArray) -> Names:
    encoded = column.dictionary_encode().combine_chunks()
    names = [(name or "").strip() for name in encoded.dictionary.cast(pa.string()).to_pylist()]
    return Names.of([*names, ""], encoded.indices.cast(pa.int32()).fill_null(len(names)).to_numpy())


def _in_use(name: str, column: Names | None, measured: Mask) -> Names | None:
    """The column without the names that no measurement has, or None if it is empty throughout."""
    if column is None:
        return None
    used = np.bincount(column.codes[measured], minlength=len(column.names)) > 0
    if not used[1:].any():
        return None
    if used[0]:  # the empty name sorts first
        raise SubletError(f"some rows have usage but no {name}; give one in every row")
    return Names(list(compress(column.names, used)), (np.cumsum(used, dtype=np.int32) - 1)[column.codes])


def _is_numeric(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or _is_time(kind))


def _is_time(kind: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(kind) or pa.types.is_duration(kind))


def _floats(column: pa.ChunkedArray) -> Floats:
    """NaN where it is empty. Times become seconds."""
    if _is_time(column.type):
        per_second = np.timedelta64(1, "s") / np.timedelta64(1, column.type.unit)
        return _floats(column.cast(pa.int64())) / per_second
    floats: Floats = column.cast(pa.float64(), safe=False).to_numpy()
    return floats
