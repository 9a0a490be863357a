"""The ConfigMaps of our namespace: the policy, the queues, and the last good copy of each."""

from collections.abc import Mapping

from sublet.cluster.api import Api, path_of
from sublet.cluster.watch import Watch, watch_one
from sublet.model.names import NAMESPACE
from sublet.model.objects import ConfigMap
from sublet.model.policy.sections import CONFIG_MAP
from sublet.model.store import Store

POLICY_KEY = f"{NAMESPACE}/{CONFIG_MAP}"
# A copy of the policy as it last was valid, for a replica that starts while the real one is not.
LAST_GOOD_POLICY = "sublet-last-good-policy"


def watch_policy(api: Api, store: Store[ConfigMap]) -> Watch[ConfigMap]:
    """Keeps `store[POLICY_KEY]`."""
    return watch_one(api, _path(CONFIG_MAP), ConfigMap, store)


def watch_last_good_policy(api: Api, store: Store[ConfigMap]) -> Watch[ConfigMap]:
    return watch_one(api, _path(LAST_GOOD_POLICY), ConfigMap, store)


def watch_config_maps(api: Api, store: Store[ConfigMap]) -> Watch[ConfigMap]:
    return Watch(api, _path(), ConfigMap, store)


async def write_config_map(api: Api, name: str, data: Mapping[str, str]) -> None:
    await api.patch(_path(name), {"data": data})


def _path(name: str = "") -> str:
    return path_of("v1", "configmaps", name, NAMESPACE)
