"""Cuts a trace into the calls that one microservice made to another, and times each call alone."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from operator import itemgetter

from msgspec import Struct

from sublet.planner.traces.spans import Kind, Process, Span, Trace, join_traces

TypeKey = tuple[str, str]  # what makes a request type: the entry service and its operation


class Call(Struct, gc=False):
    """One visit to a microservice. Start and end count from its caller's start, on the caller's clock."""

    process: Process
    caller: int  # an index into the request's calls; -1 for the entry, and for a call that nobody waited for
    start_us: int
    end_us: int
    own_us: int  # not spent waiting for other microservices
    gap_us: int  # between the client's span and the server's: network, proxies, accept queues


class Request(Struct, gc=False):
    operation: str
    time: float
    sampling: float
    calls: list[Call]  # the entry first, and every caller before its callees
    rooted: bool  # its first span has no parent
    whole: bool  # no span in the middle is missing, and none was cut short by a failure
    failed: bool = False

    @property
    def service(self) -> str:
        return self.calls[0].process.service

    @property
    def key(self) -> TypeKey:
        return self.service, self.operation

    @property
    def latency_ms(self) -> float:
        return self.calls[0].end_us / 1000


# A span that starts a call, the caller's index, the interval for which the caller waited, and the gap.
_Pending = tuple[Span, int, int, int, int]
_START = itemgetter(2)
# Looking a member up in its enum is slow, and this is done for every span.
_SERVER, _CLIENT, _PRODUCER, _CONSUMER = Kind.SERVER, Kind.CLIENT, Kind.PRODUCER, Kind.CONSUMER


def requests_of(spans: Iterable[Span]) -> list[Request]:
    """The requests in these spans, oldest first.

    A trace without a root is a request if it starts at the edge, where an untraced gateway made the missing
    parent. If it starts at a microservice that others call, it is a fragment and is left out.
    """
    requests = [request for trace in join_traces(spans) if (request := _request_of(trace))]
    if not all(request.rooted for request in requests):
        called = {
            call.process.service
            for request in requests
            for call in request.calls
            if call.caller >= 0 and call.process.service != request.service
        }
        requests = [request for request in requests if request.rooted or request.service not in called]
    return sorted(requests, key=lambda request: request.time)


def _request_of(trace: Trace) -> Request | None:
    children: dict[str, list[Span]] = defaultdict(list)
    tops = []
    for span in trace.values():
        if span.parent_id in trace:
            children[span.parent_id].append(span)
        else:
            tops.append(span)
    if not tops:
        return None
    tops.sort(key=lambda span: (bool(span.parent_id), span.start_us - span.end_us))
    root = tops[0]
    pending = [_unawaited(root)]
    pending += [_unawaited(span) for span in tops[1:] if span.process.service != root.process.service]
    calls = []
    for index, (span, caller, start, end, gap) in enumerate(pending):  # the list grows as callees are found
        own = max(span.end_us - span.start_us, 0)
        if span.id in children:
            callees = sorted(_callees(span, index, children), key=_START)
            own -= _time_waited(callees)
            pending += callees
        calls.append(Call(span.process, caller, start, end, min(own, end - start), gap))
    whole = len(tops) == 1 and not root.failed
    return Request(
        root.operation, root.start_us / 1e6, root.sampling, calls, not root.parent_id, whole, root.failed
    )


def _unawaited(span: Span) -> _Pending:
    return span, -1, 0, max(span.end_us - span.start_us, 0), 0


def _callees(entry: Span, index: int, children: dict[str, list[Span]]) -> Iterator[_Pending]:
    """Walks the spans inside one call to find those where another begins."""
    service, origin, length = entry.process.service, entry.start_us, entry.end_us - entry.start_us
    inside = [(entry, True)]
    for parent, parent_awaited in inside:
        spans = children.get(parent.id, ())
        from_client = parent.kind is _CLIENT and parent is not entry
        for span in spans:
            awaited = parent_awaited and not (
                span.detached or span.kind is _CONSUMER or parent.kind is _PRODUCER
            )
            if span.process.service == service and not (from_client and span.kind is _SERVER):
                inside.append((span, awaited))
                continue
            served = span.end_us - span.start_us
            if from_client and len(spans) == 1:  # timed on the caller's clock, so skew cannot matter
                start, end = max(parent.start_us - origin, 0), min(parent.end_us - origin, length)
            else:  # timed on another clock: shift it into the caller, and clip what still sticks out
                start = max(min(span.start_us - origin, length - served), 0)
                end = min(start + served, length)
            if awaited and end >= start:
                yield span, index, start, end, max(end - start - served, 0)
            else:
                yield _unawaited(span)


def _time_waited(callees: list[_Pending]) -> int:
    """The length of the union of the awaited intervals, which come sorted by start."""
    waited = reached = 0
    for _, caller, start, end, _ in callees:
        if caller >= 0 and end > reached:
            waited += end - max(start, reached)
            reached = end
    return waited
