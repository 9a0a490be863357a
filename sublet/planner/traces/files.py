"""Trace files, plain or gzipped."""

import gzip
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from sublet.model.errors import SubletError
from sublet.planner.traces.formats import decode_spans
from sublet.planner.traces.spans import Span

MAX_FILE_BYTES = 1 << 30
_GZIP_MAGIC = b"\x1f\x8b"


def read_spans(paths: Iterable[Path]) -> Iterator[Span]:
    for path in paths:
        spans = decode_spans(_read(path), str(path))
        if not spans:
            raise SubletError(f"{path} holds no spans; give traces exported as Jaeger JSON or OTLP JSON")
        yield from spans


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP_MAGIC) else file
            content = stream.read(MAX_FILE_BYTES + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise SubletError(f"{path} is a damaged gzip file ({error}); copy or export it again") from error
    except OSError as error:
        raise SubletError(f"cannot read {path}: {error.strerror}; give the path of a trace file") from error
    if len(content) > MAX_FILE_BYTES:
        raise SubletError(f"{path} holds more than {MAX_FILE_BYTES >> 20} MiB of JSON; split it into files")
    return content
