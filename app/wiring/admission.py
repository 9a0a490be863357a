"""The webhook's watches, certificates and registrations."""

import asyncio
from typing import Any
from urllib.parse import urlsplit

from app.service import Service
from app.tls.identity import Identity
from app.tls.keeper import MountedCertificates, OwnCertificates
from sublet.cluster.admission import (
    read_namespace,
    watch_limit_ranges,
    watch_priority_classes,
    watch_profiles,
)
from sublet.cluster.loops import every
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
    identity, registrar = (
        service.part(Identity, Identity),
        Registrar(api, settings.webhook_url, rules, service.events),
    )
    service.watch(
        watch_profiles(api, rules.profiles),
        watch_priority_classes(api, rules.priority_classes),
        watch_limit_ranges(api, rules.limit_ranges),
        *registrar.watches,
    )
    certificates: OwnCertificates | MountedCertificates
    stores: list[Store[Any]] = [*registrar.stores.values()]
    if settings.tls_directory:
        certificates = MountedCertificates(settings.tls_directory, identity, registrar)
    else:
        hosts = [f"{SERVICE}.{NAMESPACE}.svc", urlsplit(settings.webhook_url or "").hostname or "localhost"]
        certificates = OwnCertificates(api, identity, registrar, hosts, settings.ca_lifetime)
        service.watch(certificates.watch)
        stores.append(certificates.secrets)
    service.conditions["has a certificate"] = lambda: identity.loaded
    service.after_sync("certificates", every(1, certificates.refresh, _changes(*stores)))
    mirrored = _changes(rules.profiles, rules.priority_classes, *registrar.stores.values())
    service.leader_loops.add("profile registrations", every(60, registrar.mirror_profiles, mirrored))


def _changes(*stores: Store[Any]) -> asyncio.Event:
    changed = asyncio.Event()
    for store in stores:
        store.listen(lambda *_: changed.set())
    return changed
