"""Numbers and times as people and their spreadsheets write them."""

import contextlib
import re
from collections.abc import Callable, Mapping
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sublet.model.errors import SubletError, quoted
from sublet.model.quantity import parse as parse_quantity

_MISSING = pa.array(["", "null", "none", "na", "n/a", "#n/a", "nan", "-", "\\n"])
_GROUP_MARKS = {".": "[, '’\u00a0\u202f]", ",": "[. '’\u00a0\u202f]"}  # by decimal mark
# A whole part, plain or grouped (1,250 or 12,34,567), then a fraction and an exponent.
_NUMBER = r"^[+-]?(\d+|[1-9]\d{{0,2}}({gap}\d{{2,3}})*{gap}\d{{3}})?(\{mark}\d*)?([eE][+-]?\d+)?$"
_DAYS = (
    "%Y/%m/%d",
    "%d.%m.%Y",
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d/%m/%y",
    "%m/%d/%y",
    "%d-%m-%Y",
    "%d %b %Y",
    "%b %d, %Y",
)
_CLOCKS = (" %H:%M:%S", " %H:%M", " %I:%M:%S %p", " %I:%M %p", "")


Columns = dict[str, pa.ChunkedArray]


def read_numbers(columns: Columns) -> Columns:
    """Columns of text as numbers, null or NaN where empty. They share one decimal mark."""
    with contextlib.suppress(pa.ArrowInvalid):
        return {name: column.cast(pa.float64()) for name, column in columns.items()}
    texts = {name: _without_missing(column) for name, column in columns.items()}
    numeric = {mark: {name: _is_number(text, mark) for name, text in texts.items()} for mark in _GROUP_MARKS}
    counts = {
        mark: sum(pc.sum(each).as_py() or 0 for each in numeric[mark].values()) for mark in _GROUP_MARKS
    }
    if counts["."] == counts[","]:
        _refuse_ambiguity(texts, numeric[","])
    mark = max(counts, key=counts.__getitem__)
    return {name: _column(name, text, numeric[mark][name], mark) for name, text in texts.items()}


def _without_missing(column: pa.ChunkedArray) -> pa.Array:
    text = pc.utf8_trim_whitespace(column.cast(pa.large_string()).combine_chunks())
    return pc.if_else(pc.is_in(pc.utf8_lower(text), _MISSING), None, text)


def _is_number(text: pa.Array, mark: str) -> pa.Array:
    pattern = _NUMBER.format(mark=mark, gap=_GROUP_MARKS[mark])
    return pc.and_(pc.match_substring_regex(text, pattern), pc.match_substring_regex(text, r"^[+-]?[.,]?\d"))


def _refuse_ambiguity(texts: Mapping[str, pa.Array], numeric: Mapping[str, pa.Array]) -> None:
    for name, text in texts.items():
        if len(doubtful := text.filter(pc.and_(numeric[name], pc.match_substring(text, ",")))):
            raise SubletError(
                f"{name} holds {quoted(doubtful[0].as_py())}, and the file does not show whether that comma "
                "marks decimals or thousands; write numbers with a decimal point and no grouping"
            )


def _column(name: str, text: pa.Array, numeric: pa.Array, mark: str) -> pa.ChunkedArray:
    digits = pc.replace_substring_regex(pc.if_else(numeric, text, None), _GROUP_MARKS[mark], "")
    values = np.array(pc.replace_substring(digits, mark, ".").cast(pa.float64()))
    others = np.flatnonzero(pc.invert(numeric).fill_null(False).to_numpy(zero_copy_only=False))
    if len(others):
        encoded = text.take(others).dictionary_encode()
        words = encoded.dictionary.to_pylist()
        parsed = _times(words) if name == "time_s" else [_quantity(name, word) for word in words]
        values[others] = np.array(parsed)[encoded.indices.to_numpy()]
    return pa.chunked_array([values])


def _quantity(name: str, word: str) -> float:
    try:
        return float(parse_quantity(word))
    except SubletError as error:
        raise SubletError(
            f"{name} holds {quoted(word)}; write a number like the others, or a quantity such as 500m or 2Gi"
        ) from error


def _times(words: list[str]) -> list[float]:
    """Dates in one spelling as Unix seconds; UTC unless they say otherwise."""
    words = [re.sub(r"\s+", " ", word).removesuffix(" UTC") for word in words]
    readers: list[Callable[[str], datetime]] = [datetime.fromisoformat, *map(_date_reader, _DAYS)]
    attempts = [_leading_times(words, reader) for reader in readers]
    readings = {times for times in attempts if len(times) == len(words)}
    if len(readings) == 1:
        return list(readings.pop())
    if readings:
        word, problem = words[0], "could be day first or month first"
    else:
        word, problem = words[max(map(len, attempts))], "is not a time, or not spelt like the rest"
    raise SubletError(f"time_s holds {quoted(word)}, which {problem}; use seconds, or 2026-03-31 14:05:00")


def _leading_times(words: list[str], reader: Callable[[str], datetime]) -> tuple[float, ...]:
    """Up to the first word that this reader cannot read."""
    times = []
    with contextlib.suppress(ValueError):
        for date in map(reader, words):
            times.append(date.replace(tzinfo=date.tzinfo or UTC).timestamp())
    return tuple(times)


def _date_reader(day: str) -> Callable[[str], datetime]:
    def read(word: str) -> datetime:
        for clock in _CLOCKS:
            with contextlib.suppress(ValueError):
                return datetime.strptime(word, day + clock).replace(tzinfo=UTC)
        raise ValueError(word)

    return read
