"""Jaeger JSON and OTLP JSON, read into spans."""

import json
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Raw, Struct, field

from sublet.model.errors import SubletError
from sublet.planner.traces.spans import Kind, Process, Span

_INSTANCE_KEYS = ("k8s.pod.name", "service.instance.id", "hostname", "host.name", "ip")
_KINDS: dict[int | str | None, Kind] = {
    spelling: kind
    for kind in Kind
    for spelling in (kind.value, str(kind.value), kind.name.lower(), f"SPAN_KIND_{kind.name}")
}
_ERROR_CODES = (2, "2", "STATUS_CODE_ERROR")
_REJECTION_THRESHOLD = re.compile(r"\bot=(?:[^,]*;)?th:([0-9a-f]{1,14})")
_LOWEST_SAMPLING = 1e-9
_PROCESSES_KEPT = 4096


_Time = Annotated[int, Meta(ge=-(2**62), le=2**62)]


class _Tag(Struct, gc=False):
    key: str
    value: Any = None


class _Reference(Struct, gc=False, rename={"type": "refType", "span_id": "spanID", "trace_id": "traceID"}):
    span_id: str
    trace_id: str = ""
    type: str = "CHILD_OF"


class _JaegerProcess(Struct, gc=False, rename="camel"):
    service_name: str
    tags: list[_Tag] | None = None


class _JaegerSpan(Struct, gc=False, rename="camel"):
    trace_id: str = field(name="traceID")
    span_id: str = field(name="spanID")
    process_id: str = field(name="processID")
    start_time: _Time
    duration: _Time
    operation_name: str = ""
    references: list[_Reference] | None = None
    tags: list[_Tag] | None = None


class _JaegerTrace(Struct, gc=False, rename="camel"):
    spans: list[_JaegerSpan] | None = None
    processes: dict[str, Raw] | None = None


class _Value(Struct, gc=False, rename="camel"):
    string_value: str = ""


class _Attribute(Struct, gc=False):
    key: str
    value: _Value = field(default_factory=_Value)


class _Status(Struct, gc=False):
    code: int | str | None = None


class _OtlpSpan(Struct, gc=False, rename="camel"):
    trace_id: str
    span_id: str
    start_time_unix_nano: _Time
    end_time_unix_nano: _Time
    parent_span_id: str | None = None
    name: str = ""
    kind: int | str | None = None
    trace_state: str | None = None
    status: _Status | None = None


class _ScopeSpans(Struct, gc=False):
    spans: list[_OtlpSpan] = []


class _Resource(Struct, gc=False):
    attributes: list[_Attribute] = []


class _ResourceSpans(Struct, gc=False, rename="camel"):
    resource: Raw = Raw(b"{}")
    scope_spans: list[_ScopeSpans] = []


class _Document(_JaegerTrace, gc=False):
    """A bare Jaeger trace, a response of either Jaeger API, or an OTLP export."""

    data: list[_JaegerTrace] | None = None
    resource_spans: list[_ResourceSpans] | None = None
    result: "_Document | None" = None


# Not strict, because OTLP writes its 64-bit integers as strings.
_DECODER: msgspec.json.Decoder[_Document | list[_Document]] = msgspec.json.Decoder(
    _Document | list[_Document], strict=False
)


def decode_spans(content: bytes, source: str) -> list[Span]:
    """The spans of one or more JSON documents. `source` names them in errors."""
    try:
        values = _DECODER.decode_lines(content.decode(json.detect_encoding(content)))
        documents = [each for value in values for each in (value if isinstance(value, list) else [value])]
        return [span for document in documents for span in _spans_of(document.result or document)]
    except (ValueError, RecursionError) as error:
        raise SubletError(
            f"{source} is not Jaeger JSON or OTLP JSON ({error}); export the traces again in one of those"
        ) from error


def _spans_of(document: _Document) -> Iterator[Span]:
    for trace in document.data or [document]:
        yield from _jaeger_spans(trace)
    for group in document.resource_spans or ():
        yield from _otlp_spans(group)


