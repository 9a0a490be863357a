"""The webhook's watches, certificates and registrations."""

import asyncio
from typing import Any
from urllib.parse import urlsplit

from app.service import Service
from app.tls.identity import Identity
from app.tls.keeper import CertificateKeeper
from app.tls.sources import MountedFiles, OwnAuthority, Source
from sublet.cluster.admission import (
    read_namespace,
    watch_limit_ranges,
    watch_priority_classes,
    watch_profiles,
)
from sublet.cluster.api import Api
from sublet.cluster.loops import Loop, every
from sublet.cluster.watch import Watch
from sublet.model.names import NAMESPACE, SERVICE
from sublet.model.store import Store
from webhook.registrations import Registrar
from webhook.review import Reviewer


def wire(service: Service) -> None:
    api, settings, rules = service.api, service.settings, service.admission.rules
    if api is None:
        service.part(Reviewer, lambda: Reviewer(service.admission))
        return

    async def learn_namespace(name: str) -> None:
        # `kubectl apply` creates a namespace and its pods faster than a watch reports it.
        if (namespace := await read_namespace(api, name)) and name not in service.state.namespaces:
            service.state.namespaces.put(name, namespace)

    service.part(Reviewer, lambda: Reviewer(service.admission, learn_namespace))
    registrar = Registrar(api, settings.webhook_url, rules, service.events)
    service.watch(
        watch_profiles(api, rules.profiles),
        watch_priority_classes(api, rules.priority_classes),
        watch_limit_ranges(api, rules.limit_ranges),
    )
    _wire_certificates(service, api, registrar)
    mirrored = _changes(rules.profiles, rules.priority_classes, *registrar.stores.values())
    service.leader_loops.add("profile registrations", every(60, registrar.mirror_profiles, mirrored))


def _wire_certificates(service: Service, api: Api, registrar: Registrar) -> None:
    settings, identity = service.settings, service.part(Identity, Identity)
    watches: list[Watch[Any]] = [*registrar.watches]
    source: Source
    if settings.tls_directory:
        source = MountedFiles(settings.tls_directory)
    else:
        hosts = [f"{SERVICE}.{NAMESPACE}.svc", urlsplit(settings.webhook_url or "").hostname or "localhost"]
        source = own = OwnAuthority(api, hosts, settings.ca_lifetime)
        watches.append(own.watch)
    service.watch(*watches)
    service.conditions["has a certificate"] = lambda: identity.presented is not None
    keeper, stores = CertificateKeeper(source, identity, registrar), [watch.store for watch in watches]
    # They do not wait for the pods to be listed: until there is a certificate, no probe can be answered.
    service.loops.add("renew the certificate", _after(watches, every(1, keeper.renew)))
    service.loops.add("inject the caBundle", _after(watches, every(1, keeper.inject)))
    service.loops.add("present the certificate", _after(watches, every(1, keeper.present, _changes(*stores))))


def _after(watches: list[Watch[Any]], loop: Loop) -> Loop:
    async def when_synced() -> None:
        for watch in watches:
            await watch.synced.wait()
        await loop()

    return when_synced


def _changes(*stores: Store[Any]) -> asyncio.Event:
    changed = asyncio.Event()
    for store in stores:
        store.listen(lambda *_: changed.set())
    return changed
