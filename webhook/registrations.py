"""Keeping the webhook registrations pointed at us, trusting us, and in step with the profiles."""

import base64
import hashlib
import time

import msgspec

from sublet.cluster.admission import FOR_PROFILES, MUTATING, REGISTRATIONS, Registration, write_webhooks
from sublet.cluster.api import Api
from sublet.cluster.errors import ApiError, NotFound
from sublet.cluster.events import Events, Subject
from sublet.cluster.watch import watch_one
from sublet.model.colocation_profiles import PROFILE_API_VERSION, ColocationProfile
from sublet.model.names import API_GROUP, EXEMPT_NAMESPACES, NAMESPACE, SERVICE
from sublet.model.objects import Json
from sublet.model.reasons import Reason
from sublet.model.selectors import Requirement, Selector
from sublet.model.store import Store
from sublet.model.tiers import TIER_LABEL, Tier
from webhook.ca_bundle import Trust, certificates_in
from webhook.rules import Rules

_DIGEST = f"{API_GROUP}/profiles"
_TIER_HOOK = f"tier.mutate.{API_GROUP}"
_NOT_EXEMPT = Requirement(key="kubernetes.io/metadata.name", operator="NotIn", values=list(EXEMPT_NAMESPACES))
_NOT_A_MIRROR = {
    "name": "not-a-static-pod",
    "expression": "!request.userInfo.username.startsWith('system:node:')",
}
_NOT_PRODUCTION = Requirement(key=TIER_LABEL, operator="NotIn", values=[Tier.PROD.value])


class ProfileFault(Reason):
    INVALID_SELECTOR = "InvalidProfileSelector"


def hooks_for(profile: ColocationProfile, tier: Tier, client: Json) -> list[Json]:
    """The API server calls us for the profile's pods. Our outage blocks only those bound for a tier."""
    spec = profile.spec
    pods = spec.selector or Selector()
    selectors = {"Ignore": pods}
    if tier is not Tier.PROD and spec.percent == 100:
        selectors = {"Fail": pods}
        if TIER_LABEL not in spec.labels:  # a pod's own label outranks the profile's PriorityClass
            production = msgspec.structs.replace(_NOT_PRODUCTION, operator="In")
            selectors = {"Fail": _narrowed(pods, _NOT_PRODUCTION), "Ignore": _narrowed(pods, production)}
    return [
        {
            "name": f"{profile.metadata.name[:200].rstrip('.-')}.{policy.lower()}.profiles.{API_GROUP}",
            "clientConfig": client,
            "rules": [
                {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}
            ],
            "namespaceSelector": _narrowed(spec.namespace_selector or Selector(), _NOT_EXEMPT),
            "objectSelector": selector,
            "matchConditions": [_NOT_A_MIRROR],
            "failurePolicy": policy,
            "timeoutSeconds": 10 if policy == "Fail" else 2,
            "reinvocationPolicy": "IfNeeded",
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }
        for policy, selector in selectors.items()
    ]


def _narrowed(selector: Selector, requirement: Requirement) -> Selector:
    return msgspec.structs.replace(selector, match_expressions=[*selector.match_expressions, requirement])


