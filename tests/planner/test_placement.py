from datetime import UTC, datetime

import pytest

from extender.interference import InterferenceAdvisor
from sublet.model.objective import Sensitivity
from sublet.model.report import NodeUsage, Phase, ReportStatus, Usage
from sublet.model.store import Store
from sublet.planner.online.utilisation import NodeUtilisation
from tests.planner.test_control import stored_objective
from tests.support.builders import make_node, make_pod, make_state

NOW = 1_000_000
USE = {"cpu-heavy": (0.9, 0.1), "memory-heavy": (0.1, 0.9)}


@pytest.fixture
def state():
    return make_state(
        [make_node(name, cpu="1", memory="1000") for name in [*USE, "stale"]],
        [make_pod("web-1", node="cpu-heavy")],
    )


@pytest.fixture
def utilisation(state):
    utilisation = NodeUtilisation(state)
    for name, (cpu, memory) in (USE | {"stale": (0, 0)}).items():
        at = datetime.fromtimestamp(NOW - 600 * (name == "stale"), UTC)
        utilisation.record(
            name, ReportStatus(at, Phase.ENFORCING, NodeUsage(batch=Usage(cpu * 1000, memory * 1000)))
        )
    return utilisation


def advise(state, utilisation, cpu_ms, memory_ms, *, then_delete=False, **pod):
    objectives, objective = Store(), stored_objective()
    advisor = InterferenceAdvisor(objectives, utilisation, lambda: NOW)
    objective.status.microservices[0].sensitivity = Sensitivity(cpu_ms=cpu_ms, memory_ms=memory_ms)
    objectives.put("default/shop", objective)
    if then_delete:
        objectives.remove("default/shop")
    return advisor.scores(
        make_pod(**{"owner": "Deployment/web"} | pod), state.rows_of([*USE, "stale", "unknown"])
    )


def test_a_microservice_avoids_what_it_is_sensitive_to_and_unmeasured_nodes_count_as_average(
    state, utilisation
):
    assert advise(state, utilisation, 30, 0) == pytest.approx([0.1, 0.9, 0.5, 0.5])
    assert advise(state, utilisation, 0, 30) == pytest.approx([0.9, 0.1, 0.5, 0.5])


def test_there_is_no_opinion_without_a_model_that_shows_interference(state, utilisation):
    assert advise(state, utilisation, 0.1, 0) is None
    assert advise(state, utilisation, 30, 0, owner="Deployment/other") is None
    assert advise(state, utilisation, 30, 0, namespace="other") is None
    assert advise(state, utilisation, 30, 0, then_delete=True) is None


def test_a_span_that_names_only_its_pod_is_traced_to_its_node(utilisation):
    found = utilisation.of_places("default", ["web-1", "memory-heavy", "stale", "gone"], NOW)
    assert found == {"web-1": USE["cpu-heavy"], "memory-heavy": USE["memory-heavy"]}
