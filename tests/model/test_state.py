from hypothesis import given
from hypothesis import strategies as st

from sublet.model.state import UNKNOWN_ROW, ClusterState
from sublet.model.tiers import BATCH_CPU, CPU, MID_CPU, Tier
from tests.support.builders import bound_on, make_node, make_pod, make_state

NODES = st.sampled_from("abc")
PODS = st.builds(
    make_pod,
    st.sampled_from(["p", "q", "r"]),
    tier=st.sampled_from(Tier),
    cpu=st.sampled_from(["1", "250m"]),
    memory=st.sampled_from(["1Gi", "7Ei"]),
    node=NODES | st.just(""),
    phase=st.sampled_from(["Running", "Succeeded"]),
)


@given(st.lists(st.tuples(st.booleans(), PODS | NODES.map(make_node)), max_size=30))
def test_after_any_history_the_ledgers_equal_a_fresh_rebuild(history):
    state = ClusterState()
    for present, value in history:
        store, key = (state.pods, value.key) if hasattr(value, "key") else (state.nodes, value.name)
        store.put(key, value) if present else store.remove(key)
    fresh = make_state(state.nodes.values(), state.pods.values())
    for node in "abc":
        assert bound_on(state, node) == bound_on(fresh, node)
        assert state.exists[state.row_of(node)] == (node in state.nodes)
        assert (state.row_of(node) == UNKNOWN_ROW) == (fresh.row_of(node) == UNKNOWN_ROW)


def test_each_pod_is_charged_once_in_its_own_tier():
    tiers = {Tier.PROD: "1", Tier.MID: "2", Tier.BATCH: "4"}
    pods = [make_pod(tier.name, tier=tier, cpu=cpu, node="a") for tier, cpu in tiers.items()]
    bound = bound_on(make_state([], pods), "a")
    assert (bound[CPU], bound[MID_CPU], bound[BATCH_CPU]) == (1000, 2000, 4000)


def test_columns_grow_with_the_cluster():
    state = make_state([make_node(f"n{n}", cpu=str(n + 1)) for n in range(200)])
    assert state.allocatable[CPU][state.rows_of(["n0", "n199", "missing"])].tolist() == [1000, 200_000, 0]