class Registrar:
    """`url` is where we can be reached from outside the cluster; None means through the Service."""

    def __init__(self, api: Api, url: str | None, rules: Rules, events: Events) -> None:
        self._api, self._url, self._rules, self._events = api, url, rules, events
        self.stores = {path: Store[Registration]() for path in REGISTRATIONS}
        self.watches = [watch_one(api, path, Registration, store) for path, store in self.stores.items()]
        self._trust = Trust()
        self._claimed: set[str] = set()

    def trusts(self, authorities: bytes) -> bool:
        """Whether every hook's caBundle holds them."""
        wanted = certificates_in(authorities)
        return all(wanted <= _trusted_by(hook) for hook in self._hooks())

    async def inject(self, authorities: bytes) -> None:
        """Point every hook at us. Without `authorities`, its caBundle is somebody else's business."""
        registered = {pem for hook in self._hooks() for pem in _trusted_by(hook)}
        trusted = self._trust.wanted(certificates_in(authorities), registered, time.monotonic())
        trust = {"caBundle": base64.b64encode(b"".join(sorted(trusted))).decode()} if authorities else {}
        for path, store in self.stores.items():
            for seen in list(store.values()):
                claim = seen.metadata.uid not in self._claimed
                wanted = [
                    hook | {"clientConfig": self._addressed(hook["clientConfig"], claim) | trust}
                    for hook in seen.webhooks
                ]
                if wanted != seen.webhooks:
                    await write_webhooks(self._api, path, seen, wanted, {})
                self._claimed.add(seen.metadata.uid)

    def _addressed(self, client: Json, claim: bool) -> Json:
        """Another replica's URL is replaced only to `claim` a registration, once, so that no two fight."""
        rest = {key: value for key, value in client.items() if key not in ("url", "service")}
        if "url" not in client:
            route = client["service"].get("path", "")
        elif claim:
            route = "/" + client["url"].rpartition("/")[2]
        else:
            return client
        if self._url:
            return rest | {"url": self._url.rstrip("/") + route}
        service = {"namespace": NAMESPACE, "name": SERVICE, "path": route, "port": 443}
        return rest | {"service": client.get("service", service)}

    async def mirror_profiles(self) -> None:
        seen, client = self._seen(FOR_PROFILES), self._client()
        hooks = {
            name: hooks_for(profile, self._rules.tier_set_by(profile), client)
            for name, profile in sorted(self._rules.profiles.items())
        }
        if _digest(hooks, seen.webhooks).items() <= (seen.metadata.annotations or {}).items():
            return
        try:
            await write_webhooks(self._api, FOR_PROFILES, seen, _flat(hooks), _digest(hooks, _flat(hooks)))
        except ApiError as error:
            if error.code != 422:
                raise
            valid = _flat({name: own for name, own in hooks.items() if await self._accepted(name, own, seen)})
            await write_webhooks(self._api, FOR_PROFILES, seen, valid, _digest(hooks, valid))

    async def _accepted(self, name: str, hooks: list[Json], seen: Registration) -> bool:
        """One profile's bad selector must not keep the others from working."""
        try:
            await write_webhooks(self._api, FOR_PROFILES, seen, hooks, {}, dry_run=True)
        except ApiError as error:
            if error.code != 422:
                raise
            subject = Subject("ClusterColocationProfile", name, api_version=PROFILE_API_VERSION)
            self._events.record(subject, ProfileFault.INVALID_SELECTOR, f"Correct it: {error}", warning=True)
            return False
        return True

    def _seen(self, path: str) -> Registration:
        for registration in self.stores[path].values():
            return registration
        raise NotFound(f"{path} does not exist; run `kubectl apply -k manifests`")

    def _client(self) -> Json:
        for hook in self._seen(MUTATING).webhooks:
            if hook["name"] == _TIER_HOOK:
                return dict(hook["clientConfig"])
        raise NotFound(f"{MUTATING} has no hook {_TIER_HOOK}; run `kubectl apply -k manifests`")

    def _hooks(self) -> list[Json]:
        return [hook for store in self.stores.values() for seen in store.values() for hook in seen.webhooks]


def _trusted_by(hook: Json) -> set[bytes]:
    return certificates_in(base64.b64decode(hook["clientConfig"].get("caBundle", "")))


def _digest(hooks: dict[str, list[Json]], written: list[Json]) -> dict[str, str]:
    """Hooks are compared by digest, because some clouds add exclusions of their own to every one."""
    content = msgspec.json.encode([hooks, [hook["name"] for hook in written]], order="sorted")
    return {_DIGEST: hashlib.sha256(content).hexdigest()}


def _flat(hooks: dict[str, list[Json]]) -> list[Json]:
    return [hook for own in hooks.values() for hook in own]
