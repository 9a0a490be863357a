"""The queues as a command sees them: rebuilt from the API, just as a new leader would."""

import asyncio
from typing import Any

from sublet.cluster.admission import watch_priority_classes
from sublet.cluster.api import Api
from sublet.cluster.config_maps import watch_config_maps
from sublet.cluster.queues import POD_GROUP_API_VERSIONS, watch_pod_groups, watch_quotas
from sublet.cluster.watch import Watch
from sublet.model.state import ClusterState
from sublet.model.store import Store
from sublet.queues.engine import Engine
from sublet.queues.sources import Sources
from sublet.queues.tracker import Tracker


def source_watches(api: Api, sources: Sources) -> list[Watch[Any]]:
    pod_groups = zip(POD_GROUP_API_VERSIONS, sources.pod_groups, strict=True)
    return [
        watch_config_maps(api, sources.config_maps),
        watch_quotas(api, sources.quotas),
        *(watch_pod_groups(api, api_version, store) for api_version, store in pod_groups),
    ]


async def read_engine(api: Api, state: ClusterState) -> Engine:
    sources = Sources(state, Store())
    watches = [*source_watches(api, sources), watch_priority_classes(api, sources.priority_classes)]
    await asyncio.gather(*(watch.list_once(cached=True) for watch in watches))
    tracker = Tracker(sources)
    await tracker.catch_up()
    return tracker.engine