def _process(service: str, attributes: Mapping[str, Any]) -> Process:
    instance = next((attributes[key] for key in _INSTANCE_KEYS if attributes.get(key)), "")
    node, namespace = attributes.get("k8s.node.name", ""), attributes.get("k8s.namespace.name", "")
    return Process(service, str(instance), str(node), str(namespace))


# Every trace repeats its processes, so each spelling of one is decoded only once.
@lru_cache(maxsize=_PROCESSES_KEPT)
def _jaeger_process(content: bytes) -> Process:
    process = msgspec.json.decode(content, type=_JaegerProcess)
    return _process(process.service_name, {tag.key: tag.value for tag in process.tags or ()})


@lru_cache(maxsize=_PROCESSES_KEPT)
def _otlp_process(content: bytes) -> Process:
    resource = msgspec.json.decode(content, type=_Resource)
    attributes = {attribute.key: attribute.value.string_value for attribute in resource.attributes}
    return _process(attributes.get("service.name") or "unknown_service", attributes)


def _jaeger_spans(trace: _JaegerTrace) -> Iterator[Span]:
    processes = {key: _jaeger_process(bytes(raw)) for key, raw in (trace.processes or {}).items()}
    unspecified = Kind.UNSPECIFIED
    for span in trace.spans or ():
        if span.process_id not in processes:
            raise ValueError("a span's processID is not among its trace's processes")
        kind, failed = unspecified, False
        for tag in span.tags or ():
            if tag.key == "span.kind":
                kind = _KINDS.get(str(tag.value).lower(), kind)
            elif tag.key == "error":
                failed = tag.value in (True, "true")
        parent = _jaeger_parent(span)
        yield Span(
            span.trace_id,
            span.span_id,
            parent.span_id if parent else "",
            processes[span.process_id],
            span.operation_name,
            span.start_time,
            span.start_time + span.duration,
            kind,
            parent is not None and parent.type == "FOLLOWS_FROM",
            1.0 if parent else _jaeger_sampling(span),
            failed,
        )


def _jaeger_parent(span: _JaegerSpan) -> _Reference | None:
    """References also carry links to other traces, and those are not parents."""
    follows = None
    for reference in span.references or ():
        if reference.trace_id in (span.trace_id, ""):
            if reference.type == "CHILD_OF":
                return reference
            follows = reference
    return follows


def _jaeger_sampling(span: _JaegerSpan) -> float:
    tags = {tag.key: tag.value for tag in span.tags or ()}
    if tags.get("sampler.type") not in ("probabilistic", "traceidratio"):
        return _otlp_sampling(str(tags.get("w3c.tracestate", "")))
    probability = msgspec.convert(tags.get("sampler.param", 1.0), float, strict=False)
    return probability if _LOWEST_SAMPLING <= probability <= 1 else 1.0


def _otlp_sampling(trace_state: str) -> float:
    """OpenTelemetry records the share of traces it rejects as a hexadecimal fraction."""
    threshold = _REJECTION_THRESHOLD.search(trace_state)
    return max(1 - float.fromhex(f"0.{threshold[1]}"), _LOWEST_SAMPLING) if threshold else 1.0


def _otlp_spans(group: _ResourceSpans) -> Iterator[Span]:
    process = _otlp_process(bytes(group.resource))
    for scope in group.scope_spans:
        for span in scope.spans:
            parent_id = (span.parent_span_id or "").lower()
            is_root = not parent_id.strip("0")
            yield Span(
                span.trace_id.lower(),
                span.span_id.lower(),
                "" if is_root else parent_id,
                process,
                span.name,
                span.start_time_unix_nano // 1000,
                span.end_time_unix_nano // 1000,
                _KINDS.get(span.kind, Kind.UNSPECIFIED),
                False,
                _otlp_sampling(span.trace_state) if is_root and span.trace_state else 1.0,
                span.status is not None and span.status.code in _ERROR_CODES,
            )
