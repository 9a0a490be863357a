"""The ConfigMap that holds the policy."""

from sublet.cluster.api import Api, path_of
from sublet.cluster.watch import Watch
from sublet.model.names import NAMESPACE
from sublet.model.objects import ConfigMap
from sublet.model.policy.sections import CONFIG_MAP
from sublet.model.store import Store

POLICY_KEY = f"{NAMESPACE}/{CONFIG_MAP}"


def watch_policy(api: Api, store: Store[ConfigMap]) -> Watch[ConfigMap]:
    """Keeps `store[POLICY_KEY]`. Selecting by name lets RBAC grant this one ConfigMap and no other."""
    path = path_of("v1", "configmaps", namespace=NAMESPACE)
    return Watch(api, path, ConfigMap, store, query={"fieldSelector": f"metadata.name={CONFIG_MAP}"})
