"""The little that planning needs of a span, whichever format it came in."""

from collections.abc import Iterable
from enum import IntEnum

from msgspec import Struct


class Kind(IntEnum):
    """Numbered as in OTLP."""

    UNSPECIFIED = 0
    INTERNAL = 1
    SERVER = 2
    CLIENT = 3
    PRODUCER = 4
    CONSUMER = 5


class Process(Struct, frozen=True, gc=False):
    """One replica of a microservice. What its spans do not say is empty."""

    service: str
    instance: str = ""
    node: str = ""
    namespace: str = ""

    @property
    def place(self) -> str:
        """Its node or, failing that, its own name, by which the cluster can find the node."""
        return self.node or self.instance


class Span(Struct, gc=False):
    trace_id: str
    id: str
    parent_id: str
    process: Process
    operation: str
    start_us: int
    end_us: int
    kind: Kind = Kind.UNSPECIFIED
    detached: bool = False  # its parent did not wait for it
    sampling: float = 1.0  # the probability with which its trace was kept
    failed: bool = False


Trace = dict[str, Span]


def join_traces(spans: Iterable[Span]) -> list[Trace]:
    """Spans by id, trace by trace. A span that was exported twice counts once."""
    traces: dict[str, Trace] = {}
    for span in spans:
        trace = traces.get(span.trace_id)
        if trace is None:
            trace = traces[span.trace_id] = {}
        trace[span.id] = span
    return list(traces.values())
