import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sublet.model.errors import SubletError
from sublet.planner.models.graph import vote_graph
from sublet.planner.traces import files
from sublet.planner.traces.formats import decode_spans
from sublet.planner.traces.requests import requests_of
from sublet.planner.traces.spans import Kind
from tests.planner.tracing import as_jaeger, as_otlp, span

EPOCH_MS = 1_711_138_246_978.001  # in nanoseconds, more digits than a float holds
SPANS = [
    span("front", "", EPOCH_MS, EPOCH_MS + 10, kind=Kind.SERVER),
    span("db", "front", EPOCH_MS + 1, EPOCH_MS + 4, kind=Kind.SERVER),
]


def timings(*spans):
    (request,) = requests_of(spans)
    return {call.process.service: (call.own_us / 1000, call.gap_us / 1000) for call in request.calls}


@pytest.mark.parametrize(
    "content",
    [
        as_jaeger(SPANS).encode(),
        as_jaeger(SPANS).encode("utf-8-sig"),
        as_jaeger(SPANS).encode("utf-16"),
        json.dumps(json.loads(as_jaeger(SPANS))["data"][0], indent=2).encode(),
        json.dumps(json.loads(as_jaeger(SPANS))["data"]).encode(),
        gzip.compress(as_jaeger(SPANS).encode()),
        as_otlp(SPANS).encode(),
        as_otlp(SPANS)
        .replace("\n", "\r\n\r\n")
        .replace('"parentSpanId": "front"', '"parentSpanId": "FRONT"')
        .encode(),
        as_otlp(SPANS).replace('"kind": 2', '"kind": "SPAN_KIND_SERVER"').encode(),
        as_otlp(SPANS).replace('"kind": 2', '"kind": "2", "status": {"code": null}').encode(),
        "".join(f'{{"result": {line}}}' for line in as_otlp(SPANS).splitlines()).encode(),
    ],
    ids=["jaeger", "bom", "utf-16", "bare", "list", "gzip", "otlp", "crlf", "named", "quoted", "jaeger v3"],
)
def test_every_way_of_saving_a_trace_reads_the_same(tmp_path, content):
    (tmp_path / "traces").write_bytes(content)
    assert list(files.read_spans([tmp_path / "traces"])) == SPANS


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "holds no spans"),
        (b'{"kind": "Pod"}', "holds no spans"),
        (b"a,b\n1,2", "not Jaeger JSON or OTLP JSON"),
        (as_jaeger(SPANS).encode()[:-9], "truncated"),
        (as_jaeger(SPANS).replace('"processID": "db/"', '"processID": "p9"').encode(), "processID"),
        (gzip.compress(as_jaeger(SPANS).encode())[:-9], "damaged gzip"),
        (b'{"x":' + b"[" * 100_000, "not Jaeger JSON"),
        (gzip.compress(b" " * 2**21), "more than 1 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, monkeypatch, content, cause):
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 2**20)
    (tmp_path / "bad").write_bytes(content)
    with pytest.raises(SubletError, match=f"bad.*{cause}"):
        list(files.read_spans([tmp_path / "bad"]))


def test_the_sampling_probability_is_read_from_either_format():
    jaeger = as_jaeger([span("a", "", 0, 1, sampling=0.3)])
    otlp = as_otlp([span("a", "", 0, 1)]).replace('"name"', '"traceState": "ot=th:c", "name"')
    assert [decode_spans(text.encode(), "")[0].sampling for text in (jaeger, otlp)] == [0.3, 0.25]


def test_own_time_leaves_out_the_union_of_calls_and_keeps_inner_spans():
    assert timings(
        span("front", "", 0, 100),
        span("render", "front", 5, 90, service="front"),
        span("a", "render", 10, 40),
        span("b", "render", 30, 60),
        span("sql", "front", 70, 80, service="front", kind=Kind.CLIENT),
    ) == {"front": (50, 0), "a": (30, 0), "b": (30, 0)}


@pytest.mark.parametrize("skew", [0, -500, 7, 500])
def test_the_gap_to_a_client_span_does_not_depend_on_clocks(skew):
    assert timings(
        span("front", "", 0, 100),
        span("get", "front", 10, 50, service="front", kind=Kind.CLIENT),
        span("back", "get", 15 + skew, 40 + skew, kind=Kind.SERVER),
    ) == {"front": (60, 0), "back": (25, 15)}


def test_a_callee_that_sticks_out_is_shifted_in_and_then_clipped():
    assert timings(span("front", "", 0, 100), span("back", "front", 90, 120))["front"] == (70, 0)
    assert timings(span("front", "", 0, 100), span("back", "front", 50, 300)) == {
        "front": (0, 0),
        "back": (100, 0),
    }


@pytest.mark.parametrize("how", [{"detached": True}, {"kind": Kind.CONSUMER}])
def test_a_call_that_nobody_waits_for_is_load_but_not_latency(how):
    spans = span("front", "", 0, 100), span("mail", "front", 20, 900, **how)
    assert timings(*spans) == {"front": (100, 0), "mail": (880, 0)}
    assert len(vote_graph(requests_of(spans))[0].stages) == 1


def test_duplicates_count_once_fragments_are_dropped_and_an_untraced_gateway_is_not_missed():
    whole = [span("front", "gateway", 0, 10), span("back", "front", 1, 5)]
    requests = requests_of([*whole, *whole, span("back", "lost", 0, 4, trace="fragment")])
    assert [(request.service, len(request.calls)) for request in requests] == [("front", 2)]


@given(
    st.lists(
        st.tuples(st.integers(-1, 9), st.integers(0, 50), st.integers(-5, 50), st.sampled_from(Kind)),
        max_size=9,
    )
)
def test_any_tangle_of_spans_gives_calls_inside_their_callers(rows):
    spans = [
        span(
            str(at), str(parent) if parent >= 0 else "", start, start + length, service=str(at % 3), kind=kind
        )
        for at, (parent, start, length, kind) in enumerate(rows)
    ]
    for request in requests_of(spans):
        for index, call in enumerate(request.calls):
            assert call.caller < index
            assert 0 <= call.own_us <= call.own_us + call.gap_us <= call.end_us - call.start_us


def test_steps_are_voted_across_traces_that_differ():
    spans = []
    for number in range(20):
        calls = {"auth": (1, 5), "a": (10, 30), "b": (12, 25), "hit" if number % 4 else "miss": (40, 50)}
        if number < 3:
            calls["b"] = (31, 35)  # delayed, so that these traces alone would call it sequential
        spans += [span("front", "", 0, 60, trace=str(number))]
        spans += [span(name, "front", *times, trace=str(number)) for name, times in calls.items()]
    graph, _ = vote_graph(requests_of(spans))
    steps = [{graph.stages[stage].microservice for stage in step} for step in graph.stages[0].steps]
    assert steps == [{"auth"}, {"a", "b"}, {"hit", "miss"}]
    assert {stage.microservice: stage.share for stage in graph.stages}["miss"] == 0.25


def test_a_failed_request_is_load_but_is_not_timed():
    jaeger, otlp = json.loads(as_jaeger(SPANS[:1])), json.loads(as_otlp(SPANS[:1]))
    jaeger["data"][0]["spans"][0]["tags"].append({"key": "error", "value": True})
    otlp["resourceSpans"][0]["scopeSpans"][0]["spans"][0]["status"] = {"code": 2}
    for document in (jaeger, otlp):
        (request,) = requests_of(decode_spans(json.dumps(document).encode(), "traces"))
        assert (request.failed, request.whole) == (True, False)
