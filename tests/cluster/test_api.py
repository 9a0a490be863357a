import json
import traceback

import msgspec
import pytest

from sublet.cluster.api import connect, may_write, path_of
from sublet.cluster.capacity import publish_figures
from sublet.cluster.decoding import decode_answer
from sublet.cluster.errors import ApiError, Conflict, Expired, NotFound, Unavailable
from sublet.model.objects import Json
from sublet.model.tiers import MID_CPU
from tests.support.programs import free_port


def test_a_name_stays_one_path_segment():
    assert path_of("apps/v1", "jobs", "../x?y", "a/b") == "/apis/apps/v1/namespaces/a%2Fb/jobs/..%2Fx%3Fy"


@pytest.mark.parametrize(
    ("code", "kind"), [(404, NotFound), (409, Conflict), (410, Expired), (503, Unavailable), (422, ApiError)]
)
async def test_errors_are_sorted_by_what_to_do_next(server, api, code, kind):
    server.script = [(code, {"message": "because"})]
    with pytest.raises(ApiError, match="because") as raised:
        await api.create("/things", {})
    assert type(raised.value) is kind


async def test_throttling_is_retried_but_a_disruption_budget_is_not(server, api):
    server.script = [(429, "slow down"), {}, (429, {"details": {"causes": [{"reason": "DisruptionBudget"}]}})]
    assert await api.create("/things", {}) == b"{}"
    with pytest.raises(Unavailable):
        await api.create("/eviction", {})
    assert [received.path for received in server.received] == ["/things", "/things", "/eviction"]


async def test_a_figure_is_sent_once_and_may_not_land_late(server, api):
    server.script = [(429, "slow down"), {}]
    with pytest.raises(Unavailable):
        await publish_figures(api, "node", {MID_CPU: 1000})
    assert [received.query["timeout"] for received in server.received] == ["2s"]


async def test_the_diff_of_a_refused_update_stays_out_of_the_message(server, api):
    server.script = [(422, {"message": 'pod updates may not change fields\n-  Env: {"PASSWORD": "x"}'})]
    with pytest.raises(ApiError) as raised:
        await api.patch("/pod", {})
    assert str(raised.value) == "pod updates may not change fields"


async def test_a_refused_token_is_read_again_from_the_same_context(server, api):
    server.answer = lambda received: {} if received.token == "second" else (401, "Unauthorized")
    with pytest.raises(ApiError, match="check the credentials"):
        await api.get("/things", Json)

    server.token_file.write_text("second\n")
    server.write_kubeconfig(current="other")
    assert await api.get("/things", Json) == {}
    assert {received.path for received in server.received} == {"/things"}


async def test_writes_are_held_back_once_they_are_not_allowed(server, api):
    server.script = [{}]
    may_write.set(lambda: False)
    with pytest.raises(Unavailable, match="Lease"):
        await api.delete("/thing")
    assert await api.get("/thing", Json) == {}
    assert [received.method for received in server.received] == ["GET"]


async def test_an_answer_that_is_not_json_names_the_likely_cause(server, api):
    server.script = ["<html>Sign in</html>"]
    with pytest.raises(ApiError, match="is a Kubernetes API server"):
        await api.get("/things", Json)


async def test_a_server_that_is_down_is_named(server):
    server.url = f"http://127.0.0.1:{free_port()}"
    server.write_kubeconfig()
    async with connect(server.kubeconfig) as api:
        with pytest.raises(Unavailable, match=server.url):
            await api.get("/things", Json)


@pytest.mark.parametrize("content", ["", "[]", "users: [{token: hunter2", "clusters: [{}]", "contexts: 3"])
async def test_a_bad_kubeconfig_gets_a_remedy_and_is_not_quoted(tmp_path, content):
    (tmp_path / "config").write_text(content)
    with pytest.raises(ApiError, match="--kubeconfig") as raised:
        await connect(tmp_path / "config").__aenter__()
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))


def test_only_what_is_nested_too_deeply_is_lost():
    deep, text = "[" * 50_000 + '"]"' + "]" * 50_000, '[{\\"' * 300
    body = f'{{"a": {deep}, "b": {json.dumps(text)}, "c": {deep}, "d": [{{"e": ""}}]}}'
    decoded = decode_answer(msgspec.json.decode, body.encode())
    assert (list(decoded), decoded["b"], decoded["d"]) == (list("abcd"), text, [{"e": ""}])


async def test_a_missing_kubeconfig_is_named(tmp_path):
    with pytest.raises(ApiError, match=r"there is no kubeconfig at .*absent"):
        async with connect(tmp_path / "absent"):
            pass
